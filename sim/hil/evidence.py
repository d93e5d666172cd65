"""What a trace must show for a row to pass."""

import math

import numpy as np

from controller.robot import Robot
from controller.rows import Rows
from firmware_bridge.motors import Array
from sim.plant import LONGEST_SUBSTEP_S
from sim.trace import Trace

LARGEST_DRIFT = 0.02
LARGEST_ROLL = 0.01
SERVO_DELAY_S = 0.1


class Violation(Exception):
    """The required outcome did not come about."""


class NotApplicable(Exception):
    """This robot cannot have this fault."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Violation(complaint)


class Evidence:
    """The sweep moves the first joint, so that is where a stop shows."""

    def __init__(self, robot: Robot, trace: Trace) -> None:
        self._robot, self.trace = robot, trace
        self._positioned = robot.in_mode("position")
        self._steps = np.array([joint.model.command_step(joint.mode) for joint in robot.joints])

    def stop_delay(self, fault_at: float) -> float:
        """Return the seconds from a fault until braking began, or the motor stopped by itself."""
        trace, joint, period = self.trace, self._robot.joints[0], self._robot.period_s
        velocity = trace.velocity[trace.sample(fault_at), 0]
        require(
            abs(velocity) > 0.7 * joint.max_speed, f"{joint.name} was not at full speed: {velocity:.2f} rad/s"
        )
        first = int(np.searchsorted(trace.changed_at, fault_at)) - 1
        goals = trace.goals[first:, 0] * np.sign(velocity)
        own = (np.diff(goals) != 0) & ~trace.by_host[first + 1 :] | ~trace.powered[first + 1 :, 0]
        ended = int(own.argmax()) + 1 if own.any() else len(goals)
        ramp_ticks = math.ceil(joint.max_speed / joint.max_acceleration / period - 1e-9)
        # A ramp's start hides in the goals' rounding. Its end does not, and its length is known.
        if joint.mode == "position":
            began = trace.changed_at[first + int(goals[:ended].argmax())] - (ramp_ticks - 2) * period
        elif (at_rest := goals[:ended] <= 0).any():
            began = trace.changed_at[first + int(at_rest.argmax())] - (ramp_ticks - 1) * period
        else:
            require(own.any(), f"{joint.name} was never told to stop")
            began = trace.changed_at[first + ended]
            # A board that ramps to its target shows that only at the next physics step after the frame.
            heard = trace.heard_at[trace.heard_at <= began][-1]
            if began - heard <= LONGEST_SUBSTEP_S and trace.powered[first + ended, 0]:
                began = heard
        return max(float(began) - fault_at, 0)

    def stopped(self, fault_at: float, within: float, held_s: float, beyond_reach: bool = False) -> str:
        """Require a STOP in time and a hold over the trace's last `held_s` seconds. Say what was seen."""
        trace, delay = self.trace, self.stop_delay(fault_at)
        require(
            delay <= within + 1e-6,
            f"the stop began after {delay * 1000:.0f} ms, not within {within * 1000:.0f}",
        )
        seen = f"stop after {delay * 1000:.0f} ms (limit {within * 1000:.0f})"
        if lost := [
            name for name, on in zip(self._robot.joint_names, trace.powered[-1], strict=True) if not on
        ]:
            require(beyond_reach, f"{', '.join(lost)} lost torque")
            return f"{seen}; torque lost beyond the host's reach on {', '.join(lost)}"
        if base := self._robot.base:
            joint = self._robot.joints[0]
            speed, braking = base.wheel_radius * joint.max_speed, base.wheel_radius * joint.max_acceleration
            allowed = 1.1 * (speed * max(within, SERVO_DELAY_S) + speed**2 / (2 * braking))
            distance = np.linalg.norm(trace.pose[-1, :2] - trace.pose[trace.sample(fault_at), :2])
            require(distance <= allowed, f"the base ran on for {distance:.3f} m, over {allowed:.3f}")
            seen += f", in {distance:.3f} m"
        self.holding(held_s)
        return seen

    def holding(self, held_s: float) -> None:
        trace = self.trace
        since = trace.sample(trace.sampled_at[-1] - held_s)
        require(trace.powered[-1].all(), "a joint has no torque")
        if self._robot.base:
            rolled = np.ptp(trace.pose[since:, :2], axis=0).max()
            require(rolled <= LARGEST_ROLL, f"the base rolled {rolled:.3f} m after its stop")
        else:
            drift = np.ptp(trace.position[since:], axis=0).max()
            require(drift <= LARGEST_DRIFT, f"a joint drifted {drift:.3f} rad after its stop")

    def kept_going(self, until: float) -> None:
        """Require that the sweep was still being commanded at `until`."""
        trace = self.trace
        recent = trace.velocity[trace.sample(until - 0.5) : trace.sample(until), 0]
        heard = trace.heard_at[trace.heard_at > until - 3 * self._robot.period_s]
        require(
            len(heard) and np.abs(recent).max() > self._robot.joints[0].max_speed / 2, "the robot stopped"
        )

    def within_limits(self, first_tick_at: float, lossy: bool = False) -> None:
        """Require every goal that the host sent to keep to the position, speed and acceleration limits.

        Unless the line was `lossy`, a slot without a new goal means that the old one was sent again.
        """
        robot, trace, period = self._robot, self.trace, self._robot.period_s
        # Once a motor has acted alone, its goal is no longer the host's doing.
        running = trace.changed_at >= first_tick_at
        sent = running & (np.cumsum(running & ~(trace.by_host & trace.powered.all(1))) == 0)
        slots = ((trace.changed_at[sent] - first_tick_at) / period + 1e-3).astype(int)
        last_in_slot = np.diff(slots, append=-1) != 0
        slots, goals = slots[last_in_slot], trace.goals[sent][last_in_slot]
        if len(slots) < 3:
            return
        if not lossy:
            every_slot = np.arange(slots[0], slots[-1] + (3 if sent[-1] else 1))
            slots, goals = every_slot, goals[np.searchsorted(slots, every_slot, "right") - 1]
        require(np.isfinite(goals).all(), "a goal was not finite")
        lower, upper = robot.position_limits
        inside = (goals >= lower - self._steps) & (goals <= upper + self._steps)
        self._all(inside | ~self._positioned, "position")
        gaps = np.diff(slots)[:, None]
        top = np.array([joint.max_speed for joint in robot.joints])
        speeds = np.where(self._positioned, np.diff(goals, axis=0) / (gaps * period), goals[1:])
        rounding = np.where(self._positioned, self._steps / period, self._steps / 2) * 1.001 + 1e-4
        self._all(np.abs(speeds) <= top + rounding, "speed")
        change = np.array([joint.max_acceleration for joint in robot.joints]) * period
        # Across a gap the speeds in between are unknown.
        smooth = np.abs(np.diff(speeds, axis=0)) <= change + 2 * rounding
        self._all(smooth | (gaps[1:] > 1) | (gaps[:-1] > 1), "acceleration")

    def samples_were_true(self, rows: Rows) -> None:
        """Require each sample that the loop called fresh to be that joint's own, and of that tick."""
        robot, trace = self._robot, self.trace
        fresh = rows[rows["age_us"] == 0]
        true = trace.position[np.searchsorted(trace.sampled_at, fresh["time_ns"] / 1e9, "right") - 1]
        error = fresh["position"] - true
        if robot.base:
            error -= error[0]
        # Half a tick's travel tells this tick's sample from the last one's.
        travel = np.array([joint.max_speed for joint in robot.joints]) * max(robot.period_s * 0.7, 0.007)
        noise = 4 * np.array([joint.model.position_step for joint in robot.joints])
        wrong = np.abs(error) > np.maximum(travel, noise)
        require(not wrong.any(), f"{int(wrong.any(1).sum())} false or late samples were taken as fresh")

    def tick_times(self, first_tick_at: float, until: float) -> tuple[Array, float]:
        """Return when each served slot's first frame was heard, and the share of slots served."""
        heard = self.trace.heard_at[(self.trace.heard_at >= first_tick_at) & (self.trace.heard_at < until)]
        slots, firsts = np.unique(
            ((heard - first_tick_at) / self._robot.period_s + 1e-3).astype(int), return_index=True
        )
        return heard[firsts], len(slots) / int((until - first_tick_at) / self._robot.period_s + 0.999)

    def untouched(self, since: float = 0) -> None:
        """Require that no torque came on and no goal changed."""
        trace = self.trace
        moved = trace.by_host & (trace.changed_at >= since)
        require(not moved.any(), "a motor was written to before the refusal")

    def _all(self, fine: np.typing.NDArray[np.bool_], limit: str) -> None:
        for joint in np.flatnonzero(~fine.all(0)):
            raise Violation(f"a goal for {self._robot.joint_names[joint]} broke its {limit} limit")
