"""Signs, across ticks, that the robot is no longer doing what the loop believes."""

from collections import deque

import numpy as np

from controller.body import State
from controller.clock import Schedule
from controller.guard import SERVO_LAG_S
from controller.robot import Robot
from firmware_bridge.errors import Fault
from firmware_bridge.motors import Array

SPEED_MARGIN = 2.0
"""Times its no-load speed that a joint can turn, even when it is pushed."""
JUMP_MARGIN = 0.05
STALL_SPEED_SHARE = 0.2
STALL_PROGRESS = 0.01
RUNAWAY_SPEED_SHARE = 1.3
RANGE_MARGIN = 0.15
PROOF_S = 0.5
"""A joint that has been driven this long without a fault is wired the right way round."""
OVERRUN_WINDOW_S = 0.75


class NoState(Fault):
    """Who is to blame is found out after the stop, which must not wait for it."""


class Freshness:
    """Which samples to believe, and how long to go on without one."""

    def __init__(self, robot: Robot, position: Array, now: int) -> None:
        models = [joint.model for joint in robot.joints]
        self._top_speed = SPEED_MARGIN * np.array([model.no_load_speed for model in models])
        self._limit, self._watchdog = robot.stale_limit_s * 1e9, robot.watchdog_s * 1e9
        self._longest_tick = round(2e9 * robot.period_s)
        self._expected = np.zeros((3, len(models)))
        self._leeway = np.array(
            [self._top_speed, self._top_speed, [10 * model.stall_torque for model in models]]
        )
        self._given_up, self.stale_ticks = False, 0
        self.note_fresh(position, now)

    def prepare(self, now: int) -> None:
        self._leeway[0] = self._top_speed * ((now - self._fresh_at) * 1e-9) + JUMP_MARGIN
        if self._given_up:
            # While the robot is being stopped, a false value could come to look like travel.
            self._leeway[0] = -1

    def believable(self, sample: Array) -> bool:
        """NaN fails the comparison too."""
        return int(np.count_nonzero(np.abs(sample - self._expected) <= self._leeway)) == sample.size

    def note_fresh(self, position: Array, now: int) -> None:
        self._expected[0], self._fresh_at, self._noted_at = position, now, now
        self._misses = self._unanswered_for = 0

    def note_miss(self, now: int) -> bool:
        """Return whether the robot has now been blind for too long."""
        self._misses += 1
        self.stale_ticks += 1
        # While the host stalls nothing is asked, so that time says nothing of the motors.
        self._unanswered_for += min(now - self._noted_at, self._longest_tick)
        self._noted_at = now
        too_long = self._unanswered_for >= self._limit or now - self._fresh_at >= self._watchdog
        self._given_up = self._misses >= 3 and too_long
        return self._given_up

    def age(self, now: int) -> int:
        return now - self._fresh_at if self._misses else 0


class TrackingFault(Fault):
    """A joint does not follow. If it `runs_away`, holding it would only drive it further."""

    def __init__(self, message: str, joint: int, runs_away: bool) -> None:
        super().__init__(message)
        self.joint, self.runs_away = joint, runs_away


