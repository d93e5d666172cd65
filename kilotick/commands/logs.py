"""Commands that read logs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import kilotick
from kilotick.commands.options import Json, OwnRobot
from kilotick.commands.output import progress, reporting

LogArgument = Annotated[Path, typer.Argument(metavar="LOG", help="An MCAP file that `run` wrote.")]
TORN = " The log is torn or was never closed, so only its intact parts were read."


class Format(StrEnum):
    CSV = "csv"
    NPZ = "npz"
    MINARI = "minari"


def report(
    source: Annotated[Path, typer.Argument(metavar="RUN|LOG", help="A run folder or a log.")],
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FILE", help="FILE.html, or for a log FILE.png.")
    ],
    robot: OwnRobot = None,
    surface: Annotated[
        str | None, typer.Option(metavar="NAME,NAME", help="For a run: the observations to plot Q over.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show a training run or a log as one web page."""
    with reporting(as_json) as tell:
        if source.is_dir():
            names = surface and [name.strip() for name in surface.split(",")]
            page = kilotick.write_run_report(source, out, names or ())
            tell(page, f"Wrote {out}. {page.verdict}")
            return
        if surface:
            raise kilotick.Refusal(f"--surface is for a run folder, and {source} is not one")
        with progress("report") as update:
            result = kilotick.write_report(source, out, robot, lambda share: update(share, ""))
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
