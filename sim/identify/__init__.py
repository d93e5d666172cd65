"""Fitting the simulator's plant to a robot's logs."""

import os
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import tomlkit

from controller.log_reader import Log, read_log
from controller.robot import Robot
from controller.robot_file import PRESET_PREFIX, load_robot, preset_file
from controller.robot_text import check_unused, write_new
from firmware_bridge.errors import Refusal
from sim.identify.fit import Fitted as Fitted
from sim.identify.fit import Identification as Identification
from sim.identify.fit import fit_plant as fit_plant


def identify(
    robot: Robot | str | Path,
    logs: Log | str | Path | Iterable[Log | str | Path],
    out: str | Path | None = None,
    *,
    seed: int = 0,
    on_progress: Callable[[float], object] = lambda share: None,
) -> Fitted:
    """Return the robot with its [plant] fitted to the logs, and a report. `seed` draws the windows.

    `out` is a new robot file: a copy of `robot`'s, with the fitted values.
    """
    given = [logs] if isinstance(logs, Log | str | Path) else logs
    opened = (log if isinstance(log, Log) else read_log(log) for log in given)
    if (first := next(opened, None)) is None:
        raise Refusal("give at least one log")
    described = load_robot(robot, trained_on=first.robot)
    document = None if out is None else _moved_copy(robot, described, Path(out))
    fitted = fit_plant(described, chain([first], opened), seed, on_progress)
    if out is not None and document is not None:
        _enter(document, described, fitted.robot)
        write_new(Path(out), document.as_string())
    return fitted


def _moved_copy(source: Robot | str | Path, robot: Robot, out: Path) -> tomlkit.TOMLDocument:
    if isinstance(source, Robot):
        raise Refusal("`out` is a copy of a robot file: give the robot as a path or a preset's name")
    check_unused(out)
    path = Path(source) if Path(source).is_file() else preset_file(str(source), ".toml")
    document = tomlkit.parse(path.read_bytes().decode("utf-8-sig"))
    old_folder, new_folder = path.parent.resolve(), out.parent.resolve()
    if old_folder == new_folder:
        return document
    # A policy knows its task by the very words in the file, so those cannot be changed.
    code, own, _ = robot.task.name.rpartition(":")
    if own and (old_folder / code).resolve() != (new_folder / code).resolve():
        raise Refusal(f"{out} would not find the task in {code}: write it into {old_folder}")
    if not (robot.urdf.startswith(PRESET_PREFIX) or Path(robot.urdf).is_absolute()):
        document["urdf"] = os.path.relpath(old_folder / robot.urdf, new_folder)
    return document


def _enter(document: dict[str, Any], old: Robot, new: Robot) -> None:
    """Change the values that differ, and keep the comments and the order of the file."""
    for table in ("plant", "base"):
        before, after = (getattr(robot, table) for robot in (old, new))
        for key, value in after or ():
            if value != getattr(before, key):
                document.setdefault(table, {})[key] = value
