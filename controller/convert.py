"""A log as CSV or NPZ, with one entry for each tick."""

import csv
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from controller.log_view import LogView
from controller.robot import Robot
from firmware_bridge.errors import Refusal

FORMULA_START = re.compile(r"(?<=[;\t\r\n])(?=[\s\"]*[=+\-@])")
"""A spreadsheet that splits at semicolons or tabs starts a new cell inside a name, quoted or not."""


@dataclass(frozen=True)
class Conversion:
    path: str
    ticks: int
    transitions: int
    damaged: bool
    """The log was torn, and only its intact parts were converted."""


def write_csv(
    log: str | Path,
    out: str | Path,
    robot: Robot | str | Path | None = None,
    on_progress: Callable[[float], object] = lambda share: None,
) -> Conversion:
    """Write a line for each tick. Every number reads back as the logged value."""
    with creating(Path(out)):
        view, transitions = LogView(log, robot), 0
        ticks, columns = view.log.ticks, view.log.ticks.dtype.names or ()
        headings, formats = ["time_s"], ["%r"]
        for column in columns:
            entries = [f"{column}.{name}" for name in view.names.get(column, ())] or [column]
            headings += [FORMULA_START.sub("'", entry) for entry in entries]
            formats += ["%.9g" if ticks[column].dtype == np.float32 else "%r"] * len(entries)
        line = ",".join(formats) + ",%r\r\n"
        with Path(out).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerow([*headings, "reward"])
            for block in view.blocks():
                rewards = view.rewards(block)
                parts = [view.seconds(block), *(ticks[column][block] for column in columns), rewards]
                values = [entry for part in parts for entry in np.atleast_2d(part.T).tolist()]
                file.writelines(line % row for row in zip(*values, strict=True))
                transitions += int(np.isfinite(rewards).sum())
                on_progress(block.stop / len(ticks))
    return Conversion(str(out), len(ticks), transitions, view.log.damaged)


def write_npz(
    log: str | Path,
    out: str | Path,
    robot: Robot | str | Path | None = None,
    on_progress: Callable[[float], object] = lambda share: None,
) -> Conversion:
    """Write an array for each column, and the names of their entries. It loads without pickle."""
    with creating(Path(out)), tempfile.TemporaryFile() as spool, Path(out).open("wb") as file:
        view, transitions = LogView(log, robot), 0
        ticks = view.log.ticks
        added = np.memmap(spool, float, "w+", shape=(2, len(ticks)))
        for block in view.blocks():
            added[:, block] = view.seconds(block), view.rewards(block)
            transitions += int(np.isfinite(added[1, block]).sum())
            on_progress(block.stop / len(ticks))
        arrays: dict[str, Any] = {column: ticks[column] for column in ticks.dtype.names or ()}
        arrays |= {
            f"{column}_names": view.names[column] for column in ("pose", "goal", "observation", "action")
        }
        # NumPy copies each array into the archive a few megabytes at a time.
        np.savez(file, **arrays, joint_names=view.names["position"], time_s=added[0], reward=added[1])
    return Conversion(str(out), len(ticks), transitions, view.log.damaged)


@contextmanager
def creating(path: Path, folder: bool = False) -> Iterator[None]:
    """Claim a name that is not taken, and give it up again unless the work is finished."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        (path.mkdir if folder else path.touch)(exist_ok=False)
    except FileExistsError:
        raise Refusal(f"{path} exists, and a conversion never overwrites: choose another name") from None
    try:
        yield
    except BaseException:
        (shutil.rmtree if folder else Path.unlink)(path)
        raise
