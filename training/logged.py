"""A robot's logs, checked against the run that is to learn from them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from controller.log_reader import Log, Transitions, read_log
from controller.policy_description import check_match
from controller.robot import Robot
from firmware_bridge.errors import Refusal
from training.export_run import load_run
from training.run_folder import RunFolder

PIECE_ROWS = 100_000


def logs_of(folder: RunFolder, paths: Sequence[str | Path], robot: Robot | str | Path | None) -> list[Log]:
    description, logs = load_run(folder.path).description, [read_log(path, robot) for path in paths]
    for path, log in zip(paths, logs, strict=True):
        try:
            check_match(description, log.robot)
        except Refusal as refusal:
            raise Refusal(
                f"{path} is not a log of the robot that {folder.path} was trained on: {refusal}"
            ) from None
    return logs


def pieces(log: Log) -> Iterator[Transitions]:
    """Return a log's transitions in parts of bounded size, each ending where a stretch does."""
    for start in range(0, len(log), PIECE_ROWS):
        ticks = log.transitions(start, start + PIECE_ROWS)
        if len(ticks.reward):
            last = np.arange(len(ticks.reward)) == len(ticks.reward) - 1
            yield ticks._replace(truncated=ticks.truncated | (last & ~ticks.terminated))
