"""The rules that a board keeps, in the protocol's own integers. The C firmware keeps the same ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from firmware_bridge.native import codec
from firmware_bridge.native.codec import OFF, POSITION, SILENT, TORQUE, VELOCITY, Kind, Limits, Message, Phase

MICROS = 1_000_000


@dataclass
class Joint:
    allowed: Limits
    position: int = 0
    velocity: int = 0
    torque: int = 0
    present_faults: int = 0
    centivolts: int = 0
    celsius: int = 0
    mode: int = OFF
    target: int = 0
    latched_faults: int = 0
    travel: int = 0
    """How far the position goal may move now, in millionths of a count."""

    def __post_init__(self) -> None:
        self.setup = self.allowed._replace(modes=OFF)

    @property
    def faults(self) -> int:
        return self.present_faults | self.latched_faults

    def set_up(self, asked: Limits) -> None:
        """Take the narrower of each limit. A request that makes no sense leaves the joint unused."""
        allowed = self.allowed
        lower, upper = max(asked.lower, allowed.lower), min(asked.upper, allowed.upper)
        speed, torque = min(asked.max_speed, allowed.max_speed), min(asked.max_torque, allowed.max_torque)
        needed = TORQUE | POSITION if asked.modes == TORQUE else asked.modes
        possible = asked.modes in codec.MODES.values() and allowed.modes & needed == needed
        if possible and lower < upper and speed > 0 and torque > 0:
            self.setup = Limits(asked.modes, lower, upper, speed, torque)
        else:
            self.setup = self.setup._replace(modes=OFF)

    def hold_if_torqued(self) -> None:
        if self.mode == TORQUE:
            self.mode, self.target = POSITION, self.position

    def steer(self, goal: int) -> None:
        """A goal that starts outside the range may stay there or come back, and go no further out."""
        goal = _clamp(goal, min(self.setup.lower, self.target), max(self.setup.upper, self.target))
        reach = self.travel // MICROS
        step = _clamp(goal - self.target, -reach, reach)
        self.target += step
        self.travel -= abs(step) * MICROS


class Board:
    """Fill in each joint's measurements, call `advance`, pass on any messages, and apply each `goal`."""

    def __init__(self, limits: Sequence[Limits], stop_ms: int = 0, now_us: int = 0) -> None:
        self.joints = [Joint(allowed) for allowed in limits]
        self.stop_ms, self.now_us = stop_ms, now_us
        self.phase = Phase.IDLE
        self.watchdog_ms = 0
        self._commanded_joints = self._last_command = self._fed_at = self._stopped_at = 0

    def advance(self, now_us: int) -> None:
        elapsed, self.now_us = now_us - self.now_us, now_us
        for joint in self.joints:
            joint.travel = min(joint.travel + joint.setup.max_speed * elapsed, self._full_travel(joint))
            if joint.mode and joint.present_faults & ~SILENT:
                joint.latched_faults, joint.mode = joint.present_faults & ~SILENT, OFF
            elif joint.present_faults:
                joint.hold_if_torqued()
                joint.target *= joint.mode != VELOCITY
        if self.phase == Phase.RUNNING and now_us - self._fed_at >= self.watchdog_ms * 1000:
            self._stop(Phase.TRIPPED)

    def goal(self, joint: Joint) -> int:
        target, setup = joint.target, joint.setup
        if joint.mode in (OFF, POSITION):
            return target if joint.mode else 0
        fast = joint.mode == TORQUE and abs(joint.velocity) > setup.max_speed and joint.velocity * target > 0
        if fast or (joint.position > setup.upper if target > 0 else joint.position < setup.lower):
            return 0
        if self.phase == Phase.RUNNING:
            return target
        left = self.stop_ms * 1000 - (self.now_us - self._stopped_at)
        speed = abs(target) * left // (self.stop_ms * 1000) if left > 0 else 0
        return speed if target > 0 else -speed

    def answer(self, message: Message) -> bytes:
        """Obey a message, and return the frame that answers it, if any does."""
        kind, sequence, count, body = message
        if kind == Kind.HELLO:
            return codec.frame(kind | codec.REPLY, sequence, len(self.joints), self._description())
        if not 1 <= count <= len(self.joints) or len(body) not in _body_sizes(kind, count):
            return b""
        joints = self.joints[:count]
        if kind == Kind.COMMAND:
            self._command(sequence, _goals(body))
            return b""
        if kind == Kind.SETUP:
            self._set_up(count, body)
            stored = [codec.LIMITS.pack(*joint.setup) for joint in joints]
            reply = codec.WATCHDOG.pack(self.watchdog_ms) + b"".join(stored)
        elif kind == Kind.POLL:
            reply = self._status() + b"".join(
                codec.SAMPLE.pack(j.faults, j.position, j.velocity / codec.ONE, j.torque / codec.ONE)
                for j in joints
            )
        else:
            self._change_phase(kind, count, _goals(body))
            drives = [codec.DRIVE.pack(j.faults, j.mode, self.goal(j), j.position) for j in joints]
            reply = self._status() + b"".join(drives)
        return codec.frame(kind | codec.REPLY, sequence, count, reply)

    def _description(self) -> bytes:
        return bytes([codec.VERSION]) + b"".join(
            codec.LIMITS.pack(*j.allowed) + codec.CONDITION.pack(j.faults, j.centivolts, j.celsius)
            for j in self.joints
        )

    def _status(self) -> bytes:
        return codec.STATUS.pack(self.now_us & 0xFFFFFFFF, self._last_command, self.phase)

    def _set_up(self, count: int, body: bytes) -> None:
        if self.phase == Phase.RUNNING:
            return
        self._commanded_joints, (self.watchdog_ms,) = count, codec.WATCHDOG.unpack_from(body)
        asked = [Limits(*values) for values in codec.LIMITS.iter_unpack(body[codec.WATCHDOG.size :])]
        for index, joint in enumerate(self.joints):
            joint.set_up(asked[index] if index < count else Limits(OFF))

    def _change_phase(self, kind: int, count: int, goals: list[int]) -> None:
        if kind == Kind.ARM:
            self._arm()
        elif kind == Kind.HOLD and self.phase == Phase.RUNNING:
            self._stop(Phase.HOLDING)
            for joint, goal in zip(self.joints, goals, strict=False):
                if joint.setup.modes and joint.mode == POSITION and not joint.faults:
                    joint.steer(goal)
        elif kind == Kind.RELEASE and goals:
            if self.phase != Phase.RUNNING and 0 <= goals[0] < count:
                self.joints[goals[0]].mode = OFF
        elif kind == Kind.RELEASE:
            self.phase, self.watchdog_ms = Phase.IDLE, 0
            for joint in self.joints:
                joint.mode, joint.latched_faults = OFF, 0

    def _arm(self) -> None:
        unfit = any(joint.setup.modes and joint.faults for joint in self.joints)
        if self.phase == Phase.RUNNING or not self.watchdog_ms or unfit:
            return
        self.phase, self._fed_at, self._last_command = Phase.RUNNING, self.now_us, 0
        for joint in self.joints:
            if joint.setup.modes == VELOCITY:
                joint.mode = VELOCITY
            elif joint.setup.modes and joint.mode != POSITION:
                joint.mode, joint.target = POSITION, joint.position
            joint.target *= joint.mode != VELOCITY
            joint.travel = self._full_travel(joint)

    def _command(self, sequence: int, goals: list[int]) -> None:
        if (
            self.phase != Phase.RUNNING
            or len(goals) != self._commanded_joints
            or sequence == self._last_command
        ):
            return
        self._last_command, self._fed_at = sequence, self.now_us
        for joint, goal in zip(self.joints, goals, strict=False):
            setup = joint.setup
            if not (setup.modes and joint.mode) or joint.faults:
                continue
            if setup.modes == POSITION:
                joint.steer(goal)
            else:
                most = setup.max_speed if setup.modes == VELOCITY else setup.max_torque
                joint.mode, joint.target = setup.modes, _clamp(goal, -most, most)

    def _stop(self, phase: Phase) -> None:
        """Forgetting the watchdog time means that only a new set-up lets the board be armed again."""
        self.phase, self._stopped_at, self.watchdog_ms = phase, self.now_us, 0
        for joint in self.joints:
            joint.hold_if_torqued()

    def _full_travel(self, joint: Joint) -> int:
        return joint.setup.max_speed * self.watchdog_ms * 1000


def _body_sizes(kind: int, count: int) -> tuple[int, ...]:
    if kind in (Kind.POLL, Kind.ARM, Kind.REPORT):
        return (0,)
    sizes: dict[int, tuple[int, ...]] = {
        Kind.SETUP: (codec.WATCHDOG.size + count * codec.LIMITS.size,),
        Kind.COMMAND: (count * codec.GOAL.size,),
        Kind.RELEASE: (0, codec.GOAL.size),
        Kind.HOLD: (0, count * codec.GOAL.size),
    }
    return sizes.get(kind, ())


def _goals(body: bytes) -> list[int]:
    return [goal for (goal,) in codec.GOAL.iter_unpack(body)]


def _clamp(value: int, least: int, most: int) -> int:
    return min(max(value, least), most)