class Tracking:
    """Notices a joint that is blocked, overloaded, wired backwards or has a frozen sensor."""

    def __init__(self, robot: Robot, state: State, now: int, units: list[str]) -> None:
        period = robot.period_s
        self._names, self._largest_error = robot.joint_names, robot.safety.tracking_error
        self._units = units
        self._lower, self._upper = robot.position_limits
        self._max_speed = np.array([joint.max_speed for joint in robot.joints])
        self._positioned, self._torqued = robot.in_mode("position"), robot.in_mode("torque")
        self._all_positioned = bool(self._positioned.all())
        self._moving = np.where(self._torqued, np.inf, STALL_SPEED_SHARE * self._max_speed)
        self._patience = (robot.safety.stall_s + 2 * max(period - 0.02, 0) - period / 2) * 1e9
        self._direction = np.zeros(len(self._names))
        self._mark = state.position
        self._progressed_at = np.full(len(self._names), now)
        lag = 2 * SERVO_LAG_S * np.array([joint.max_acceleration for joint in robot.joints])
        self._largest_slip = np.minimum(0.3 * self._max_speed + lag, RUNAWAY_SPEED_SHARE * self._max_speed)
        # A wheel may be switched off on less evidence, because nothing falls.
        self._fleeing_speed = self._max_speed * (0.1 if robot.base else 0.5)
        self._ticks_to_prove = np.where(self._torqued, 0, PROOF_S / period)

    def check(self, state: State, setpoint: Array, now: int) -> None:
        if complaint := self._stalled(state, now) or self._astray(state, setpoint) or self._outside(state):
            joint, what = complaint
            velocity = state.velocity[joint]
            pull = (setpoint - state.position if self._positioned[joint] else state.applied - state.velocity)[
                joint
            ]
            # A shove looks the same and must not cost a joint its torque, but bad wiring shows at once.
            fleeing = pull * velocity < 0 and abs(velocity) > self._fleeing_speed[joint]
            raise TrackingFault(
                f"{self._names[joint]} {what}", joint, fleeing and self._ticks_to_prove[joint] > 0
            )

    def _stalled(self, state: State, now: int) -> tuple[int, str] | None:
        direction = np.sign(state.applied) * (np.abs(state.applied) > self._moving)
        progress = (state.position - self._mark) * direction
        fine = (direction == 0) | (direction != self._direction) | (progress > STALL_PROGRESS)
        # A joint that is still coasting the other way takes its mark along, but earns no time by it.
        self._mark = np.where(fine | (progress < 0), state.position, self._mark)
        self._progressed_at[fine], self._direction = now, direction
        self._ticks_to_prove -= np.abs(direction)
        joint = int(self._progressed_at.argmin())
        if now - self._progressed_at[joint] > self._patience:
            return (
                joint,
                "does not follow its commands: it is blocked, runs backwards or its sensor is frozen",
            )
        return None

    def _astray(self, state: State, setpoint: Array) -> tuple[int, str] | None:
        error = np.abs(setpoint - state.position)
        if error[joint := int(error.argmax())] > self._largest_error:
            return joint, f"is {error[joint]:.2f} {self._units[joint]} from its goal"
        slip = np.abs(state.velocity - state.applied) / self._largest_slip * (self._ticks_to_prove > 0)
        if slip[joint := int(slip.argmax())] > 1:
            return joint, "runs against its commands"
        return None

    def _outside(self, state: State) -> tuple[int, str] | None:
        """No goal position bounds a joint in another mode, so its measurements have to."""
        if self._all_positioned:
            return None
        beyond = np.maximum(self._lower - state.position, state.position - self._upper) > RANGE_MARGIN
        beyond |= np.abs(state.velocity) > RUNAWAY_SPEED_SHARE * self._max_speed
        for joint in np.flatnonzero(beyond & ~self._positioned).tolist():
            place, speed, unit = state.position[joint], state.velocity[joint], self._units[joint]
            return joint, f"is beyond its limits ({place:.2f} {unit}, {speed:.2f} {unit}/s)"
        return None


def overrun_window_s(robot: Robot) -> float:
    return max(OVERRUN_WINDOW_S, 30 * robot.period_s)


class Overruns:
    """One stall is survivable. Missing slots again and again means that the rate cannot be held."""

    def __init__(self, robot: Robot) -> None:
        self._window_s = overrun_window_s(robot)
        self._times: deque[int] = deque(maxlen=max(5, round(self._window_s * robot.rate_hz / 10)))
        self._missed = 0

    def check(self, schedule: Schedule) -> None:
        if schedule.missed > self._missed:
            self._missed = schedule.missed
            self._times.append(schedule.woke_at)
            if (
                len(self._times) == self._times.maxlen
                and self._times[-1] - self._times[0] < self._window_s * 1e9
            ):
                raise Fault(
                    f"the loop cannot hold its rate: {len(self._times)} overruns in {self._window_s:g} s"
                )
