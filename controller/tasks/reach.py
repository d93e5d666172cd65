"""Bring an arm's tool to a point and keep it there."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from controller.body import Arm, State
from controller.robot import Point, Robot
from controller.tasks.task import Flags, Task, TaskSettings
from controller.validation import NonNegative, Positive
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array

DRAWS = 256


class ReachSettings(TaskSettings):
    tolerance: Positive = 0.01
    rest_speed: Positive = 0.1
    centre: Point
    min_radius: NonNegative
    max_radius: Positive
    min_height: float
    min_travel: NonNegative = 0.15


class Reach(Task):
    """Goals fill a shell around `centre`, in front of the base (x >= 0) and above `min_height`."""

    Settings = ReachSettings
    settings: ReachSettings
    training: ClassVar[Mapping[str, Any]] = {
        "steps": 140_000,
        "lr_decay_steps": 140_000,
        "decision_seconds": 0.1,
        "episode_seconds": 3.0,
        "gamma": 0.8,
        "n_step": 1,
    }

    def __init__(self, robot: Robot) -> None:
        super().__init__(robot)
        if not isinstance(self.body, Arm):
            raise Refusal('the reach task needs an arm: name its tool link with tool = "LINK"')
        self.goals = dict.fromkeys("xyz", "m")
        self.observations = {
            **{f"{name}.position": "rad" for name in robot.joint_names},
            **{f"tool.{axis}": "m" for axis in "xyz"},
            **{f"{name}.applied": unit for name, unit in self.actions.items()},
            **{f"error.{axis}": "m" for axis in "xyz"},
            **{f"fine_error.{axis}": "1" for axis in "xyz"},
        }
        lower, upper = robot.position_limits
        self._middle, self._half_range = (upper + lower) / 2, (upper - lower) / 2
        self._centre = np.array(self.settings.centre)
        self._fine_range = 4 * self.settings.tolerance
        if not len(self._candidates(np.random.default_rng(0))):
            raise Refusal("[task] leaves no room for goals: check min_radius, max_radius and min_height")

    def observe(self, state: State, goal: Array) -> Array:
        error = goal - state.pose
        # The last millimetres would vanish in an input that is scaled for the whole workspace.
        fine_error = error / np.sqrt((error * error).sum(-1, keepdims=True) + self._fine_range**2)
        return np.concatenate((state.position, state.pose, state.applied, error, fine_error), axis=-1)

    def reward(self, before: State, action: Array, after: State, goal: Array) -> Array:
        effort = np.square(action / self.action_high).mean(-1)
        posture = np.square((after.position - self._middle) / self._half_range).mean(-1)
        # Joints can move without moving the tool. Only a high price near the goal makes them rest.
        nearness = 1 / (1 + np.square(goal - before.pose).sum(-1) / self._fine_range**2)
        cost = (4 + 40 * nearness) * effort + 0.3 * posture
        reward: Array = (
            self._remaining(before, goal) - self._remaining(after, goal) - cost * self.robot.period_s
        )
        return reward

    def success(self, state: State, goal: Array) -> Flags:
        near = np.linalg.norm(goal - state.pose, axis=-1) <= self.settings.tolerance
        reached: Flags = near & (np.abs(state.velocity).max(-1) <= self.settings.rest_speed)
        return reached

    def draw_goal(self, random: np.random.Generator, state: State) -> Array:
        for _ in range(DRAWS):
            goals = self._candidates(random)
            goals = goals[np.linalg.norm(goals - state.pose, axis=-1) >= self.settings.min_travel]
            if len(goals):
                goal: Array = goals[0]
                return goal
        raise Refusal("no goal is min_travel away from the tool: lower task.min_travel")

    def draw_start(self, random: np.random.Generator) -> Array:
        """Any pose can come up, those nearer mid-range more often, as they do in use."""
        for _ in range(DRAWS):
            spread = random.uniform(0.3, 1) * self._half_range
            position: Array = self._middle + random.uniform(-spread, spread)
            if self.body.clearances(position, position, np.zeros(3)).min() > 0:
                return position
        raise Refusal("hardly any pose clears safety.floor and safety.workspace: widen them")

    def check_goal(self, goal: Array, state: State) -> None:
        if not self._covers(goal):
            limits = self.settings
            raise Refusal(
                f"goal {goal.tolist()} is outside the trained region: {limits.min_radius} to "
                f"{limits.max_radius} m from {list(limits.centre)}, x >= 0, z >= {limits.min_height}, "
                "and inside safety.workspace"
            )

    def _remaining(self, state: State, goal: Array) -> Array:
        """The logarithm pays as much for halving a small distance as a large one."""
        distance = np.linalg.norm(goal - state.pose, axis=-1)
        remaining: Array = 4 * distance / self.settings.max_radius + np.log(
            distance + self.settings.tolerance
        )
        return remaining

    def _candidates(self, random: np.random.Generator) -> Array:
        points = self._centre + self.settings.max_radius * random.uniform(-1, 1, (DRAWS, 3))
        covered: Array = points[self._covers(points)]
        return covered

    def _covers(self, goal: Array) -> Flags:
        limits = self.settings
        radius = np.linalg.norm(goal - self._centre, axis=-1)
        covered = (radius >= limits.min_radius) & (radius <= limits.max_radius)
        if workspace := self.robot.safety.workspace:
            covered &= ((goal >= workspace[0]) & (goal <= workspace[1])).all(-1)
        inside: Flags = covered & (goal[..., 0] >= 0) & (goal[..., 2] >= limits.min_height)
        return inside
