"""The host's side: set-up, the exchange of each tick, health polling and the hold."""

import math
import struct
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np

from firmware_bridge.driver import Driver
from firmware_bridge.dynamixel import codec, table
from firmware_bridge.dynamixel.bus import TRIES, RegisterBus
from firmware_bridge.dynamixel.codec import Instruction, Packet
from firmware_bridge.dynamixel.device import DynamixelDevice
from firmware_bridge.dynamixel.models import MODELS
from firmware_bridge.dynamixel.survey import check_servo, goal_counts
from firmware_bridge.dynamixel.table import Register
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.link import Link
from firmware_bridge.motors import Array, Mode, Motor

STATE_SIZE = 10
"""Present Current, Velocity and Position lie side by side."""
LATE_REPLY_TAGS = 4


class DynamixelDriver(Driver):
    device = DynamixelDevice
    models = MODELS
    bauds = table.BAUDS
    ids = range(253)

    def __init__(self, link: Link, motors: Sequence[Motor]) -> None:
        super().__init__(link, motors)
        self._bus = RegisterBus(link)
        self._by_id = {motor.id: motor for motor in motors}
        self._ids = bytes(self._by_id)
        steps = np.array(
            [[m.model.torque_step, m.model.velocity_step, m.model.position_step] for m in motors]
        )
        signs = np.array([[motor.sign] for motor in motors])
        self._si_per_count = (steps * signs).ravel()
        self._si_at_zero = np.array([[0, 0, -motor.sign * motor.zero] for motor in motors]).ravel()
        self._counts_at_zero = np.array([goal_counts(motor, 0.0) for motor in motors])
        self._counts_per_si = np.array([goal_counts(motor, 1.0) for motor in motors]) - self._counts_at_zero
        self._writers = [_GoalWriter(mode, motors) for mode in _modes(motors)]
        self._tag = 0
        self._watchdog = 0
        self._last_frame = b""
        self._ignored_goals = 0
        self._polls = cycle([table.BUS_WATCHDOG, table.TORQUE_ENABLE, *(w.register for w in self._writers)])

    @classmethod
    def check_settings(cls, motors: Sequence[Motor], baud: int, watchdog_s: float) -> None:
        super().check_settings(motors, baud, watchdog_s)
        if _watchdog_counts(watchdog_s) > 127:
            raise ValueError("a DYNAMIXEL watchdog waits at most 2.54 s: lower safety.watchdog_s")
        for motor in motors:
            ends = [motor.zero + motor.sign * limit for limit in (motor.lower, motor.upper)]
            if motor.mode == "position" and not all(0 <= end < math.tau for end in ends):
                raise ValueError(
                    f"{motor.name}: its range crosses the encoder's wrap. Remount it, or move zero"
                )

    @classmethod
    def cycle_bytes(cls, motors: Sequence[Motor]) -> int:
        def fast_read(size: int) -> int:
            return 22 + len(motors) * (5 + size)

        goals = sum(1 + table.GOALS[motor.mode].size for motor in motors) + 14 * len(_modes(motors))
        return fast_read(STATE_SIZE) + goals + fast_read(table.GOAL_POSITION.size)

    def connect(self) -> None:
        tables = {motor: self._bus.read(motor.id, 0, table.TABLE_SIZE, tries=3) for motor in self.motors}
        if missing := [str(motor) for motor, content in tables.items() if content is None]:
            raise Refusal(
                f"no answer on {self.link.name} from {', '.join(missing)}: check motor power, the cable, "
                f"the ids, and that the servos are set to {self.link.baud} baud"
            )
        self._tables = {motor: content for motor, content in tables.items() if content}
        for motor, content in self._tables.items():
            check_servo(motor, content)
        self._bus.fast = all(
            table.has_fast_sync_read(motor.model.name, table.FIRMWARE.unpack(content))
            for motor, content in self._tables.items()
        )
        # Replies carry no sequence number. Reading a byte more after each miss gives a late one away.
        sizes = range(STATE_SIZE, STATE_SIZE + LATE_REPLY_TAGS)
        address = table.PRESENT_CURRENT.address
        self._requests = [codec.sync_read(self._ids, address, size, self._bus.fast) for size in sizes]
        self._layouts = [struct.Struct("<" + f"2xhii{size - 8}x" * len(self._ids)) for size in sizes]

    def enable(self, watchdog_s: float) -> None:
        self._watchdog = _watchdog_counts(watchdog_s)
        everyone = self.motors
        self._require(table.BUS_WATCHDOG, dict.fromkeys(self._ids, 0), "a cleared watchdog")
        modes = {
            motor.id: table.OPERATING_MODES[motor.mode]
            for motor, content in self._tables.items()
            if table.OPERATING_MODE.unpack(content) != table.OPERATING_MODES[motor.mode]
        }
        self._require(table.TORQUE_ENABLE, dict.fromkeys(modes, 0), "torque off")
        self._require(table.OPERATING_MODE, modes, "its operating mode")
        # A joint that holds already keeps its goal: its measured position has sagged below that.
        holding = {m.id for m in everyone if table.TORQUE_ENABLE.unpack(self._tables[m])} - modes.keys()
        loose = [motor.id for motor in everyone if motor.mode == "position" and motor.id not in holding]
        for mode in ("velocity", "torque"):
            self._require(table.GOALS[mode], {m.id: 0 for m in everyone if m.mode == mode}, "a zero goal")
        if failed := self._goal_is_position(loose):
            raise Refusal(
                f"{self._name(failed)} gave no position to hold, so torque stays off: check the cable"
            )
        # The guard shapes the motion, and the policy was trained without a second ramp behind it.
        for profile in (table.PROFILE_ACCELERATION, table.PROFILE_VELOCITY):
            self._require(profile, dict.fromkeys(self._ids, 0), "a cleared profile")
        drive = {m.id: round(table.FULL_PWM * min(m.max_torque / m.model.stall_torque, 1)) for m in everyone}
        allowed = {m.id: min(drive[m.id], table.PWM_LIMIT.unpack(self._tables[m])) for m in everyone}
        self._require(table.GOAL_PWM, allowed, "its torque limit")
        try:
            self._require(table.BUS_WATCHDOG, dict.fromkeys(self._ids, self._watchdog), "its watchdog")
            self._require(table.TORQUE_ENABLE, dict.fromkeys(self._ids, 1), "torque on")
        except Refusal:
            self._bus.write_confirmed(table.BUS_WATCHDOG, dict.fromkeys(self._ids, 0))
            raise

    def goals(self) -> Array:
        counts = self._bus.read_each(self._ids, table.GOAL_POSITION)
        if missing := [servo_id for servo_id in self._ids if servo_id not in counts]:
            raise Fault(f"{self._name(missing)} did not report its goal")
        held: Array = (
            np.array([counts[i] for i in self._ids]) * self._si_per_count[2::3] + self._si_at_zero[2::3]
        )
        return held

    def request(self) -> None:
        self._bus.ask(self._requests[self._tag])

    def receive(self, deadline: int) -> bytes | None:
        reply = self._bus.wait(deadline, self._state_records)
        self.received_at = self._bus.received_at
        if reply is None:
            self._tag = (self._tag + 1) % LATE_REPLY_TAGS
        return reply

    def decode(self, reply: bytes) -> Array:
        stride = len(reply) // len(self._ids)
        if any(reply[::stride]):
            raise self._alarm(reply[::stride])
        counts = np.array(self._layouts[stride - STATE_SIZE - 4].unpack(reply), dtype=float)
        state: Array = (counts * self._si_per_count + self._si_at_zero).reshape(-1, 3).T[::-1]
        return state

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
        register = next(self._polls)
        expected = self._expected(register)
        stored = self._bus.read_all(list(expected), register, deadline)
        if stored is None:
            return
        wrong = [servo_id for servo_id, value in expected.items() if stored[servo_id] != value]
        if register == table.BUS_WATCHDOG and wrong:
            tripped = stored[wrong[0]] == table.WATCHDOG_TRIPPED
            cause = (
                "its watchdog tripped: the host fell silent" if tripped else "it restarted: check its supply"
            )
            raise Fault(f"{self._name(wrong)} stopped, because {cause}")
        if register == table.TORQUE_ENABLE and wrong:
            raise Fault(f"{self._name(wrong)} lost torque")
        if register in table.GOALS.values():
            # One goal frame may be lost to noise, and the next makes up for it.
            self._ignored_goals = self._ignored_goals + 1 if wrong else 0
            if self._ignored_goals >= 3:
                raise Fault(f"{self._name(wrong)} answers but takes no goals")

    def hold(self, position: Array) -> list[str]:
        tripped = self._bus.read_each(self._ids, table.BUS_WATCHDOG)
        cleared = {servo_id: 0 for servo_id, value in tripped.items() if value == table.WATCHDOG_TRIPPED}
        failed = set(self._bus.write_confirmed(table.BUS_WATCHDOG, cleared))
        at_rest = self.encode(position * [motor.mode == "position" for motor in self.motors])
        for register, goals in _goals_in(at_rest).items():
            failed.update(self._bus.write_confirmed(register, goals))
        # Current mode cannot hold a pose, and the mode is locked while torque is on.
        torqued = [motor.id for motor in self.motors if motor.mode == "torque"]
        powered = self._bus.read_each(torqued, table.TORQUE_ENABLE) if torqued else {}
        for servo_id in (servo_id for servo_id, on in powered.items() if on):
            failed.update(
                self._bus.write_confirmed(table.TORQUE_ENABLE, {servo_id: 0})
                or self._bus.write_confirmed(
                    table.OPERATING_MODE, {servo_id: table.OPERATING_MODES["position"]}
                )
                or self._goal_is_position([servo_id])
                or self._bus.write_confirmed(table.TORQUE_ENABLE, {servo_id: 1})
            )
        # The manual does not say that torque outlasts a trip, so a confirmed hold must not run into one.
        confirmed = {servo_id: 0 for servo_id in self._ids if servo_id not in failed}
        failed.update(self._bus.write_confirmed(table.BUS_WATCHDOG, confirmed))
        return [f"{self._by_id[servo_id]} did not confirm the stop" for servo_id in sorted(failed)]

    def silent_motors(self) -> list[Motor]:
        answered = self._bus.read_each(self._ids, table.ID)
        return [motor for motor in self.motors if motor.id not in answered]

    def _state_records(self, packets: list[Packet]) -> bytes | None:
        return codec.records(packets, self._ids, STATE_SIZE + self._tag)

    def _expected(self, register: Register) -> dict[int, int]:
        if register == table.BUS_WATCHDOG:
            return dict.fromkeys(self._ids, self._watchdog)
        if register == table.TORQUE_ENABLE:
            return dict.fromkeys(self._ids, 1)
        return _goals_in(self._last_frame)[register]

    def _goal_is_position(self, ids: Sequence[int]) -> list[int]:
        """Return the ids for which it could not be done."""
        for _ in range(TRIES if ids else 0):
            if (present := self._bus.read_all(ids, table.PRESENT_POSITION)) is not None:
                # Torque folds a position that was counted past one turn back into it.
                goals = {servo_id: ticks % table.TICKS_PER_TURN for servo_id, ticks in present.items()}
                return self._bus.write_confirmed(table.GOAL_POSITION, goals)
        return list(ids)

    def _require(self, register: Register, values: Mapping[int, int], what: str) -> None:
        if failed := self._bus.write_confirmed(register, values):
            raise Refusal(f"{self._name(failed)} did not accept {what}: check the cable, and cycle its power")

    def _alarm(self, errors: bytes) -> Fault:
        servo_id, error = next((i, error) for i, error in zip(self._ids, errors, strict=True) if error)
        what = "a hardware alarm (heat, load or voltage)" if error & codec.ALERT else f"error {error}"
        return Fault(f"{self._by_id[servo_id]} reports {what}")

    def _name(self, ids: Sequence[int]) -> str:
        return ", ".join(str(self._by_id[servo_id]) for servo_id in ids)


