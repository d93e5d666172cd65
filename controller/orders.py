"""What a run is to do, and which source of goals that makes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from controller.body import State
from controller.feeds import AGE_LIMIT_S, LONGEST_AGE_LIMIT_S, POSE, finite_numbers
from controller.goal_file import read_columns
from controller.goals import Drawn, Route, Source, Standing, Waypoints, checked_goal
from controller.robot import Robot
from controller.tasks import Task
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array

PATH_COLUMNS = {"t": "s", "x": "m", "y": "m", "z": "m"}


@dataclass(frozen=True)
class Orders:
    """Without a limit the loop runs until it is stopped, or until its waypoints or path end."""

    goal: Sequence[float] | None = None
    random_goals: bool = False
    seed: int | None = None
    seconds: float | None = None
    episodes: int | None = None
    speed: float = 1.0
    shadow: bool = False
    waypoints: Array | None = None
    path: Array | None = None
    pose: Sequence[float] | None = None
    """Where a base starts, if a feed and not its odometry says where it is."""
    age_limit_s: float = AGE_LIMIT_S

    def check(self, robot: Robot) -> None:
        if not 0 < self.speed <= 1:
            raise Refusal(f"--speed is a fraction above 0 and at most 1, not {self.speed}")
        given = {"--goal": self.goal, "--waypoints": self.waypoints, "--path": self.path}
        named = [name for name, value in given.items() if value is not None]
        if len(named := named + ["--random-goals"] * self.random_goals) > 1:
            raise Refusal(f"give {named[0]} or {named[1]}, not both")
        if not all(limit is None or limit > 0 for limit in (self.seconds, self.episodes)):
            raise Refusal("--seconds and --episodes must be above 0")
        if not 0 < self.age_limit_s <= LONGEST_AGE_LIMIT_S:
            raise Refusal(
                f"age_limit_s is above 0 and at most {LONGEST_AGE_LIMIT_S:g}, not {self.age_limit_s}"
            )
        if self.pose is not None:
            if not robot.base:
                raise Refusal("a pose feed is for a wheeled base: an arm knows its pose from its joints")
            finite_numbers(self.pose, "a pose", POSE)

    def source(self, task: Task, state: State) -> Source | None:
        """Refuse every goal that training did not cover, for a robot that starts in `state`."""
        if self.goal is not None:
            return Standing(checked_goal(task, self.goal, state))
        if self.waypoints is not None:
            return Waypoints(task, self.waypoints, state, self.speed)
        if self.path is not None:
            return Route(task, self.path, state, self.speed)
        return Drawn(task, np.random.default_rng(self.seed)) if self.random_goals else None


def table_of(given: str | Path | ArrayLike, what: str, units: Mapping[str, str]) -> Array:
    """Return the rows of a CSV file, or the rows that were given in its place."""
    if isinstance(given, str | Path):
        return read_columns(given, units)
    rows = np.atleast_1d(np.array(given, dtype=object))
    if not len(rows):
        raise Refusal(f"give at least one {what}")
    return np.array([finite_numbers(row, f"a {what}", list(units)) for row in rows])
