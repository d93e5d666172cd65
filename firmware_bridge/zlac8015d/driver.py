"""The host's side: set-up, the exchanges of each tick, health polling and the hold."""

import math
import struct
from collections.abc import Sequence
from itertools import cycle

import numpy as np

from firmware_bridge.driver import TRIES, Driver, Found, Unanswered
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.link import Link
from firmware_bridge.motors import RPM, Array, Motor
from firmware_bridge.zlac8015d import board, codec
from firmware_bridge.zlac8015d.client import ModbusClient
from firmware_bridge.zlac8015d.device import Zlac8015dDevice

RAMP_MS = 10
"""The guard shapes the motion, and the policy was trained without the factory's 500 ms behind it."""
SCANNED_ADDRESSES = range(1, 9)
LATE_REPLY_TAGS = 3
NO_ADDRESS = 247
"""A valid Modbus address that no ZLAC8015D can have."""
_STATE = struct.Struct(">2H2i2h2h")
_STATE_START = -_STATE.size - 2
_UNPOWERED = {board.FREE, board.FAULTED}
# No two sizes are the same, so that a late reply cannot answer the next poll.
_POLLS = ((board.STATUS, 1), (board.TARGETS, 2), (board.OFFLINE_TIME, 3))


class Zlac8015dDriver(Driver):
    device = Zlac8015dDevice
    models = (board.MODEL,)
    bauds = tuple(sorted(board.BAUDS))
    ids = range(1, 2 * len(board.ADDRESSES) + 1)
    round_trips = 2.6
    """State, targets and a health poll. The last two are shorter than the first."""

    def __init__(self, link: Link, motors: Sequence[Motor]) -> None:
        super().__init__(link, motors)
        self._client = ModbusClient(link, board.place(motors[0].id)[0])
        self._sides = [board.place(motor.id)[1] for motor in motors]
        self._rpm_per_si = [motor.sign * motor.gear_ratio / RPM for motor in motors]
        self._si_per_count = np.array([_si_per_count(motor) for motor in motors]).T
        self._si_at_zero = np.array([[-motor.sign * motor.zero, 0, 0] for motor in motors]).T
        self._counts = [0, 0]
        """Each channel's last position, counted on past the wrap of its 32 bits."""
        self._requests = [self._state_request(0)]
        self._tag = self._offline_ms = self._ignored_goals = 0
        self._unanswered = Unanswered()
        self._reports_condition = False
        self._last_frame = self.encode(np.zeros(len(motors)))
        self._polls = cycle(_POLLS)

    @classmethod
    def check_settings(cls, motors: Sequence[Motor], baud: int, watchdog_s: float) -> None:
        super().check_settings(motors, baud, watchdog_s)
        if len({board.place(motor.id)[0] for motor in motors}) > 1:
            raise ValueError("a bus has one ZLAC8015D: use ids 1 and 2, and give another board its own port")
        if watchdog_s * 1000 > board.LONGEST_OFFLINE_MS:
            raise ValueError("a ZLAC8015D's offline time is at most 32.767 s: lower safety.watchdog_s")
        for motor in motors:
            if not motor.counts_per_turn:
                raise ValueError(
                    f"{motor.name}: give counts_per_turn, which the board cannot tell. "
                    "It is usually 4096 or 16384, four times the encoder's lines"
                )

    @classmethod
    def cycle_bytes(cls, motors: Sequence[Motor]) -> int:
        state, targets, poll = 8 + 5 + 2 * board.STATE_SIZE, 13 + 8, 8 + 5 + 2 * _POLLS[-1][1]
        return state + targets + poll

    @classmethod
    def cycle_seconds(cls, motors: Sequence[Motor], baud: int) -> float:
        return super().cycle_seconds(motors, baud) + 6 * codec.frame_gap_s(baud)

    @classmethod
    def scan(cls, link: Link) -> list[Found]:
        found = []
        for address in SCANNED_ADDRESSES:
            if values := ModbusClient(link, address).read(board.VOLTAGE, 4, tries=1):
                for joint_id, celsius in enumerate(board.channel_bytes(values[3]), 2 * address - 1):
                    found.append(Found(joint_id, board.MODEL.name, values[0] / 100, (celsius ^ 128) - 128))
        return found

    @classmethod
    def wrap_angle(cls, motor: Motor) -> float:
        return 2**31 * math.tau / (motor.counts_per_turn or 1) / motor.gear_ratio

    def release(self) -> None:
        for _ in range(TRIES):
            self._client.write(board.CONTROL, board.STOP)
            conditions = self._conditions()
            # An older board looks free whatever it does, so the control word is read back too.
            stored = self._client.read(board.CONTROL, tries=2)
            if conditions and _UNPOWERED.issuperset(conditions) and stored == (board.STOP,):
                return
        raise Fault(f"{self._names} did not confirm that torque is off: cut the motors' power")

    def connect(self) -> None:
        client = self._client
        if client.read(board.STATUS, tries=3) is None:
            raise Refusal(
                f"no answer on {self.link.name} from {self._names}: check motor power, that A and B are not "
                f"swapped, and that the board is set to address {client.address} and {self.link.baud} baud"
            )
        # Replies carry no sequence number. Reading a register more after each miss gives a late one away.
        states = [client.read(board.STATE - tag, board.STATE_SIZE + tag) for tag in range(LATE_REPLY_TAGS)]
        top_speed = client.read(board.TOP_SPEED)
        if not states[0] or not top_speed:
            raise Refusal(f"the board on {self.link.name} will not give its state in one read: update it")
        self._requests = [self._state_request(tag) for tag, state in enumerate(states) if state]
        if (divisor := client.read(board.SPEED_DIVISOR)) and divisor[0] > 1:
            raise Refusal(
                f"the board on {self.link.name} divides target speeds by {divisor[0]}: "
                f"set register {board.SPEED_DIVISOR:#x} to 1, save, and restart it"
            )
        for motor, side in zip(self.motors, self._sides, strict=True):
            if faults := states[0][side]:
                causes = board.fault_names(faults)
                raise Refusal(f"{motor} reports a fault ({causes}): remove the cause, then cycle its power")
            if (needed := round(motor.max_speed * motor.gear_ratio / RPM)) > top_speed[0]:
                raise Refusal(
                    f"{motor} is limited to {top_speed[0]} rpm, and the robot file needs {needed}: "
                    "lower its max_speed, or raise the top speed stored in the board"
                )

    def enable(self, watchdog_s: float) -> None:
        self._offline_ms = math.ceil(watchdog_s * 1000 - 1e-6)
        self._require(board.TARGETS, [0, 0], "a zero target")
        self._require(board.MODE, [board.VELOCITY_MODE], "velocity mode")
        self._require(board.RAMPS, [RAMP_MS] * 4, "its ramps")
        self._require(board.OFFLINE_TIME, [self._offline_ms], "its watchdog")
        if not self._switch_on():
            raise Refusal(f"{self._names} did not accept torque on: check the cable and the stop input")

    def goals(self) -> Array:
        return np.zeros(len(self.motors))

    def request(self) -> None:
        self._client.post(self._requests[self._tag])

    def receive(self, deadline: int) -> bytes | None:
        reply = self._client.collect(deadline)
        self.received_at = self._client.received_at
        if reply is None or reply[1] != codec.READ:
            self._tag = (self._tag + 1) % len(self._requests)
            return None
        words = _STATE.unpack_from(reply, _STATE_START)
        self._counts = [self._unwrapped(words, side) for side in (0, 1)]
        return reply

    def decode(self, reply: bytes) -> Array:
        words, counts = _STATE.unpack_from(reply, _STATE_START), []
        for column, side in enumerate(self._sides):
            if words[side]:
                raise Fault(f"{self.motors[column]} reports an alarm ({board.fault_names(words[side])})")
            counts.append((self._unwrapped(words, side), words[4 + side], words[6 + side]))
        state: Array = np.array(counts, dtype=float).T * self._si_per_count + self._si_at_zero
        return state

    def encode(self, command: Array, harmless: bool = False) -> bytes:
        targets = [0, 0]
        for side, speed, scale in zip(self._sides, command.tolist(), self._rpm_per_si, strict=True):
            if not abs(rpm := speed * scale) <= board.FASTEST_TARGET:
                raise Fault(f"the command {command.tolist()} does not fit the board's registers")
            targets[side] = round(rpm)
        return codec.write(NO_ADDRESS if harmless else self._client.address, board.TARGETS, targets)

    def send(self, frame: bytes) -> None:
        self.send_waited = self._client.post(frame)
        self._last_frame = frame

    def check_health(self, deadline: int) -> None:
        register, size = (board.TARGETS, 2) if self._ignored_goals else next(self._polls)
        self._unanswered.note(stored := self._client.poll(register, size, deadline))
        if stored is None:
            return
        if register == board.OFFLINE_TIME and stored[0] != self._offline_ms:
            raise Fault(f"{self._names} stopped, because the board restarted: check its supply")
        if register == board.STATUS and (loose := self._not_held(self._conditions_in(stored))):
            causes = "the board restarted, its watchdog tripped or its stop input is active"
            raise Fault(f"{', '.join(map(str, loose))} stopped, because {causes}")
        if register == board.TARGETS:
            # One frame may be lost to noise, and the next makes up for it.
            taken = stored == codec.parse_request(self._last_frame).values
            self._ignored_goals = 0 if taken else self._ignored_goals + 1
            if self._ignored_goals >= 3:
                raise Fault(f"{self._names} answers but takes no goals")

    def hold(self, position: Array) -> list[str]:
        client = self._client
        if not client.write_confirmed(board.TARGETS, [0, 0]):
            return [f"{motor} did not confirm the stop" for motor in self.motors]
        before = self._conditions()
        # Expiry may free the wheels, so a confirmed hold must not run into it.
        disarmed = client.write_confirmed(board.OFFLINE_TIME, [0])
        after = self._conditions()
        if before is None or after is None:
            return [f"{motor} did not confirm the stop" for motor in self.motors]
        if set(before) == {board.HELD} and (not disarmed or after != before):
            # No manual says that 0 means never. On this board it does not.
            if client.write_confirmed(board.OFFLINE_TIME, [board.LONGEST_OFFLINE_MS]):
                self._switch_on()
            return [f"{self._names} may roll within 32 s: the board's offline timer cannot be switched off"]
        loose = [motor for motor, now in zip(self.motors, after, strict=True) if now in _UNPOWERED]
        return [f"{motor} has no torque, so it may roll" for motor in loose if self._reports_condition]

    def silent_motors(self) -> list[Motor]:
        return [] if self._client.read(board.STATUS, tries=2) else list(self.motors)

    @property
    def _names(self) -> str:
        return ", ".join(map(str, self.motors))

    def _state_request(self, tag: int) -> bytes:
        return codec.read(self._client.address, board.STATE - tag, board.STATE_SIZE + tag)

    def _unwrapped(self, words: Sequence[int], side: int) -> int:
        last = self._counts[side]
        return last + (words[2 + side] - last + (1 << 31)) % (1 << 32) - (1 << 31)

    def _require(self, register: int, values: Sequence[int], what: str) -> None:
        if not self._client.write_confirmed(register, values):
            raise Refusal(f"{self._names} did not accept {what}: check the cable, and cycle its power")

    def _switch_on(self) -> bool:
        for _ in range(TRIES):
            self._client.write(board.CONTROL, board.ENABLE)
            if (conditions := self._conditions()) and set(conditions) == {board.HELD}:
                self._reports_condition = True
                return True
        # An older board never reports its condition. Its control word is all that there is to read back.
        mute = conditions is not None and not any(conditions)
        return mute and self._client.read(board.CONTROL) == (board.ENABLE,)

    def _conditions(self) -> list[int] | None:
        status = self._client.read(board.STATUS, tries=2)
        return self._conditions_in(status) if status else None

    def _conditions_in(self, status: Sequence[int]) -> list[int]:
        return [board.channel_bytes(status[0])[side] & board.CONDITION for side in self._sides]

    def _not_held(self, conditions: Sequence[int]) -> list[Motor]:
        pairs = zip(self.motors, conditions, strict=True)
        return [motor for motor, condition in pairs if self._reports_condition and condition != board.HELD]


def _si_per_count(motor: Motor) -> list[float]:
    gear, model = motor.sign * motor.gear_ratio, motor.model
    return [
        math.tau / (motor.counts_per_turn or 1) / gear,
        model.velocity_step / gear,
        model.torque_step * gear,
    ]
