"""Where goals come from, and when an episode is over."""

import numpy as np

from controller.body import State
from controller.rows import Ending
from controller.tasks import Task
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array


def checked_goal(task: Task, goal: np.typing.ArrayLike, state: State) -> Array:
    values = np.array(goal, dtype=float)
    if values.shape != (len(task.goals),) or not np.isfinite(values).all():
        raise Refusal(
            f"a goal is {len(task.goals)} finite numbers ({', '.join(task.goals)}), not {values.tolist()}"
        )
    task.check_goal(values, state)
    return values


class Episodes:
    """A given goal stands until the next is given. Without one, `random` draws a new goal for each episode.

    With neither, there is no episode and the robot holds still.
    """

    def __init__(
        self, task: Task, state: State, goal: Array | None, random: np.random.Generator | None
    ) -> None:
        self._task, self._random = task, random
        self._length = task.episode_ticks
        self._given, self._given_is_new = goal, False
        self.goal: Array = np.zeros(len(task.goals))
        self.number = self.finished = 0
        self._begin(state)

    def give(self, goal: Array) -> None:
        self._given, self._given_is_new = goal, True

    def ending(self, state: State) -> Ending:
        """Say whether this tick is the episode's last."""
        if not self.active:
            return Ending.NONE
        if self._task.terminated(state, self.goal):
            return Ending.TERMINATED
        if self._ticks >= self._length:
            return Ending.TIME_LIMIT
        return Ending.NEW_GOAL if self._given_is_new else Ending.NONE

    def advance(self, state: State, ending: Ending) -> None:
        self._ticks += 1
        if ending or (self._given_is_new and not self.active):
            self.finished += ending.is_complete
            self.number += 1
            self._begin(state)

    def postpone(self, state: State) -> None:
        """Start the episode afresh from `state`, because the robot is still on its way to the start."""
        self._begin(state)

    def _begin(self, state: State) -> None:
        self._ticks, self._given_is_new = 0, False
        self.active = self._given is not None or self._random is not None
        if self._given is not None:
            self.goal = self._given
        elif self._random is not None:
            self.goal = self._task.draw_goal(self._random, state)
