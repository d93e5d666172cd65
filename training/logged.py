"""A robot's logs, checked against the run that is to learn from them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from controller.log_reader import Log, Transitions, read_log
from controller.policy_description import check_match
from controller.robot import Robot
from controller.robot_file import load_robot
from firmware_bridge.errors import Refusal
from training.export_run import load_run
from training.run_folder import RunFolder

PIECE_ROWS = 100_000


def trained_robot(folder: RunFolder, robot: Robot | str | Path | None) -> Robot:
    """Return the run's own robot, or the given one if the run's policy fits it."""
    description = load_run(folder.path).description
    if not description.robot:
        raise Refusal(f"{folder.path} was trained on {description.env}, and logs belong to a robot")
    chosen = load_robot(robot, trained_on=description.robot) if robot else description.robot
    check_match(description, chosen)
    return chosen


def logs_of(folder: RunFolder, paths: Sequence[str | Path], robot: Robot) -> list[Log]:
    """Open the logs. Their rewards will come from `robot`'s task, whatever they were recorded under."""
    description, logs = load_run(folder.path).description, []
    for path in dict.fromkeys(map(Path, paths)):
        (log := read_log(path)).check_robot(robot)
        try:
            check_match(description, log.robot.found_in(robot.folder))
        except Refusal as refusal:
            raise Refusal(f"{path} does not fit {folder.path}, so leave it out: {refusal}") from None
        logs.append(replace(log, robot=robot))
    if not logs:
        raise Refusal("give at least one log")
    return logs


def pieces(log: Log) -> Iterator[Transitions]:
    """Return a log's transitions in parts of bounded size, each ending where a stretch does."""
    for start in range(0, len(log), PIECE_ROWS):
        ticks = log.transitions(start, start + PIECE_ROWS)
        if len(ticks.reward):
            last = np.arange(len(ticks.reward)) == len(ticks.reward) - 1
            yield ticks._replace(truncated=ticks.truncated | (last & ~ticks.terminated))
