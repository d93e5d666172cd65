"""An emulated board: the protocol's rules, wired to shafts."""

import math
from collections.abc import Sequence

from firmware_bridge.device import Device, Reply, Shaft
from firmware_bridge.motors import Motor
from firmware_bridge.native import codec
from firmware_bridge.native.board import MICROS, Board
from firmware_bridge.native.codec import Kind, Limits, Message

TURNAROUND_S = 20e-6
CENTIVOLTS, CELSIUS = 2400, 35
_MODES = {code: mode for mode, code in codec.MODES.items()}


class NativeDevice(Device):
    """One board, whose own limits are wide open. With every motor `silent`, the board is silent too."""

    def __init__(self, motors: Sequence[Motor], shafts: Sequence[Shaft], baud: int) -> None:
        super().__init__(motors, shafts, baud)
        self.board = Board([Limits()] * max(motor.id for motor in motors))
        self._booted_at: float | None = None
        self._lost_turns = [0.0] * len(motors)
        self._hot: set[int] = set()
        self._tail = b""

    def receive(self, data: bytes, now: float) -> list[Reply]:
        if len(self.silent) >= len(self.motors):
            return []
        messages, self._tail = codec.split(self._tail + data)
        self._sense(now)
        frames = [self.board.answer(self._as_heard(message)) for message in messages]
        self._drive()
        return [Reply(frame, TURNAROUND_S) for frame in frames if frame]

    def advance(self, now: float) -> None:
        self._sense(now)
        self._drive()

    def raise_alarm(self, index: int) -> None:
        self._hot.add(index)

    def brown_out(self, index: int) -> None:
        """The motors share their board, so all of them lose torque, and wheels their count of turns."""
        self.board = Board([joint.allowed for joint in self.board.joints], self.board.stop_ms)
        self._booted_at, self._tail = None, b""
        self._hot.clear()
        self._lost_turns = [
            shaft.position // math.tau * math.tau if math.isinf(motor.upper) else 0.0
            for motor, shaft in zip(self.motors, self.shafts, strict=True)
        ]
        self._drive()

    def _as_heard(self, message: Message) -> Message:
        if self.ignores_goals and message.body and message.kind in (Kind.COMMAND, Kind.HOLD):
            return message._replace(kind=Kind.NOTHING)
        if self.ignores_watchdog and message.kind == Kind.SETUP:
            return message._replace(body=bytes(codec.WATCHDOG.size) + message.body[codec.WATCHDOG.size :])
        return message

    def _sense(self, now: float) -> None:
        for joint in self.board.joints:
            joint.present_faults = codec.SILENT
        for index, (motor, shaft) in enumerate(zip(self.motors, self.shafts, strict=True)):
            joint = self.board.joints[motor.id - 1]
            if index not in self.silent:
                counts = round((shaft.position - self._lost_turns[index]) * codec.ONE)
                joint.position = (counts - codec.LEAST) % (1 << 32) + codec.LEAST
                joint.velocity, joint.torque = codec.saturated(shaft.velocity), codec.saturated(shaft.torque)
                joint.present_faults = codec.TOO_HOT * (index in self._hot)
                joint.centivolts, joint.celsius = CENTIVOLTS, CELSIUS
        if self._booted_at is None:
            self._booted_at = now
        # A frame is stamped with the end of its wire time, which may lie ahead of the next physics step.
        self.board.advance(max(round((now - self._booted_at) * MICROS), self.board.now_us))

    def _drive(self) -> None:
        for motor, shaft, lost in zip(self.motors, self.shafts, self._lost_turns, strict=True):
            joint = self.board.joints[motor.id - 1]
            shaft.mode = _MODES.get(joint.mode)
            shaft.goal = self.board.goal(joint) / codec.ONE + lost * (joint.mode == codec.POSITION)
