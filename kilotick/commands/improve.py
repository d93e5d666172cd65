"""Commands that learn from a robot's logs, and judge the result."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import kilotick
from kilotick.commands.operate import LogOption, Speed, Yes, confirm, motors, supervise
from kilotick.commands.options import ROBOT_HELP, Emulate, Env, Json, Plant, Ports, RobotArgument
from kilotick.commands.output import progress, reporting

if TYPE_CHECKING:
    from controller.controller import Controller, RunResult
    from sim.identify import Identification
    from training.comparison import Comparison

PLACES = {
    "simulation": "in simulation",
    "emulator": "on emulated motors, judged by the emulator",
    "robot": "on the robot, judged by its own sensors",
}
UNITS = {"position": "rad", "velocity": "rad/s", "effort": "N m", "travel": "m"}


def identify(
    robot: RobotArgument,
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="Logs of this robot in motion.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="A new robot file.")],
    seed: Annotated[int, typer.Option(min=0, help="Chooses the stretches that are fitted.")] = 0,
    as_json: Json = False,
) -> None:
    """Fit the simulator to a robot's logs, and write a robot file with the result."""
    with reporting(as_json) as report:
        with progress("identify") as update:
            fitted = kilotick.identify(robot, logs, out, seed=seed, on_progress=lambda done: update(done, ""))
        report(fitted.report, f"{identified(fitted.report)}\nWrote {out}.")


def compare(
    a: Annotated[Path, typer.Argument(metavar="A", help="A run folder or a policy file: the old one.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="Another: the new one.")],
    episodes: Annotated[
        int | None, typer.Option(help="For each policy. Default: 100 in simulation, 10 on motors.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the goals.")] = 0,
    robot: Annotated[str | None, typer.Option(help=f"{ROBOT_HELP} In simulation the default is A's.")] = None,
    env: Env = None,
    plant: Plant = None,
    port: Ports = None,
    emulate: Emulate = False,
    speed: Speed = 1.0,
    log: LogOption = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Play two policies on the same goals, and give the difference with an interval."""
    from controller.validation import parse_assignments
    from training.comparison import opened

    def run(controller: Controller, legs: int) -> RunResult:
        if not (emulate or yes):
            confirm(controller.robot.name)
        return supervise(controller, None, legs)

    with reporting(as_json) as report:
        first = opened(a)
        play = partial(kilotick.compare, first, b, episodes, seed, env=env, speed=speed, log=log or True)
        if not (port or emulate):
            with progress("compare") as update:
                changes = parse_assignments(plant or [])
                result = play(robot=robot, plant=changes, on_progress=lambda done: update(done, ""))
        elif robot:
            described = kilotick.load_robot(robot, trained_on=first.description.robot)
            with motors(described, port, emulate, plant) as target:
                result = play(robot=described, port=target, run=run)
        else:
            raise kilotick.Refusal("--port and --emulate need --robot")
        report(result, compared(result))
    if result.stopped_by and as_json:
        raise kilotick.Fault(result.stopped_by)
    raise typer.Exit(1 if result.stopped_by else 0)


def compared(result: Comparison) -> str:
    lines = [f"{result.episodes} episodes each, {PLACES[result.where]}.", ""]
    if result.mean_return:
        lines.append(f"{'':12}{'A':>9}{'B':>9}{'B - A':>9}  95 % interval")
    else:
        lines.append("That is too few to compare.")
    for name, pair, form in (("success", result.success_rate, ".1%"), ("return", result.mean_return, ".2f")):
        if pair:
            gain = pair.difference
            verdict = "B is better" if gain.low > 0 else "A is better" if gain.high < 0 else "undecided"
            lines.append(
                f"{name:12}{pair.a:9{form}}{pair.b:9{form}}{gain.mean:+9{form}}  "
                f"{gain.low:+{form}} to {gain.high:+{form}}: {verdict}"
            )
    if result.log:
        lines.append(f"Log: {result.log}")
    if result.stopped_by:
        lines.append(f"STOPPED: {result.stopped_by}")
    return "\n".join(lines)


def identified(fit: Identification) -> str:
    damaged = f", {fit.damaged_logs} of them damaged" * bool(fit.damaged_logs)
    lines = [
        f"{fit.seconds:.0f} s in {fit.logs} log{'s' * (fit.logs > 1)}{damaged}: "
        f"{fit.fitted_windows} windows fitted, {fit.held_out_windows} held out.",
        "",
        f"{'':20}{'before':>10}{'after':>10}",
    ]
    for name, parameter in fit.parameters.items():
        error = parameter.standard_error
        remark = "the logs cannot determine it" if error is None else f"+- {error:.1g}"
        lines.append(f"{name:20}{parameter.prior:10.4g}{parameter.value:10.4g}  {remark}")
    lines += ["", "Held-out error, root mean square"]
    for name, before in fit.error_before.items():
        lines.append(f"{name:20}{before:10.4f}{fit.error_after[name]:10.4f}  {UNITS[name]}")
    return "\n".join([*lines, ""])
