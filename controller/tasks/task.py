"""The one definition of a job, shared by the simulator, the live loop and the log reader."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from controller.body import State, make_body
from controller.robot import Robot
from controller.tasks.path import TimedPath
from controller.validation import Positive, Table, validate
from firmware_bridge.motors import Array

Flags = NDArray[np.bool_]
MAX_OBSERVATIONS = 4096


class TaskSettings(Table):
    episode_seconds: Positive = 5.0


class Task(ABC):
    """Pure NumPy functions of what the robot can measure.

    Except where one goal or start is drawn, arrays may have leading batch axes: index with `...` and
    reduce over `axis=-1`. The default action is one speed for each joint (a torque, in torque mode).
    """

    Settings: ClassVar[type[TaskSettings]] = TaskSettings
    """The keys that the robot file's [task] table may hold."""
    training: ClassVar[Mapping[str, Any]] = {}
    """Training settings that suit the task. The robot file and --set override them."""

    observations: dict[str, str]
    """The unit of each observation, by name and in order. Likewise `actions` and `goals`."""
    goals: dict[str, str]

    def __init__(self, robot: Robot) -> None:
        self.robot = robot
        self.body = make_body(robot)
        self.settings = validate(self.Settings, robot.task.model_extra, "[task]")
        torqued = robot.in_mode("torque")
        self.actions = {j.name: "N m" if j.mode == "torque" else "rad/s" for j in robot.joints}
        self.action_high: Array = np.where(
            torqued, [j.torque_limit for j in robot.joints], [j.max_speed for j in robot.joints]
        )
        self.action_low: Array = -self.action_high

    @property
    def episode_ticks(self) -> int:
        return max(1, round(self.settings.episode_seconds * self.robot.rate_hz))

    @property
    def fleet_size(self) -> int:
        """How many robots share a simulated world. Several need a pose feed on the real floor."""
        return 1

    @property
    def given_goals(self) -> dict[str, str]:
        """The first of `goals`, which a user gives for a goal that stands still."""
        return self.goals

    def whole_goal(self, given: Array) -> Array:
        return np.append(given, np.zeros(len(self.goals) - len(given)))

    def among(self, goal: Array, pose: Array, others: Array) -> Array:
        """Return `goal` with what it holds of a fleet's other poses, shaped (..., any number, 3)."""
        return goal

    @abstractmethod
    def draw_goal(self, random: np.random.Generator, state: State) -> Array:
        """Return a goal for an episode that starts in `state`."""

    @abstractmethod
    def observe(self, state: State, goal: Array) -> Array:
        """Return the policy's input."""

    @abstractmethod
    def reward(self, before: State, action: Array, after: State, goal: Array) -> Array:
        """Return the reward for one tick."""

    @abstractmethod
    def success(self, state: State, goal: Array) -> Flags:
        """Say whether an episode that ends in `state` has done the job."""

    def terminated(self, state: State, goal: Array) -> Flags:
        """Say whether nothing can follow `state`. Running out of time is not a termination."""
        return np.zeros(state.position.shape[:-1], dtype=bool)

    def command(self, action: Array) -> Array:
        """Return what `action` asks of each joint, before the guard."""
        return action

    def check_goal(self, goal: Array, state: State) -> None:  # noqa: B027
        """Raise Refusal for a goal that training did not cover."""

    def draw_start(self, random: np.random.Generator) -> Array:
        """Return joint positions for a simulated episode to start from."""
        return np.zeros(len(self.robot.joints))

    def draw_path(self, random: np.random.Generator, state: State, seconds: float) -> TimedPath | None:
        """Return how the goal moves during an episode, or None for one that stays where it is drawn."""
        return None

    def true_goal(self, goal: Array, believed: State, true: State) -> Array:
        """Return what `goal` means in the simulator's frame, given both views of the episode's start."""
        return goal
