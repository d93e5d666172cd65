"""Drive a base to a pose and stop there, steering by odometry."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from controller.body import State, WheeledBase, relative_pose
from controller.robot import Robot
from controller.tasks.task import Flags, Task, TaskSettings
from controller.validation import NonNegative, Positive
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array

DRAWS = 512


class DockSettings(TaskSettings):
    episode_seconds: Positive = 20.0
    tolerance: Positive = 0.05
    heading_tolerance: Positive = 0.1
    rest_speed: Positive = 0.01
    rest_turn_rate: Positive = 0.05
    min_distance: NonNegative = 1.0
    max_distance: Positive = 2.0
    fence_margin: NonNegative = 0.5


class Dock(Task):
    Settings = DockSettings
    settings: DockSettings
    training: ClassVar[Mapping[str, Any]] = {
        "steps": 160_000,
        "lr_decay_steps": 160_000,
        "decision_seconds": 0.2,
        "episode_seconds": 14.0,
        "gamma": 0.95,
    }

    def __init__(self, robot: Robot) -> None:
        super().__init__(robot)
        if not isinstance(self.body, WheeledBase):
            raise Refusal(f"the {robot.task.name} task needs a wheeled base: add a [base] table")
        if self.settings.min_distance > self.settings.max_distance:
            raise Refusal("task.min_distance must be at most task.max_distance")
        self._twist_of_wheels, self._wheels_of_twist = self.body.twist_of_wheels, self.body.wheels_of_twist
        self.goals = {"x": "m", "y": "m", "heading": "rad"}
        self.actions = {"forward_speed": "m/s", "turn_rate": "rad/s"}
        # Turning may use half the wheels' speed, which leaves the other half for driving through a bend.
        self.action_high = self.action_high @ np.abs(self._twist_of_wheels) * (1.0, 0.5)
        self.action_low = -self.action_high
        self.observations = {
            "goal.ahead": "m",
            "goal.left": "m",
            "goal.turn": "rad",
            "fine_goal.ahead": "1",
            "fine_goal.left": "1",
            "fine_goal.turn": "1",
            "goal.turn_cos": "1",
            "goal.turn_sin": "1",
            "goal.bearing_cos": "1",
            "goal.bearing_sin": "1",
            "off_axis": "1",
            "applied.forward_speed": "m/s",
            "applied.turn_rate": "rad/s",
        }
        limits, self._size = self.settings, len(self.observations)
        self._magnification = 1 / (
            3 * np.array([limits.tolerance, limits.tolerance, limits.heading_tolerance])
        )
        self._goal_box = np.array(robot.safety.fence) + np.array([[1], [-1]]) * limits.fence_margin

    def observe(self, state: State, goal: Array) -> Array:
        seen = relative_pose(goal, state.pose)
        ahead, left, turn = seen[..., 0], seen[..., 1], seen[..., 2]
        cos, sin = np.cos(turn), np.sin(turn)
        distance = np.hypot(ahead, left) + self.settings.tolerance
        observation = np.empty((*turn.shape, self._size))
        observation[..., :3] = seen
        observation[..., 3:6] = np.tanh(seen * self._magnification)
        observation[..., 6], observation[..., 7] = cos, sin
        observation[..., 8], observation[..., 9] = ahead / distance, left / distance
        observation[..., 10] = (cos * left - sin * ahead) / distance
        observation[..., 11:] = state.applied.dot(self._twist_of_wheels)
        return observation

    def command(self, action: Array) -> Array:
        wheel_speeds: Array = action.dot(self._wheels_of_twist)
        return wheel_speeds

    def reward(self, before: State, action: Array, after: State, goal: Array) -> Array:
        effort = np.square(action / self.action_high).mean(-1)
        reward: Array = (
            self._remaining(before, goal) - self._remaining(after, goal) - 0.2 * effort * self.robot.period_s
        )
        return reward

    def success(self, state: State, goal: Array) -> Flags:
        limits = self.settings
        seen = np.abs(relative_pose(goal, state.pose))
        twist = np.abs(state.velocity.dot(self._twist_of_wheels))
        near = np.hypot(seen[..., 0], seen[..., 1]) <= limits.tolerance
        at_rest = (twist[..., 0] <= limits.rest_speed) & (twist[..., 1] <= limits.rest_turn_rate)
        docked: Flags = near & (seen[..., 2] <= limits.heading_tolerance) & at_rest
        return docked

    def draw_goal(self, random: np.random.Generator, state: State) -> Array:
        distance = random.uniform(self.settings.min_distance, self.settings.max_distance, (DRAWS, 1))
        bearing = random.uniform(-np.pi, np.pi, DRAWS)
        places = state.pose[:2] + distance * np.stack([np.cos(bearing), np.sin(bearing)], axis=-1)
        places = places[self._fenced(places)]
        if not len(places):
            raise Refusal("safety.fence leaves no room for a goal: widen it, or lower task.min_distance")
        return np.append(places[0], random.uniform(-np.pi, np.pi))

    def check_goal(self, goal: Array, state: State) -> None:
        limits = self.settings
        if not self._fenced(goal[:2]):
            raise Refusal(f"goal {goal[:3].tolist()} is not {limits.fence_margin} m inside safety.fence")
        distance = np.linalg.norm(goal[:2] - state.pose[:2])
        if distance > limits.max_distance + limits.tolerance:
            raise Refusal(f"the goal is {distance:.2f} m away, and training covered {limits.max_distance} m")

    def true_goal(self, goal: Array, believed: State, true: State) -> Array:
        """Drift from earlier episodes is not this episode's error, so the goal counts from its start."""
        world_from_start = relative_pose(np.zeros_like(true.pose), true.pose)
        return relative_pose(relative_pose(goal, believed.pose), world_from_start)

    def _fenced(self, place: Array) -> Flags:
        inside: Flags = np.all((place >= self._goal_box[0]) & (place <= self._goal_box[1]), axis=-1)
        return inside

    def _remaining(self, state: State, goal: Array) -> Array:
        """A base cannot slide, so an offset across the dock's axis counts for more than one along it."""
        limits = self.settings
        seen = relative_pose(state.pose, goal)
        along, across, turn = seen[..., 0], seen[..., 1], seen[..., 2]
        distance = np.hypot(along, across)
        error = np.sqrt(
            along**2 + (3 * across) ** 2 + (turn * limits.tolerance / limits.heading_tolerance) ** 2
        )
        remaining: Array = 4 * distance / limits.max_distance + 1.5 * np.log(error + limits.tolerance)
        return remaining
