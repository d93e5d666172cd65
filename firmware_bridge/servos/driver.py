"""The host's side of a servo bus during a run: the exchange of each tick, health polling and the hold."""

import struct
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from firmware_bridge.driver import TRIES
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.link import Link
from firmware_bridge.motors import Array, Motor
from firmware_bridge.servos.goals import GoalWriter
from firmware_bridge.servos.health import Poll, Rotation
from firmware_bridge.servos.keeper import ServoKeeper
from firmware_bridge.servos.packets import RECORD_OVERHEAD, Packet
from firmware_bridge.servos.registers import Register
from firmware_bridge.servos.survey import goal_counts
from firmware_bridge.servos.turns import Turns

LATE_REPLY_TAGS = 4
LOST_GOALS = 3
"""One goal frame may be lost to noise, and the next makes up for it. This many in a row are a fault."""
RESTING_SLACK = 6
"""Ticks by which a joint that rests on its stop may lie beyond the limit stored in its servo."""


class ServoDriver(ServoKeeper):
    state_address: ClassVar[int]
    state_format: ClassVar[str]
    """The struct codes of the three registers that lie side by side there."""

    def __init__(self, link: Link, motors: Sequence[Motor]) -> None:
        super().__init__(link, motors)
        modes = sorted({motor.mode for motor in motors})
        self._writers = [GoalWriter(self.codec, self.table.GOALS[mode], mode, motors) for mode in modes]
        # Replies carry no sequence number. Reading a byte more after each miss gives a late one away.
        size = struct.calcsize(f"<{self.state_format}")
        self._sizes = range(size, size + LATE_REPLY_TAGS)
        self._layouts = {
            len(motors) * (size + extra + RECORD_OVERHEAD): struct.Struct(
                "<" + f"2x{self.state_format}{extra + 2}x" * len(motors)
            )
            for extra in range(LATE_REPLY_TAGS)
        }
        self._records = self.codec.records
        self._tag = 0
        self._last_frame = b""
        self._health = Rotation(self._bus, self._polls(), self._name)
        self._adapt([1] * len(motors))

    def enable(self, watchdog_s: float) -> None:
        wrong_mode = {
            motor.id: wanted
            for motor in self.motors
            if self.stored(motor, self.table.OPERATING_MODE)
            != (wanted := self.table.OPERATING_MODES[motor.mode])
        }
        self._require(self.table.TORQUE_ENABLE, dict.fromkeys(wrong_mode, 0), "torque off")
        self._require(self.table.OPERATING_MODE, wrong_mode, "its operating mode")
        for mode in sorted(self.table.GOALS.keys() - {"position"}):
            self._require(self.table.GOALS[mode], dict.fromkeys(self._in_mode(mode), 0), "a zero goal")
        # A joint that holds already keeps its goal: its measured position has sagged below that.
        positioned = self._in_mode("position")
        torque = self._read_surely(positioned, self.table.TORQUE_ENABLE)
        loose = [servo_id for servo_id in positioned if torque.get(servo_id) != 1]
        if failed := self._goal_is_position(loose):
            raise Refusal(
                f"{self._name(failed)} gave no position to hold, so torque stays off: check the cable, and "
                "that the joint is inside the limits stored in its servo"
            )
        self._configure()
        self._require(self.table.TORQUE_ENABLE, dict.fromkeys(self._ids, 1), "torque on")

    def goals(self) -> Array:
        counts = self._read_surely(self._ids, self.table.GOAL_POSITION)
        if missing := [servo_id for servo_id in self._ids if servo_id not in counts]:
            raise Fault(f"{self._name(missing)} did not report its goal")
        ticks = np.array([counts[servo_id] for servo_id in self._ids])
        held: Array = ticks * self._si_per_count[2::3] + self._si_at_zero[2::3]
        return held

    def request(self) -> None:
        self._bus.ask(self._requests[self._tag])
        # Turns are counted here, while the wire is busy and nobody waits for us.
        if self._turns and self._last_reply:
            self._turns.note(self._counts(self._last_reply))

    def receive(self, deadline: int) -> bytes | None:
        self._last_reply = reply = self._bus.wait(deadline, self._state_records)
        self.received_at = self._bus.received_at
        if reply is None:
            self._tag = (self._tag + 1) % LATE_REPLY_TAGS
        return reply

    def decode(self, reply: bytes) -> Array:
        errors = reply[:: len(reply) // len(self._ids)]
        if any(errors):
            servo_id, error = next(pair for pair in zip(self._ids, errors, strict=True) if pair[1])
            raise Fault(f"{self._by_id[servo_id]} reports {self._describe(error)}")
        counts = self._turns.unwrap(self._counts(reply)) if self._turns else self._counts(reply)
        values: Array = np.array(counts, dtype=float) * self._si_per_count + self._si_at_zero
        return values.reshape(-1, 3).T[::-1]

    def encode(self, command: Array, harmless: bool = False) -> bytes:
        try:
            counts = list(map(round, (command * self._counts_per_si + self._counts_at_zero).tolist()))
            return b"".join([writer.frame(counts, harmless) for writer in self._writers])
        except (ValueError, OverflowError, struct.error):
            raise Fault(f"the command {command.tolist()} does not fit the servos' registers") from None

    def send(self, frame: bytes) -> None:
        self.link.write(frame)
        self._last_frame = frame

    def check_health(self, deadline: int) -> None:
        self._health.check_next(deadline)

    def hold(self, position: Array) -> list[str]:
        at_rest = self.encode(np.where([motor.mode == "position" for motor in self.motors], position, 0))
        # Reading back is slow if a servo is silent, and the others must not wait for that.
        self.link.write(at_rest)
        failed = self._stop(at_rest)
        torque = self._bus.read_each([i for i in self._ids if i not in failed], self.table.TORQUE_ENABLE)
        unconfirmed = [f"{self._by_id[servo_id]} did not confirm the stop" for servo_id in sorted(failed)]
        return unconfirmed + [f"{self._by_id[i]} has no torque" for i, on in torque.items() if not on]

    def _stop(self, at_rest: bytes) -> set[int]:
        """Repeat the goals in these frames until they read back. Return the ids for which they never did."""
        return {
            servo_id
            for writer in self._writers
            for servo_id in self._bus.write_confirmed(writer.register, writer.goals_in(at_rest))
        }

    @abstractmethod
    def _counts(self, reply: bytes) -> Sequence[float]:
        """Return effort, velocity and position of the first servo, then of the second, and so on."""

    @abstractmethod
    def _describe(self, error: int) -> str:
        """Put a status packet's error byte into words."""

    @abstractmethod
    def _configure(self) -> None:
        """Set the limits and ramps in RAM. Every goal is harmless by now."""

    @abstractmethod
    def _restart_poll(self) -> Poll:
        """Return the poll of a register that `enable` sets and a restart resets."""

    def _polls(self) -> list[Poll]:
        def of_goals(writer: GoalWriter) -> Poll:
            return Poll(
                writer.register,
                lambda: writer.goals_in(self._last_frame),
                lambda _: "answers but takes no goals",
                LOST_GOALS,
            )

        torque = Poll(self.table.TORQUE_ENABLE, lambda: dict.fromkeys(self._ids, 1), lambda _: "lost torque")
        return [self._restart_poll(), torque, *map(of_goals, self._writers)]

    def _adapt(self, counts_per_velocity_step: Sequence[int]) -> None:
        """Work out what depends on the servos' own settings, and start counting turns afresh."""
        motors, instruction = self.motors, self._bus.sync_read_instruction
        self._requests = [
            self.codec.sync_read(self._ids, self.state_address, size, instruction) for size in self._sizes
        ]
        steps = np.array(
            [[m.model.torque_step, m.model.velocity_step, m.model.position_step] for m in motors]
        )
        steps[:, 1] /= counts_per_velocity_step
        self._si_per_count = (steps * [[motor.sign] for motor in motors]).ravel()
        self._si_at_zero = np.array([[0, 0, -motor.sign * motor.zero] for motor in motors]).ravel()
        self._counts_at_zero = np.array([goal_counts(motor, 0.0) for motor in motors])
        self._counts_per_si = np.array([goal_counts(motor, 1.0) for motor in motors]) - self._counts_at_zero
        self._counts_per_si *= np.where([m.mode == "velocity" for m in motors], counts_per_velocity_step, 1)
        turning = [3 * column + 2 for column, motor in enumerate(motors) if motor.mode == "velocity"]
        self._turns = Turns(turning, self.position_span) if turning else None
        self._last_reply = None

    def _state_records(self, packets: list[Packet]) -> bytes | None:
        return self._records(packets, self._ids, self._sizes[self._tag])

    def _in_mode(self, mode: str) -> list[int]:
        return [motor.id for motor in self.motors if motor.mode == mode]

    def _read_surely(self, ids: Sequence[int], register: Register) -> dict[int, int]:
        values: dict[int, int] = {}
        for _ in range(TRIES):
            values |= self._bus.read_each([servo_id for servo_id in ids if servo_id not in values], register)
        return values

    def _goal_is_position(self, ids: Sequence[int]) -> list[int]:
        """Return the ids for which it failed. A goal may switch torque on, so it is all or none."""
        goals = {}
        for servo_id, ticks in self._read_surely(ids, self.table.PRESENT_POSITION).items():
            low, high = self.position_range(self._by_id[servo_id])
            if low - RESTING_SLACK <= ticks <= high + RESTING_SLACK:
                goals[servo_id] = min(max(ticks, low), high)
        failed = [servo_id for servo_id in ids if servo_id not in goals]
        return failed or self._bus.write_confirmed(self.table.GOAL_POSITION, goals)
