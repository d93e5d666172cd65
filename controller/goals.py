"""Where goals come from: one that stands, random ones, a route, or a live stream."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from controller.body import State
from controller.feeds import Reading, check_age, finite_numbers
from controller.rows import Ending
from controller.tasks import Task
from controller.tasks.path import TimedPath
from controller.tasks.track import Track
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.motors import Array

DWELL_S = 0.3
"""How long the task must report success before a waypoint counts as reached."""


def checked_goal(task: Task, goal: ArrayLike, state: State, velocity: ArrayLike | None = None) -> Array:
    values = finite_numbers(goal, "a goal", list(task.given_goals))
    if velocity is not None:
        values = np.append(values, finite_numbers(velocity, "a velocity", list(tracker(task).goals)[3:]))
    task.check_goal(values := task.whole_goal(values), state)
    return values


def tracker(task: Task) -> Track:
    if not isinstance(task, Track):
        raise Refusal(
            f"a path or a velocity needs the track task, and this policy's is {task.robot.task.name}"
        )
    return task


class Source(ABC):
    over = False
    """Whether the last goal has been served."""

    @abstractmethod
    def begin(self, state: State) -> Array:
        """Return the goal with which an episode starts."""

    def moved(self, now: int, seconds: float) -> Array | None:
        """Return the goal at `seconds` into the episode, or None if it stands still. May raise Fault."""
        return None

    def ending(self, state: State, goal: Array, share: float) -> Ending:
        """Say whether this tick is the last, when `share` of the task's episode has passed."""
        return Ending.TIME_LIMIT if share >= 1 else Ending.NONE

    def ended(self, ending: Ending) -> None:  # noqa: B027
        """Hear that the episode is over. May raise Fault."""


class Standing(Source):
    def __init__(self, goal: Array) -> None:
        self._goal = goal

    def begin(self, state: State) -> Array:
        return self._goal


class Drawn(Source):
    def __init__(self, task: Task, random: np.random.Generator) -> None:
        self._task, self._random = task, random

    def begin(self, state: State) -> Array:
        self._path = self._task.draw_path(self._random, state, self._task.settings.episode_seconds)
        return self._path.at(0.0) if self._path else self._task.draw_goal(self._random, state)

    def moved(self, now: int, seconds: float) -> Array | None:
        return self._path.at(seconds) if self._path else None


class Stream(Source):
    """A goal that is sent again and again. Between two readings, `track`'s goes on at its last velocity."""

    def __init__(self, task: Task, reading: Reading, age_limit_s: float) -> None:
        self._has_velocity = isinstance(task, Track)
        self.reading, self._age_limit_s = reading, age_limit_s

    def begin(self, state: State) -> Array:
        return self.reading.values

    def moved(self, now: int, seconds: float) -> Array:
        age_s = check_age("reference stream", self.reading.time_ns, now, self._age_limit_s)
        if not self._has_velocity:
            return self.reading.values
        place, velocity = self.reading.values.reshape(2, 3)
        return np.concatenate((place + velocity * age_s, velocity))


class Waypoints(Source):
    """One episode for each. The next was checked from this one, so missing one stops the robot."""

    def __init__(self, task: Task, waypoints: ArrayLike, state: State, speed: float) -> None:
        self._task, self._speed = task, speed
        self._goals: list[Array] = []
        self._index = self._held = 0
        for index, waypoint in enumerate(np.asarray(waypoints)):
            try:
                self._goals.append(goal := checked_goal(task, waypoint, state))
            except Refusal as refusal:
                raise Refusal(f"{self._name(index)}: {refusal}") from None
            if task.robot.base and len(task.given_goals) == len(state.pose):
                state = state._replace(pose=goal[: len(state.pose)])

    def begin(self, state: State) -> Array:
        self._held = 0
        return self._goals[min(self._index, len(self._goals) - 1)]

    def ending(self, state: State, goal: Array, share: float) -> Ending:
        self._held = self._held + 1 if self._task.success(state, goal) else 0
        if self._held > DWELL_S * self._task.robot.rate_hz:
            return Ending.ARRIVED
        return super().ending(state, goal, share * self._speed)

    def ended(self, ending: Ending) -> None:
        if not self._held:
            seconds = self._task.settings.episode_seconds / self._speed
            raise Fault(f"{self._name(self._index)} was not reached within {seconds:g} s")
        self._index += 1
        self.over = self._index == len(self._goals)

    def _name(self, index: int) -> str:
        return f"waypoint {index + 1}"


class Route(Waypoints):
    """A timed path. Its clock starts once the tool has reached its first point."""

    def __init__(self, task: Task, rows: ArrayLike, state: State, speed: float) -> None:
        table = np.asarray(rows, dtype=float)
        if len(table) < 2:
            raise Refusal("a path needs at least two timed points")
        for index in np.flatnonzero(np.diff(table[:, 0]) <= 0):
            raise Refusal(
                f"a path's times must rise, and t = {table[index + 1, 0]:g} follows {table[index, 0]:g}"
            )
        self._path = TimedPath(table[:, 0], table[:, 1:])
        tracker(task).check_path(self._path, state)
        super().__init__(task, table[:1, 1:], state, speed)
        self._seconds = 0.0

    def moved(self, now: int, seconds: float) -> Array | None:
        self._seconds = seconds
        return self._path.at(seconds) if self._index else None

    def ending(self, state: State, goal: Array, share: float) -> Ending:
        if self._index:
            return Ending.TIME_LIMIT if self._seconds >= self._path.seconds + DWELL_S else Ending.NONE
        ending = super().ending(state, goal, share)
        return Ending.NEW_GOAL if ending is Ending.ARRIVED else ending

    def ended(self, ending: Ending) -> None:
        following = bool(self._index)
        if not following:
            super().ended(ending)
        self.over = following

    def _name(self, index: int) -> str:
        return "the path's first point"
