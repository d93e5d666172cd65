"""Bring an arm's tool to a point and keep it there."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from controller.body import Arm, State
from controller.kinematics import joint_steps
from controller.robot import Point, Robot
from controller.tasks.postures import Indices, Postures
from controller.tasks.task import Flags, Task, TaskSettings
from controller.validation import NonNegative, Positive
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array

DRAWS = 256
POSTURES = 1500
GOAL_RANGE = 0.95
"""The share of its range within which a joint can serve any goal."""


class ReachSettings(TaskSettings):
    tolerance: Positive = 0.01
    rest_speed: Positive = 0.1
    centre: Point
    min_radius: NonNegative
    max_radius: Positive
    min_height: float
    min_travel: NonNegative = 0.15
    goals_from_poses: bool = False
    joint_errors: bool = False
    limit_cost: NonNegative = 0.0
    posture_cost: NonNegative = 0.0
    trained_ranges: tuple[tuple[float, float], ...] | None = None
    """Each joint's lower and upper limit in training, where the robot's differ. See `as_trained`."""


class Reach(Task):
    """Goals fill a shell around `centre`, in front of the base (x >= 0) and above `min_height`.

    A tool that fills no such shell, as a planar arm's, takes `goals_from_poses`: the places in the whole
    shell at which some pose puts it.
    """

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
        self._chain = self.body.chain
        self.goals = dict.fromkeys("xyz", "m")
        self.observations = {
            **{f"{name}.position": "rad" for name in robot.joint_names},
            **{f"tool.{axis}": "m" for axis in "xyz"},
            **{f"{name}.applied": unit for name, unit in self.actions.items()},
            **{f"error.{axis}": "m" for axis in "xyz"},
            **{f"fine_error.{axis}": "1" for axis in "xyz"},
        }
        if self.settings.joint_errors:
            self.observations |= {
                f"{name}.{kind}": "1"
                for kind in ("error", "fine_error", "closing")
                for name in robot.joint_names
            }
        lower, upper = robot.position_limits
        self._middle, self._half_range = (upper + lower) / 2, (upper - lower) / 2
        ranges = np.array(self.settings.trained_ranges or np.column_stack((lower, upper)))
        if len(ranges) != len(lower) or (np.diff(ranges) <= 0).any():
            raise Refusal("task.trained_ranges needs [lower, upper] for each joint, base first")
        self._input_middle, self._input_half = ranges.mean(-1), np.ptp(ranges, -1) / 2
        self._centre = np.array(self.settings.centre)
        self._fine_range = 4 * self.settings.tolerance
        self._posture_cost = self.settings.posture_cost
        if not len(self._candidates(np.random.default_rng(0))):
            raise Refusal("[task] leaves no room for goals: check min_radius, max_radius and min_height")

    def observe(self, state: State, goal: Array) -> Array:
        error = goal - state.pose
        # The last millimetres would vanish in an input that is scaled for the whole workspace.
        fine_error = error / np.sqrt((error * error).sum(-1, keepdims=True) + self._fine_range**2)
        parts = (state.position, state.pose, state.applied, error, fine_error)
        if self.settings.joint_errors:
            return np.concatenate((*parts, *self._joint_errors(state.position, error, fine_error)), axis=-1)
        return np.concatenate(parts, axis=-1)

    def reward(self, before: State, action: Array, after: State, goal: Array) -> Array:
        effort = np.square(action / self.action_high).mean(-1)
        off_centre = np.square((after.position - self._middle) / self._half_range).mean(-1)
        # Joints can move without moving the tool. Only a high price near the goal makes them rest.
        nearness = 1 / (1 + np.square(goal - before.pose).sum(-1) / self._fine_range**2)
        cost = (4 + 40 * nearness) * effort + 0.3 * off_centre
        posture = self._postures.nearest(goal) if self._posture_cost else None
        progress = self._remaining(before, goal, posture) - self._remaining(after, goal, posture)
        reward: Array = progress - cost * self.robot.period_s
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
            if self._clear(position):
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
        if self.settings.goals_from_poses:
            starts = self._poses(np.random.default_rng(0))
            nearest = self._chain.tool(self._chain.solve(goal, starts, *self.robot.position_limits))
            gap = np.linalg.norm(nearest - goal, axis=-1).min()
            if gap > self.settings.tolerance / 2:
                raise Refusal(f"goal {goal.tolist()} is {gap:.3f} m from anywhere that the tool can go")

    def _joint_errors(self, position: Array, error: Array, fine_error: Array) -> tuple[Array, Array, Array]:
        """Return the steps that would undo each error, and how fast each joint closes in on the goal.

        Over a wide range the way a joint moves the tool flips again and again, which is slow to learn.
        """
        reach, slopes = self.settings.max_radius, self._chain.slopes(position)
        # A joint near its stop is given less of the work.
        offset = self._offsets(position)
        freedom = np.sqrt(np.maximum(1.1 - np.square(offset * offset), 0.1))
        moves = np.stack((error, fine_error * (reach / 4)), axis=-1)
        steps = np.tanh(freedom * joint_steps(slopes * freedom, moves, (reach / 10) ** 2))
        return steps[..., 0], steps[..., 1], (slopes @ fine_error[..., None])[..., 0] / reach

    def _offsets(self, position: Array) -> Array:
        """Return how far each joint is from mid-range, as the policy learned to see it: (..., joints, 1)."""
        offsets: Array = ((position - self._input_middle) / self._input_half)[..., None]
        return offsets

    def _remaining(self, state: State, goal: Array, posture: Indices | None) -> Array:
        """The logarithm pays as much for halving a small distance as a large one."""
        distance = np.linalg.norm(goal - state.pose, axis=-1)
        if posture is not None:
            distance = distance + self._posture_cost * self._postures.gap(state.position, posture)
        remaining: Array = 4 * distance / self.settings.max_radius + np.log(
            distance + self.settings.tolerance
        )
        if self.settings.limit_cost:
            # An arm that winds itself up against a limit may find no way on to the next goal.
            crowding = ((state.position - self._middle) / self._half_range) ** 8
            remaining += self.settings.limit_cost * crowding.sum(-1)
        return remaining

    @cached_property
    def _postures(self) -> Postures:
        """Only the reward needs them, so the live loop never spends the time."""
        random = np.random.default_rng(0)
        poses: Array = np.zeros((0, len(self._middle)))
        for _ in range(DRAWS):
            drawn = self._poses(random)
            poses = np.concatenate([poses, drawn[self._covers(self._chain.tool(drawn))]])[:POSTURES]
            if len(poses) == POSTURES:
                break
        if not len(poses):
            raise Refusal("no pose puts the tool among the goals: check centre, min_radius and max_radius")
        return Postures(self._chain, poses, self.robot.position_limits, self.settings.max_radius, self._clear)

    def _clear(self, poses: Array) -> Flags:
        clear: Flags = self.body.clearances(poses, poses, np.zeros(3)).min(-1) > 0
        return clear

    def _candidates(self, random: np.random.Generator) -> Array:
        if self.settings.goals_from_poses:
            points = self._chain.tool(self._poses(random))
        else:
            points = self._centre + self.settings.max_radius * random.uniform(-1, 1, (DRAWS, 3))
        covered: Array = points[self._covers(points)]
        return covered

    def _poses(self, random: np.random.Generator) -> Array:
        poses = self._middle + GOAL_RANGE * self._half_range * random.uniform(
            -1, 1, (DRAWS, len(self._middle))
        )
        clear: Array = poses[self._clear(poses)]
        return clear

    def _covers(self, goal: Array) -> Flags:
        limits = self.settings
        radius = np.linalg.norm(goal - self._centre, axis=-1)
        covered = (radius >= limits.min_radius) & (radius <= limits.max_radius)
        if workspace := self.robot.safety.workspace:
            covered &= ((goal >= workspace[0]) & (goal <= workspace[1])).all(-1)
        inside: Flags = (
            covered & ((goal[..., 0] >= 0) | limits.goals_from_poses) & (goal[..., 2] >= limits.min_height)
        )
        return inside