class _GoalWriter:
    """One Sync Write, for the motors that share a mode."""

    def __init__(self, mode: Mode, motors: Sequence[Motor]) -> None:
        self.register = table.GOALS[mode]
        self._columns = [column for column, motor in enumerate(motors) if motor.mode == mode]
        self._layout = struct.Struct("<HH" + ("Bh" if self.register.size == 2 else "Bi") * len(self._columns))
        self._fields = [self.register.address, self.register.size]
        for column in self._columns:
            self._fields += [motors[column].id, 0]
        self._unused_id = max(set(DynamixelDriver.ids) - {motor.id for motor in motors})

    def frame(self, counts: list[int], harmless: bool) -> bytes:
        self._fields[3::2] = (
            counts if len(counts) == len(self._columns) else [counts[c] for c in self._columns]
        )
        parameters = self._layout.pack(*self._fields)
        if harmless:
            # Servos ignore one another's status packets.
            return codec.frame(self._unused_id, Instruction.STATUS, parameters)
        return codec.frame(codec.BROADCAST, Instruction.SYNC_WRITE, parameters)


def _goals_in(frames: bytes) -> dict[Register, dict[int, int]]:
    """Return what goal frames say, for comparison with what the servos stored."""
    goals = {}
    for packet in codec.split(frames)[0]:
        address, size, data = codec.sync_write_entries(packet.parameters)
        register = Register(address, size, signed=True)
        goals[register] = {servo_id: register.unpack(value, address) for servo_id, value in data.items()}
    return goals


def _modes(motors: Sequence[Motor]) -> list[Mode]:
    return sorted({motor.mode for motor in motors})


def _watchdog_counts(seconds: float) -> int:
    return math.ceil(seconds / table.WATCHDOG_STEP_S - 1e-9)
