"""Two policies on the same goals. On motors, and given policy files, the base install is enough."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from controller.controller import Controller, Emulated, RunResult
from controller.duel import LEGS, Tally
from controller.paired import FEWEST_PAIRS, Difference, paired_interval
from controller.policy import Policy
from controller.policy_description import check_match
from controller.robot import Robot
from controller.robot_file import load_robot, with_plant
from controller.tasks import make_task
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array

SIMULATED_EPISODES, DRIVEN_EPISODES = 100, 10


@dataclass(frozen=True)
class Paired:
    a: float
    b: float
    difference: Difference
    """B minus A, with its 95 % interval."""


@dataclass(frozen=True)
class Comparison:
    where: Literal["simulation", "emulator", "robot"]
    episodes: int
    """How many each policy finished."""
    success_rate: Paired | None
    mean_return: Paired | None
    """Both are None if too few episodes were finished, and the first without a success rule."""
    stopped_by: str | None = None
    log: str | None = None


def compare(
    a: Policy | str | Path,
    b: Policy | str | Path,
    episodes: int | None = None,
    seed: int = 0,
    *,
    robot: Robot | str | Path | None = None,
    env: str | None = None,
    plant: Mapping[str, Any] | None = None,
    port: str | Sequence[str] | Emulated | None = None,
    speed: float = 1.0,
    log: str | Path | bool = True,
    workers: int | None = None,
    on_progress: Callable[[float], object] = lambda share: None,
    run: Callable[[Controller, int], RunResult] = lambda controller, legs: controller.run(),
) -> Comparison:
    """Play policy files or run folders in simulation: by default on what `a` was trained on.

    With `port`, a device or an Emulator, they take turns on the motors, and torque comes on. `speed` and
    `log` are then as for a Controller, and `run` is handed that, before torque, with the number of legs.
    """
    if episodes is not None and episodes < FEWEST_PAIRS:
        raise Refusal(f"--episodes must be at least {FEWEST_PAIRS}, to give an interval")
    policies = opened(a), opened(b)
    described = load_robot(robot, trained_on=policies[0].description.robot) if robot else None
    if port is None:
        if speed != 1 or not isinstance(log, bool):
            raise Refusal("--speed and --log are for motors: add --port or --emulate")
        episodes = episodes or SIMULATED_EPISODES
        return _simulated(policies, described or env, plant, episodes, seed, workers, on_progress)
    if described is None or env:
        raise Refusal("--port and --emulate need --robot, and take no --env")
    if plant:
        raise Refusal("`plant` changes a simulated robot: give it to the Emulator")
    tally = Tally(make_task(described), port.truth if isinstance(port, Emulated) else None)
    legs = LEGS * math.ceil((episodes or DRIVEN_EPISODES) / 2)
    orders: dict[str, Any] = {"random_goals": True, "seed": seed, "episodes": legs, "speed": speed}
    controller = Controller(
        policies[0], described, port, rival=policies[1], log=log, on_rows=tally.add, **orders
    )
    try:
        result = run(controller, legs)
    finally:
        controller.stop()
    stopped_by = result.stopped_by and f"{result.stopped_by} (in {'AB'[tally.driver]}'s turn)"
    compared = _judged("emulator" if result.emulated else "robot", *tally.results())
    return replace(compared, stopped_by=stopped_by, log=result.log)


def opened(source: Policy | str | Path) -> Policy:
    if isinstance(source, Policy):
        return source
    if not Path(source).is_dir():
        return Policy(source)
    from training.export_run import load_run

    return load_run(source)


def _simulated(
    policies: Sequence[Policy],
    subject: Robot | str | None,
    plant: Mapping[str, Any] | None,
    episodes: int,
    seed: int,
    workers: int | None,
    on_progress: Callable[[float], object],
) -> Comparison:
    from sim.evaluation import TEST, episode_seed, evaluation_pool, play_episodes, stored_subject

    descriptions = [policy.description for policy in policies]
    subject = subject or stored_subject(descriptions[0].robot, descriptions[0].env)
    if isinstance(subject, Robot):
        for description in descriptions:
            check_match(description, subject)
        subject = with_plant(subject, plant)
    elif plant:
        raise Refusal("--plant needs a robot, and this is a Gymnasium environment")

    def play(turn: int) -> Array:
        def tell(finished: int) -> None:
            on_progress((turn + finished / episodes) / 2)

        return np.array(play_episodes(policies[turn], pool, episodes, episode_seed(TEST, seed, 0), tell)[:2])

    with evaluation_pool(subject, episodes, workers) as pool:
        if any(len(pool.spaces().actions) != len(description.actions) for description in descriptions):
            raise Refusal("the two policies must both take the environment's actions: check A and B")
        return _judged("simulation", *np.stack([play(0), play(1)], axis=1))


def _judged(
    where: Literal["simulation", "emulator", "robot"], returns: Array, successes: Array
) -> Comparison:
    def paired(values: Array) -> Paired | None:
        if values.shape[1] < FEWEST_PAIRS or np.isnan(values).all():
            return None
        a, b = np.nan_to_num(values)
        return Paired(float(a.mean()), float(b.mean()), paired_interval(a, b))

    return Comparison(where, returns.shape[1], paired(successes), paired(returns))
