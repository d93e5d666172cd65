"""Commands that test a robot file and a policy without a robot."""

from itertools import count
from pathlib import Path
from typing import Annotated

import typer

import kilotick
from kilotick.commands.options import ROBOT_HELP, Json, PolicyArgument
from kilotick.commands.output import progress, reporting


def hil(
    policy: PolicyArgument,
    robot: Annotated[str, typer.Option(help=ROBOT_HELP)],
    faults: Annotated[
        str, typer.Option(metavar="all|NAME,..", help="Rows to play, by name or number.")
    ] = "all",
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML here.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Chooses where in a tick each fault falls.")] = 0,
    soak: Annotated[float, typer.Option(metavar="SECONDS", help="How long the soak row lasts.")] = 20.0,
    as_json: Json = False,
) -> None:
    """Run the production loop against emulated motors with injected faults, and judge each."""
    with reporting(as_json) as report:
        with progress("hil") as update:
            played = count(1)
            result = kilotick.run_hil(
                policy,
                robot,
                faults.split(","),
                seed=seed,
                soak_s=soak,
                on_row=lambda row, total: update(next(played) / total, f"{row.name} {row.outcome}"),
            )
        if junit:
            result.write_junit(junit)
        lines = [f"{row.row:2} {row.name:26}{row.outcome:8}{row.detail}" for row in result.faults]
        total = (
            f"{result.passed} passed, {result.failed} failed, {result.skipped} skipped, on emulated motors"
        )
        report(result, "\n".join([*lines, "", total]))
    raise typer.Exit(1 if result.failed else 0)


def replay(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="A log that `run` wrote.")],
    policy: PolicyArgument,
    robot: Annotated[str | None, typer.Option(help="The robot file, if it names a task of your own.")] = None,
    as_json: Json = False,
) -> None:
    """Feed a log's measurements through policy and guard again, and compare the commands."""
    with reporting(as_json) as report:
        result = kilotick.replay(kilotick.read_log(log, robot), policy)
        lines = [
            f"{result.compared} commands compared: the largest difference is {result.max_difference:.1e}."
        ]
        if not result.same_policy:
            lines.append("This is not the policy that made the log.")
        if result.differing:
            lines.append(f"FAIL: {result.differing} differ, first in slot {result.first_differing_slot}")
        else:
            lines.append("PASS" if result.passed else "FAIL: the log holds no command of the policy's")
        report(result, "\n".join(lines))
    raise typer.Exit(0 if result.passed else 1)
