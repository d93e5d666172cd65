"""The goal of each tick, and when an episode is over."""

import numpy as np

from controller.body import State
from controller.feeds import Reading
from controller.goals import Source, Standing, Stream
from controller.rows import Ending
from controller.tasks import Task
from firmware_bridge.motors import Array


class Episodes:
    """A source supplies goals until another is given. Without one the robot holds still."""

    def __init__(self, task: Task, state: State, source: Source | None, age_limit_s: float) -> None:
        self._task, self._age_limit_s = task, age_limit_s
        self._length = task.episode_ticks
        self._source = source
        self._given: Source | None = None
        self.goal: Array = np.zeros(len(task.goals))
        self.number = self.finished = self._began_at = 0
        self._begin(state)

    @property
    def over(self) -> bool:
        return bool(self._source and self._source.over)

    def give(self, goal: Array) -> None:
        self._given = Standing(goal)

    def stream(self, reading: Reading) -> None:
        """The first reading of a moving goal starts an episode, and later ones steer it."""
        newest = self._given or self._source
        if not isinstance(newest, Stream):
            self._given = Stream(self._task, reading, self._age_limit_s)
        elif reading.time_ns >= newest.reading.time_ns:
            newest.reading = reading

    def move_goal(self, now: int) -> None:
        """Call before a tick's request, so that the motors never wait for it."""
        self._began_at = self._began_at or now
        if self._source and not self._given:
            moved = self._source.moved(now, (now - self._began_at) * 1e-9)
            self.goal = self.goal if moved is None else moved

    def ending(self, state: State) -> Ending:
        """Say whether this tick is the episode's last."""
        if not self._source:
            return Ending.NONE
        ending = self._source.ending(state, self.goal, self._ticks / self._length)
        if self._task.terminated(state, self.goal):
            return Ending.TERMINATED
        return ending or (Ending.NEW_GOAL if self._given else Ending.NONE)

    def advance(self, state: State, ending: Ending) -> None:
        self._ticks += 1
        if ending or (self._given and not self.active):
            self.finished += ending.is_complete
            self.number += 1
            if self._source and not self._given:
                self._source.ended(ending)
            self._begin(state)

    def postpone(self, state: State) -> None:
        """Start the episode afresh from `state`, because the robot is still on its way to the start."""
        self._begin(state)

    def _begin(self, state: State) -> None:
        self._source, self._given = self._given or self._source, None
        self._ticks = self._began_at = 0
        self.active = self._source is not None
        if self._source:
            self.goal = self._source.begin(state)
