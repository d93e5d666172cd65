"""Keep an arm's tool on a point that moves."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from controller.body import State
from controller.kinematics import joint_steps
from controller.robot import Robot
from controller.tasks.path import TimedPath, at_speed, loops
from controller.tasks.reach import Reach, ReachSettings
from controller.tasks.task import Flags
from controller.validation import NonNegative, Positive
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array

CURVES, ROUNDS = 16, 32
SPEED_SLACK = 1.02
"""A path whose points are timed for the limit is a little faster here and there between them."""
POINTS_CHECKED_FULLY = 32
DAMPING = 0.04
"""Of `max_radius`. It bounds the joint speeds that a stretched arm would need."""


class TrackSettings(ReachSettings):
    max_path_speed: Positive = 0.15
    limit_cost: NonNegative = 1.0
    """A path leaves no moment in which to unwind from a limit."""


class Track(Reach):
    """Seen from the moving point, this is `reach`. A goal is the point's place, then its velocity."""

    Settings = TrackSettings
    settings: TrackSettings
    training: ClassVar[Mapping[str, Any]] = {**Reach.training, "eval_every": 35_000, "eval_episodes": 80}

    def __init__(self, robot: Robot) -> None:
        super().__init__(robot)
        # A moving point's posture changes in jumps, and the tool must not leave the path for them.
        self._posture_cost = 0.0
        self.goals = self.goals | {f"v{axis}": "m/s" for axis in "xyz"}
        self.observations = self.observations | {
            **{f"goal.v{axis}": "m/s" for axis in "xyz"},
            **{f"{name}.following": "rad/s" for name in robot.joint_names},
            **{f"{name}.catching_up": "rad" for name in robot.joint_names},
        }

    @property
    def given_goals(self) -> dict[str, str]:
        return dict(list(self.goals.items())[:3])

    def observe(self, state: State, goal: Array) -> Array:
        seen = super().observe(state, goal[..., :3])
        velocity, error = goal[..., 3:], goal[..., :3] - state.pose
        near_error = error / np.sqrt(1 + (error * error).sum(-1, keepdims=True) / self._fine_range**2)
        motions = self._joint_motions(state, np.stack([velocity, near_error], axis=-1))
        return np.concatenate((seen, velocity, motions[..., 0], motions[..., 1]), axis=-1)

    def reward(self, before: State, action: Array, after: State, goal: Array) -> Array:
        """Only motion beyond the least that keeps up with the point has a price."""
        following = self._joint_motions(before, goal[..., 3:, None])[..., 0] * ~self.robot.in_mode("torque")
        carried = after._replace(pose=after.pose - goal[..., 3:] * self.robot.period_s)
        return super().reward(before, action - following, carried, goal[..., :3])

    def success(self, state: State, goal: Array) -> Flags:
        near: Flags = np.linalg.norm(goal[..., :3] - state.pose, axis=-1) <= self.settings.tolerance
        return near

    def draw_goal(self, random: np.random.Generator, state: State) -> Array:
        return self.draw_path(random, state, self.settings.episode_seconds).at(0.0)

    def draw_path(
        self, random: np.random.Generator, state: State, seconds: float, speed: float | None = None
    ) -> TimedPath:
        """Return a curve at a steady speed. It starts at the tool, if that is where goals may be."""
        speed = speed or self.settings.max_path_speed * random.triangular(0.01, 2 / 3, 1)
        for attempt in range(ROUNDS):
            at_tool = attempt < ROUNDS // 4 and bool(self._covers(state.pose))
            radius = self.settings.max_radius * random.uniform(0.1, 0.4) * (1 - attempt / ROUNDS)
            curves = self._curves(random, state, at_tool, radius, speed * seconds)
            for curve in curves[self._covers(curves).all(-1)]:
                return at_speed(curve, speed)
        raise Refusal("[task] leaves no room for a path: check min_radius, max_radius and min_height")

    def check_goal(self, goal: Array, state: State) -> None:
        super().check_goal(goal[:3], state)
        speed, limit = np.linalg.norm(goal[3:]), self.settings.max_path_speed
        if speed > SPEED_SLACK * limit:
            raise Refusal(f"the goal moves at {speed:.3f} m/s, and training covered {limit} m/s: slow it")

    def check_path(self, path: TimedPath, state: State) -> None:
        """Refuse a path that leaves the trained region or speed, at its points or between them."""
        times = np.interp(np.arange(4 * len(path.times) - 3) / 4, np.arange(len(path.times)), path.times)
        goals = path.at(times)
        too_fast = np.linalg.norm(goals[:, 3:], axis=-1) > SPEED_SLACK * self.settings.max_path_speed
        suspects = np.flatnonzero(too_fast | ~self._covers(goals[:, :3]))[:1]
        for index in (*suspects, *np.linspace(0, len(times) - 1, POINTS_CHECKED_FULLY, dtype=int)):
            try:
                self.check_goal(goals[index], state)
            except Refusal as refusal:
                raise Refusal(f"{times[index]:.2f} s into the path, {refusal}") from None

    def _joint_motions(self, state: State, tool_motions: Array) -> Array:
        """Return the least joint motions that give these, by damped least squares: (..., joints, k)."""
        damping = (DAMPING * self.settings.max_radius) ** 2
        # A joint that has reached its stop is lost to the path, so one near it is given less of the work.
        offset = self._offsets(state.position)
        freedom = np.sqrt(np.maximum(1.05 - offset * offset, 0.05))
        return freedom * joint_steps(self._chain.slopes(state.position) * freedom, tool_motions, damping)

    def _curves(
        self, random: np.random.Generator, state: State, at_tool: bool, radius: float, length: float
    ) -> Array:
        if not self.settings.goals_from_poses:
            start = state.pose if at_tool else super().draw_goal(random, state)
            return start + loops(random, CURVES, radius, length)
        # This tool cannot go everywhere, so its curves are drawn in the joints. A short one ends early.
        pose = state.position if at_tool else self._poses(random)[0]
        spread = (
            random.standard_normal((CURVES, 3, len(pose))) * self._half_range / self.settings.max_radius / 3
        )
        poses = pose + loops(random, CURVES, radius, 2 * length) @ spread
        within = (np.abs(poses - self._middle) <= self._half_range).all((1, 2))
        return self._chain.tool(poses[within])
