"""Commands that learn from a robot's logs, and judge the result."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import kilotick
from kilotick.commands.options import Json, RobotArgument
from kilotick.commands.output import progress, reporting

if TYPE_CHECKING:
    from sim.identify import Identification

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
