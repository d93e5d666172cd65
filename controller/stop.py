"""Scripted motions that go through the guard: the stop, and creeping to the start pose."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from controller.drives import Drives
from controller.guard import Guard
from controller.robot import Robot
from controller.rows import Ending
from controller.watch import NoState, TrackingFault
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.motors import Array

SETTLE_S = 0.1
ARRIVED = 0.001
APPROACH_SPEED_SHARE = 0.2


class Stop:
    """Call `brake`, then `hold`. Nothing may cut either short.

    The goal of a joint that is stuck returns to its `position`. One that runs away is switched off.
    """

    def __init__(
        self, robot: Robot, guard: Guard, drives: Drives, fault: Exception | None, position: Array
    ) -> None:
        self._guard, self._drives, self._target = guard, drives, position
        self._ending = Ending.FAULT if fault else Ending.STOPPED
        stuck = self._runaway = None
        if isinstance(fault, TrackingFault):
            stuck, self._runaway = (None, fault.joint) if fault.runs_away else (fault.joint, None)
        self._settle_s = max(SETTLE_S, guard.stopping_s, 2 * robot.period_s)
        self._retreating = robot.in_mode("position") & (np.arange(len(position)) == stuck)
        self._ramped = ~robot.in_mode("torque")
        # A boundary can bar the way back, and the stop must end all the same.
        self._ticks_left = round((guard.stopping_s + 8 * self._settle_s) * robot.rate_hz)

    def brake(
        self, sense: Callable[[], bool], act: Callable[[Array], object], log: Callable[[Ending], object]
    ) -> None:
        """Slow every joint within its limits, blind if need be. `sense` begins a tick, and says if it saw."""
        ending = self._ending
        while self._ticks_left > 0:
            self._ticks_left -= 1
            if not sense():
                # The line may be jammed, and must not deliver a burst of old goals when it clears.
                self._drives.drop_output()
            with suppress(Fault):
                act(self._next_step())
            with suppress(Fault):
                log(ending)
            ending = Ending.NONE

    def hold(self) -> list[str]:
        """Hold one pose, and return a complaint for each motor that does not."""
        complaints = self._drives.hold(self._guard.setpoint)
        if self._runaway is not None:
            complaints.append(self._drives.cut(self._runaway))
        return complaints

    def _next_step(self) -> Array:
        gap = self._target - self._guard.setpoint
        retreat = self._guard.limit(gap * (np.abs(gap) > 10 * ARRIVED) / self._settle_s)
        applied = np.where(self._retreating, retreat, self._guard.braking())
        if not (applied * self._ramped).any():
            self._ticks_left = 0
        return applied


def explain(fault: Exception, robot: Robot, drives: Drives) -> str:
    """Put the cause of a stop into words. This may use the bus, so it comes after the hold."""
    if not isinstance(fault, NoState):
        return str(fault) if isinstance(fault, Fault | Refusal) else f"{type(fault).__name__}: {fault}"
    silent: list[str] = []
    for driver in drives.drivers:
        with suppress(Fault):
            silent += map(str, driver.silent_motors())
    culprits = f": {', '.join(silent)} fell silent" if silent else ""
    return f"{fault} for {robot.stale_limit_s * 1000:.0f} ms{culprits}"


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
