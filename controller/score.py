"""Counting finished and successful episodes from the rows of a run."""

from collections.abc import Callable

import numpy as np

from controller.body import State
from controller.rows import Ending, Rows, state_of
from controller.tasks import Task

Truth = Callable[[int], State]
"""How things really stood at a monotonic time. Only an emulator knows."""


class Score:
    """Judges by `truth` where there is one, and otherwise by what the robot measured."""

    def __init__(self, task: Task, truth: Truth | None) -> None:
        self._task, self._truth = task, truth
        self._episode = -1
        self.episodes = self.successes = 0

    @property
    def success_rate(self) -> float | None:
        return self.successes / self.episodes if self.episodes else None

    def add(self, rows: Rows) -> None:
        rows = rows[rows["acting"] == 1]
        starts = np.diff(rows["episode"].astype(int), prepend=self._episode) != 0
        for index in np.flatnonzero(starts | (rows["ending"] != Ending.NONE)):
            row = rows[index]
            believed = state_of(row)
            true = self._truth(int(row["time_ns"])) if self._truth else believed
            if starts[index]:
                self._episode, self._start = int(row["episode"]), (believed, true)
            if Ending(row["ending"]).is_complete:
                self.episodes += 1
                goal = self._task.true_goal(row["goal"], *self._start)
                self.successes += bool(self._task.success(true, goal))
