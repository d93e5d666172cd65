"""Signs, across ticks, that the robot is no longer doing what the loop believes."""

import numpy as np

from controller.body import State
from controller.clock import Schedule
from controller.robot import Robot
from firmware_bridge.errors import Fault
from firmware_bridge.motors import Array

SPEED_MARGIN = 2.0
"""Times its no-load speed that a joint can turn, even when it is pushed."""
JUMP_MARGIN = 0.05
STALL_SPEED_SHARE = 0.2
STALL_PROGRESS = 0.01
RUNAWAY_SPEED_SHARE = 1.4
RANGE_MARGIN = 0.15
OVERRUN_WINDOW_NS = 750_000_000


class Freshness:
    """Which samples to believe, and how long to go on without one."""

    def __init__(self, robot: Robot, position: Array, now: int) -> None:
        models = [joint.model for joint in robot.joints]
        self._top_speed = SPEED_MARGIN * np.array([model.no_load_speed for model in models])
        self._limit = robot.stale_limit_s * 1e9
        self._expected = np.zeros((3, len(models)))
        self._leeway = np.array(
            [self._top_speed, self._top_speed, [10 * model.stall_torque for model in models]]
        )
        self._misses = 0
        self.stale_ticks = 0
        self.note_fresh(position, now)

    def prepare(self, now: int) -> None:
        self._leeway[0] = self._top_speed * ((now - self._fresh_at) * 1e-9) + JUMP_MARGIN

    def believable(self, sample: Array) -> bool:
        """NaN fails the comparison too."""
        return int(np.count_nonzero(np.abs(sample - self._expected) <= self._leeway)) == sample.size

    def note_fresh(self, position: Array, now: int) -> None:
        self._expected[0], self._fresh_at, self._misses = position, now, 0

    def note_miss(self) -> None:
        self._misses += 1
        self.stale_ticks += 1

    def age(self, now: int) -> int:
        return now - self._fresh_at if self._misses else 0

    def expired(self, now: int) -> bool:
        # Counting misses as well keeps one lost reply after a stall of the host from being a fault.
        return self._misses >= 3 and self.age(now) >= self._limit


class TrackingFault(Fault):
    """A joint does not follow. Its goal should return to where it is, or it would lunge once freed."""

    def __init__(self, message: str, joint: int) -> None:
        super().__init__(message)
        self.joint = joint


class Tracking:
    """Notices a joint that is blocked, runs backwards or has a frozen sensor."""

    def __init__(self, robot: Robot, state: State, now: int) -> None:
        self._names, self._largest_error = robot.joint_names, robot.safety.tracking_error
        moving = STALL_SPEED_SHARE * np.array([joint.max_speed for joint in robot.joints])
        self._moving = np.where(robot.in_mode("torque"), np.inf, moving)
        self._patience = (robot.safety.stall_s + max(robot.period_s - 0.02, 0) * 2) * 1e9
        self._lower, self._upper = robot.position_limits
        self._runaway = RUNAWAY_SPEED_SHARE * np.array([joint.max_speed for joint in robot.joints])
        self._unclamped = ~robot.in_mode("position")
        self._direction = np.zeros(len(moving))
        self._mark = state.position
        self._progressed_at = np.full(len(moving), now)

    def check(self, state: State, setpoint: Array, now: int) -> None:
        direction = np.sign(state.applied) * (np.abs(state.applied) > self._moving)
        progress = (state.position - self._mark) * direction
        fine = (direction == 0) | (direction != self._direction) | (progress > STALL_PROGRESS)
        # A joint that is still coasting the other way takes its mark along, but earns no time by it.
        self._mark = np.where(fine | (progress < 0), state.position, self._mark)
        self._progressed_at[fine], self._direction = now, direction
        stalled = int(self._progressed_at.argmin())
        if now - self._progressed_at[stalled] > self._patience:
            cause = "it is blocked, runs backwards or its sensor is frozen"
            raise TrackingFault(f"{self._names[stalled]} does not follow its commands: {cause}", stalled)
        error = np.abs(setpoint - state.position)
        if error[worst := int(error.argmax())] > self._largest_error:
            raise TrackingFault(f"{self._names[worst]} is {error[worst]:.2f} rad from its goal", worst)
        if self._unclamped.any():
            self._check_measured_limits(state)

    def _check_measured_limits(self, state: State) -> None:
        """No position goal bounds these joints, so their measurements have to."""
        outside = np.maximum(self._lower - state.position, state.position - self._upper) > RANGE_MARGIN
        for joint in np.flatnonzero(self._unclamped & (outside | (np.abs(state.velocity) > self._runaway))):
            motion = f"{state.position[joint]:.2f} rad, {state.velocity[joint]:.2f} rad/s"
            raise TrackingFault(f"{self._names[joint]} is beyond its limits ({motion})", int(joint))


class Overruns:
    """One stall is survivable. Missing slots again and again means that the rate cannot be held."""

    def __init__(self, now: int) -> None:
        self._window_start = now
        self._ticks = self._overruns = self._missed = 0

    def check(self, schedule: Schedule) -> None:
        self._ticks += 1
        self._overruns += schedule.missed > self._missed
        self._missed = schedule.missed
        if self._overruns >= 5 and self._overruns * 10 * schedule.period > OVERRUN_WINDOW_NS:
            raise Fault(
                f"the loop cannot hold its rate: {self._overruns} of the last {self._ticks} ticks overran"
            )
        if schedule.woke_at - self._window_start > OVERRUN_WINDOW_NS:
            self._window_start, self._ticks, self._overruns = schedule.woke_at, 0, 0
