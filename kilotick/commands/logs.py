"""Commands that read logs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import kilotick
from kilotick.commands.options import Json
from kilotick.commands.output import progress, reporting

LogArgument = Annotated[Path, typer.Argument(metavar="LOG", help="An MCAP file that `run` wrote.")]
OwnRobot = Annotated[
    str | None, typer.Option("--robot", help="The robot file, if it names a task of your own.")
]
TORN = " The log is torn or was never closed, so only its intact parts were read."


class Format(StrEnum):
    CSV = "csv"
    NPZ = "npz"
    MINARI = "minari"


def report(
    log: LogArgument,
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FILE", help="FILE.html, or FILE.png for one plot.")
    ],
    robot: OwnRobot = None,
    as_json: Json = False,
) -> None:
    """Show a run as one web page: path, goals, clamps, stale reads and latency."""
    with reporting(as_json) as tell:
        with progress("report") as update:
            result = kilotick.write_report(log, out, robot, lambda share: update(share, ""))
        counts = f"{result.ticks} ticks, {result.missed} missed, {result.stale} stale"
        tell(result, f"Wrote {out}: {counts}.{TORN * result.damaged}")


def convert(
    log: LogArgument,
    to: Annotated[Format, typer.Option(case_sensitive=False)],
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="PATH", help="A new file, or a new folder for minari.")
    ],
    robot: OwnRobot = None,
    as_json: Json = False,
) -> None:
    """Write a log as CSV, NPZ or a Minari dataset."""
    with reporting(as_json) as tell:
        with progress("convert") as update:
            result = getattr(kilotick, f"write_{to}")(log, out, robot, lambda share: update(share, ""))
        counts = f"{result.ticks} ticks, {result.transitions} transitions"
        tell(result, f"Wrote {out}: {counts}.{TORN * result.damaged}")
