"""Scripted motions that go through the guard: coming to rest, and creeping to the start pose."""

import numpy as np

from controller.guard import Guard
from controller.robot import Robot
from firmware_bridge.motors import Array

SETTLE_S = 0.1
ARRIVED = 0.001
APPROACH_SPEED_SHARE = 0.2


class Braking:
    """Slows every joint within its limits. The goal of a `stuck` one returns to where that joint is."""

    def __init__(self, robot: Robot, guard: Guard, stuck: int | None, position: Array) -> None:
        self._guard, self._target = guard, position
        self._settle_s = max(SETTLE_S, guard.stopping_s, 2 * robot.period_s)
        self._retreating = robot.in_mode("position") & (np.arange(len(position)) == stuck)
        self._ramped = ~robot.in_mode("torque")
        # A boundary can bar the way back, and the stop must end all the same.
        self._ticks_left = round((guard.stopping_s + 8 * self._settle_s) * robot.rate_hz)
        self.done = False

    def next(self) -> Array:
        gap = self._target - self._guard.setpoint
        retreat = self._guard.limit(gap * (np.abs(gap) > 10 * ARRIVED) / self._settle_s)
        applied = np.where(self._retreating, retreat, self._guard.braking())
        self._ticks_left -= 1
        self.done = self._ticks_left <= 0 or not (applied * self._ramped).any()
        return applied


class Approach:
    """A straight line in joint space, slow enough for an operator to catch a wrong sign or zero.

    It leads to `safety.start_pose`, or else just far enough to bring every joint into its range.
    """

    def __init__(self, robot: Robot, guard: Guard) -> None:
        self._guard = guard
        target = np.clip(robot.safety.start_pose or guard.setpoint, *robot.position_limits)
        gap = (target - guard.setpoint) * (np.abs(target - guard.setpoint) > 0.02) * ~robot.in_mode("torque")
        self.ticks_left = int(
            np.ceil((np.abs(gap) / (APPROACH_SPEED_SHARE * guard.max_speed)).max() * robot.rate_hz)
        )
        self._speed = gap * robot.rate_hz / max(self.ticks_left, 1)

    def next(self) -> Array:
        self.ticks_left -= 1
        return self._guard.limit(self._speed)
