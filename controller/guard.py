"""The limits that stand between any policy and the motors, in training as on the robot."""

import math

import numpy as np

from controller.body import Body, State
from controller.robot import Robot
from firmware_bridge.errors import Fault
from firmware_bridge.motors import Array

SERVO_LAG_S = 0.08
"""Allowance between sending a command and measuring its effect."""


class Guard:
    """Turns requested joint speeds (torques, in torque mode) into commands that are safe to send.

    `prepare` works out what the next tick may do, so that `limit`, which the motors wait for, is little
    more than a clamp. All arrays may have leading batch axes.
    """

    def __init__(self, robot: Robot, body: Body, state: State, speed: float = 1.0) -> None:
        joints, period = robot.joints, robot.period_s
        self._names, self._body, self._period = robot.joint_names, body, period
        self._lower, self._upper = robot.position_limits
        self._positioned = robot.in_mode("position")
        self._torqued = robot.in_mode("torque")
        self._any_torqued = bool(self._torqued.any())
        self.max_speed = speed * np.array([joint.max_speed for joint in joints])
        self._max_torque = np.array([joint.torque_limit for joint in joints])
        self._acceleration = np.array([joint.max_acceleration for joint in joints])
        self._max_change = self._acceleration * period
        self._reaction = self._acceleration * np.where(self._positioned, period, period + SERVO_LAG_S)
        self._command_per_unit = np.where(self._positioned, period, 1.0)
        self.stopping_s = float((self.max_speed / self._acceleration).max())
        # Closing a gap no faster than this leaves room to brake, with the servo's lag on top.
        self._approach_s = self.stopping_s + 2 * SERVO_LAG_S + period
        self.applied: Array = np.zeros_like(state.position)
        self.setpoint: Array = state.position.copy()
        """The last goal of each joint in position mode, and the measured position of the others."""
        self.commit(self.applied, state)

    def limit(self, request: Array) -> Array:
        """Return the nearest safe thing to `request`. Changes nothing: see `commit`."""
        if not math.isfinite(np.vdot(request, request)) and not np.isfinite(request).all():
            joint = self._names[np.argwhere(~np.isfinite(request))[0][-1]]
            raise Fault(f"the policy's command for {joint} is not a finite number")
        self.prepare()
        applied: Array = np.minimum(np.maximum(request, self._least), self._most)
        if self._approach is not None:
            excess = (self._approach * applied[..., None]).sum(-2).max(-1, keepdims=True, initial=1.0)
            applied = np.minimum(np.maximum(applied / excess, self._least), self._most)
        return applied

    def command(self, applied: Array) -> Array:
        """Return what to send each servo: a position, a speed or a torque, by its mode."""
        return self._origin + applied * self._command_per_unit

    def commit(self, applied: Array, state: State) -> None:
        """Note that `applied` was sent while the robot was in `state`."""
        self.applied = applied
        self.setpoint = np.where(self._positioned, self.setpoint + applied * self._period, state.position)
        self._anchor_at(state)

    def resume(self, command: Array, applied: Array, state: State) -> None:
        """Go on from a command that was sent by another guard, or that the servos are holding."""
        self.setpoint = command - applied * self._period
        self.commit(applied, state)

    def restart(self, slot: int, state: State) -> None:
        """Put one robot of a batch at rest in `state`, and leave the others as they are."""
        self.applied, self.setpoint = self.applied.copy(), self.setpoint.copy()
        self.applied[slot], self.setpoint[slot] = 0, state.position
        self._anchor_at(self._anchor.with_row(slot, state))

    def _anchor_at(self, state: State) -> None:
        self._anchor, self._origin, self._prepared = state, self.setpoint * self._positioned, False

    def prepare(self) -> None:
        """Call this when there is time to spare. Otherwise it is done when it is needed."""
        if self._prepared:
            return
        state = self._anchor
        fastest = self._stoppable_speed(self._upper - self.setpoint)
        slowest = -self._stoppable_speed(self.setpoint - self._lower)
        floor, ceiling = self.applied - self._max_change, self.applied + self._max_change
        self._least = np.minimum(np.maximum(slowest, floor), ceiling)
        self._most = np.minimum(np.maximum(fastest, floor), ceiling)
        approach = self._approach_rates(state)
        if self._any_torqued:
            self._bound_torques(state, slowest, fastest, approach)
            approach = approach * ~self._torqued[:, None]
        reach = np.maximum(approach * self._least[..., None], approach * self._most[..., None])
        self._approach = approach if reach.sum(-2).max() > 1 else None
        self._prepared = True

    def braking(self) -> Array:
        """Return the next step toward rest. All joints slow in proportion, so a base keeps its course."""
        self.prepare()
        speeds = self.applied * ~self._torqued
        ticks_needed = (np.abs(speeds) / self._max_change).max(-1, keepdims=True, initial=1.0)
        slower = np.where(self._torqued, self.applied, speeds * (1 - 1 / ticks_needed))
        step: Array = np.minimum(np.maximum(slower, self._least), self._most)
        return step

    def _stoppable_speed(self, room: Array) -> Array:
        """Solve speed * reaction time + speed^2 / (2 * acceleration) = room."""
        speed = np.sqrt(self._reaction**2 + 2 * self._acceleration * np.maximum(room, 0)) - self._reaction
        capped: Array = np.minimum(speed, self.max_speed)
        return capped

    def _approach_rates(self, state: State) -> Array:
        """Return (..., joints, boundaries): the share of the allowed closing speed that 1 rad/s uses."""
        gaps, closing = self._body.closing(state)
        return closing * (self._approach_s / np.maximum(gaps[..., None, :], 1e-4))

    def _bound_torques(self, state: State, slowest: Array, fastest: Array, approach: Array) -> None:
        """A torque fades as the measured speed nears its limit, and opposes it beyond."""
        excess = (approach * state.velocity[..., None]).sum(-2).max(-1, keepdims=True, initial=1.0)
        allowed = state.velocity / excess
        fastest = np.where((excess > 1) & (allowed > 0), np.minimum(fastest, allowed), fastest)
        slowest = np.where((excess > 1) & (allowed < 0), np.maximum(slowest, allowed), slowest)
        least, most = (np.clip((s - state.velocity) / self.max_speed, -1, 1) for s in (slowest, fastest))
        self._least = np.where(self._torqued, least * self._max_torque, self._least)
        self._most = np.where(self._torqued, most * self._max_torque, self._most)
