"""From logs to a robot whose simulated plant behaves as the logged one did."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from controller.log_reader import Log
from controller.robot import Robot
from controller.robot_file import with_plant
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array
from sim.identify import wheels
from sim.identify.rollouts import SLOTS, Rollouts
from sim.identify.servos import NAMES, Estimate, ServoFit
from sim.identify.windows import MEASURED, WINDOW_S, Reservoir, T, Window, reported, windows_of
from sim.plant import physics_step

STEPS = 4480
"""Steps of the physics in all fitted windows together. The fit's time is in proportion to it."""
FEWEST_WINDOWS = 6
SPANS = 150
RADIUS = "wheel_radius"
CANDIDATES = 20
"""How many stretches of each log are looked at, for each one that is wanted."""
CHANCE = 1.05
"""Where the prior values are right, fitted ones may do this much worse on held-out windows."""


@dataclass(frozen=True)
class Parameter:
    prior: float
    value: float
    standard_error: float | None
    """None if the logs cannot determine it. Then it keeps its prior value."""


@dataclass(frozen=True)
class Identification:
    parameters: dict[str, Parameter]
    undetermined: list[str]
    error_before: dict[str, float]
    error_after: dict[str, float]
    """Root mean square on held-out data: of position, velocity and effort, and of a base's travel."""
    fitted_windows: int
    held_out_windows: int
    logs: int
    damaged_logs: int
    seconds: float
    """The robot time in the logs."""


class Fitted(NamedTuple):
    robot: Robot
    report: Identification


def fit_plant(
    robot: Robot,
    logs: Iterable[Log],
    seed: int = 0,
    on_progress: Callable[[float], object] = lambda share: None,
) -> Fitted:
    """Start from `robot.plant`. Of a log only commands and measurements count, never its own [plant].

    Each log is visited once, so `logs` may open them one by one.
    """
    random, timestep = np.random.default_rng(seed), physics_step(robot)
    # Short steps make a window dear. Whole batches of windows waste no slot.
    batches = max(1, round(STEPS * timestep / WINDOW_S / SLOTS))
    windows, spans = Reservoir[Window](batches * SLOTS * 3 // 2), Reservoir[Array](SPANS)
    damage, seconds = [], 0.0
    for log in logs:
        log.check_robot(robot)
        if log.shadow:
            raise Refusal(f"{log.name} is a shadow run, whose commands moved nothing: leave it out")
        windows.offer(windows_of(log, timestep, CANDIDATES * windows.size, random))
        spans.offer(wheels.spans_of(log, CANDIDATES * spans.size, random))
        damage.append(log.damaged)
        seconds += len(log) * log.robot.period_s
    if len(windows.items) < FEWEST_WINDOWS:
        raise Refusal(
            f"the logs hold {seconds:.0f} s, with too little unbroken motion to fit anything: "
            "record a minute with `kilotick run --excite`"
        )
    (fitting, held_out), (fitting_spans, held_out_spans) = _split(windows.items), _split(spans.items)
    priors, resized, radius = robot.plant.model_dump(), robot, {}
    # The wheels go first, because their size decides how much mass the motors feel.
    if robot.base:
        priors[RADIUS] = robot.base.wheel_radius
        radius[RADIUS] = _rounded(wheels.fit_radius(fitting_spans, priors[RADIUS]))
        if radius[RADIUS].standard_error is not None:
            resized = wheels.with_radius(robot, radius[RADIUS].value)
    with closing(Rollouts(robot)) as rollouts:
        before = _by_signal(rollouts.errors(held_out, robot.plant), held_out)
    servos, after = _fit_servos(resized, fitting, held_out, on_progress)
    if held_out_spans:
        before["travel"] = wheels.travel_error(held_out_spans, priors[RADIUS])
        after["travel"] = wheels.travel_error(held_out_spans, radius[RADIUS].value)
    on_progress(1.0)
    report = Identification(
        {name: Parameter(priors[name], *estimate) for name, estimate in (servos | radius).items()},
        [name for name, estimate in (servos | radius).items() if estimate.standard_error is None],
        *(before, after, len(fitting), len(held_out), len(damage), sum(damage), seconds),
    )
    return Fitted(_with_estimates(resized, servos), report)


def _fit_servos(
    robot: Robot,
    fitting: Sequence[Window],
    held_out: Sequence[Window],
    on_progress: Callable[[float], object],
) -> tuple[dict[str, Estimate], dict[str, float]]:
    """Return the estimates, and their error on the held-out windows."""
    with closing(Rollouts(robot)) as rollouts:
        fit = ServoFit(robot, rollouts, fitting)
        estimates = {name: _rounded(estimate) for name, estimate in fit.solve(on_progress).items()}
        before, after = (
            rollouts.errors(held_out, r.plant) for r in (robot, _with_estimates(robot, estimates))
        )
    if fit.cost(after) <= CHANCE * fit.cost(before):
        return estimates, _by_signal(after, held_out)
    # What does not carry over to other windows was never known.
    return {name: Estimate(getattr(robot.plant, name), None) for name in NAMES}, _by_signal(before, held_out)


def _with_estimates(robot: Robot, estimates: dict[str, Estimate]) -> Robot:
    return with_plant(robot, {name: estimate.value for name, estimate in estimates.items()})


def _by_signal(errors: Array, windows: Sequence[Window]) -> dict[str, float]:
    signals = zip(MEASURED, np.square(errors).mean((0, 1)), reported(windows), strict=True)
    return {name: float(np.sqrt(squares[joints].mean())) for name, squares, joints in signals if joints.any()}


def _split(items: list[T]) -> tuple[list[T], list[T]]:
    """Hold out every third."""
    return items[1::3] + items[2::3], items[::3]


def _rounded(estimate: Estimate) -> Estimate:
    return estimate if estimate.standard_error is None else estimate._replace(value=round(estimate.value, 5))
