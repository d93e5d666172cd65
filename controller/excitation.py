"""A gentle scripted motion that shows how the robot answers its commands. It needs no policy."""

from collections.abc import Callable

import numpy as np

from controller.body import State, WheeledBase, relative_pose
from controller.guard import Guard
from controller.noise import BOUND, SmoothNoise
from controller.stop import Approach
from controller.tasks import Task
from firmware_bridge.motors import Array

SPEED_SHARE = 0.4
RANGE_SHARE = 0.5
"""How far a joint's target strays from where it began, as a share of half its range."""
LONGEST_SWING = 0.8
"""In radians: the same for a joint with a wide range, and for a base's heading."""
LONGEST_DRIVE_M = 0.5
WANDER_KNOT_S, SHAKE_KNOT_S = 2.0, 0.2
PURSUIT_S = 0.7


class Excitation:
    """After the usual approach, the robot pursues a target that wanders about its start.

    That shows it under many loads. A quick shake on top shows its delay and what happens at a reversal.
    """

    ticks_left = True
    """The loop runs a script for as long as this holds."""

    def __init__(self, task: Task, guard: Guard, state: Callable[[], State], seed: int) -> None:
        robot, self._body = task.robot, task.body
        self._guard, self._state, self._period = guard, state, robot.period_s
        self._approach, self._ticks = Approach(robot, guard), 0
        self._top_speed = SPEED_SHARE * guard.max_speed
        self._home = state().pose
        if robot.base:
            room = self._body.clearances(guard.setpoint, guard.setpoint, self._home).min()
            self._swing = np.array([np.clip(room / 2, 0, LONGEST_DRIVE_M), LONGEST_SWING])
        else:
            lower, upper = robot.position_limits
            self._swing = np.minimum(RANGE_SHARE * (upper - lower) / 2, LONGEST_SWING)
            self._home = np.array(robot.safety.start_pose or guard.setpoint)
            self._home = self._home.clip(lower + self._swing, upper - self._swing)
        self._wander = SmoothNoise(seed, len(self._swing), WANDER_KNOT_S)
        self._shake = SmoothNoise(seed + 1, len(self._swing), SHAKE_KNOT_S)

    def next(self) -> Array:
        if self._approach.ticks_left:
            return self._approach.next()
        self._ticks += 1
        seconds = self._ticks * self._period
        target = self._swing * self._wander.at(seconds) / BOUND
        shake = self._shake.at(seconds) / BOUND
        if isinstance(self._body, WheeledBase):
            # Only what lies ahead can be driven off, but every turn brings some of the rest ahead.
            ahead, _, turn = relative_pose(self._home, self._state().pose)
            gap = (np.array([ahead, turn]) + target) @ self._body.wheels_of_twist
            shake = shake @ np.sign(self._body.wheels_of_twist) / 2
        else:
            gap = self._home + target - self._guard.setpoint
        speed = gap / PURSUIT_S + shake * self._top_speed
        excess = max(1.0, np.abs(speed / self._top_speed).max())
        return self._guard.limit(speed / excess)
