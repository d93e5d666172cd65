"""An emulated ZLAC8015D in velocity mode."""

import math
from collections.abc import Sequence

from firmware_bridge.device import Device, Reply, Shaft
from firmware_bridge.link import wire_seconds
from firmware_bridge.motors import RPM, Motor
from firmware_bridge.zlac8015d import board, codec
from firmware_bridge.zlac8015d.codec import Objection, Request

_SETTINGS = range(0x2000, 0x20A0)
_LAST_REGISTER = 0x20B0
_ALLOWED = {
    board.OFFLINE_TIME: range(board.LONGEST_OFFLINE_MS + 1),
    board.TOP_SPEED: range(1, 1001),
    board.MODE: range(5),
    board.TARGETS: range(-board.FASTEST_TARGET, board.FASTEST_TARGET + 1),
    board.TARGETS + 1: range(-board.FASTEST_TARGET, board.FASTEST_TARGET + 1),
}


class Channel:
    """One motor's half of the board."""

    def __init__(self, motor: Motor, shaft: Shaft) -> None:
        self.motor, self.shaft = motor, shaft
        self.condition, self.faults = board.FREE, 0
        self.count_offset = 0
        self._rpm = self._from_rpm = self._to_rpm = self._ramp_began = 0.0

    @property
    def counts(self) -> int:
        turns = self.shaft.position / math.tau * self.motor.gear_ratio
        return round(turns * (self.motor.counts_per_turn or 0)) + self.count_offset

    @property
    def rpm(self) -> float:
        return self.shaft.velocity * self.motor.gear_ratio / RPM

    def drive(self, target: float, ramps_ms: Sequence[int], now: float) -> None:
        """Each change of target takes the whole acceleration or deceleration time."""
        target = target if self.condition == board.HELD else 0.0
        powered = self.condition in (board.HELD, board.EMERGENCY_STOPPED)
        ramp_s = ramps_ms[abs(self._to_rpm) < abs(self._from_rpm)] / 1000 * (self.condition == board.HELD)
        done = min(max(now - self._ramp_began, 0) / ramp_s, 1) if ramp_s else 1
        self._rpm = self._from_rpm + (self._to_rpm - self._from_rpm) * done
        if target != self._to_rpm:
            self._from_rpm, self._to_rpm, self._ramp_began = self._rpm, target, now
        self.shaft.mode = "velocity" if powered else None
        self.shaft.goal = self._rpm * powered * RPM / self.motor.gear_ratio


class Zlac8015dDevice(Device):
    """Both channels share one transceiver, so a silent motor makes the whole board deaf and mute.

    The attributes set here choose between behaviours on which the manuals are silent.
    """

    def __init__(self, motors: Sequence[Motor], shafts: Sequence[Shaft], baud: int) -> None:
        super().__init__(motors, shafts, baud)
        self.offline_coasts = False
        """Whether expiry of the offline time frees the wheels, or only brakes them."""
        self.offline_latches = True
        """Whether targets are then ignored until the next enable."""
        self.reads_feed_timer = True
        self.zero_disables_timer = True
        """Otherwise an offline time of 0 expires at once."""
        self.reports_condition = True
        """The status word of the 2020 manual says only whether a wheel turns."""
        self.needs_frame_gap = False
        """Whether a request that follows a reply too closely goes unheard."""
        self.longest_read = 125
        self.reply_delay_s = codec.frame_gap_s(baud)
        wired = {board.place(m.id)[1]: Channel(m, shaft) for m, shaft in zip(motors, shafts, strict=True)}
        self.channels = [wired.get(side) or Channel(motors[0], Shaft()) for side in (0, 1)]
        self._burst, self._heard_at, self._replied_at, self._fed_at = b"", 0.0, -math.inf, 0.0
        self._power_up()

    def receive(self, data: bytes, now: float) -> list[Reply]:
        if self.silent:
            return []
        # A microsecond's allowance, because times are rounded.
        quiet_since = now - wire_seconds(len(data), self.baud) - codec.frame_gap_s(self.baud) + 1e-6
        if self.needs_frame_gap and self._replied_at > quiet_since:
            return []
        frames, self._burst = codec.split_requests(self._burst * (self._heard_at > quiet_since) + data)
        self._heard_at, replies = now, []
        for frame in frames:
            if frame[0] == self.registers[board.ADDRESS]:
                replies.append(Reply(self._answer(frame, now), self.reply_delay_s))
                self._replied_at = now + self.reply_delay_s + wire_seconds(len(replies[-1].data), self.baud)
        return replies

    def advance(self, now: float) -> None:
        limit_s = self.registers[board.OFFLINE_TIME] / 1000
        if now - self._fed_at > limit_s and (limit_s or not self.zero_disables_timer):
            self.registers[board.TARGETS] = self.registers[board.TARGETS + 1] = 0
            if self.offline_coasts or self.offline_latches:
                self._change([board.HELD], board.FREE if self.offline_coasts else board.EMERGENCY_STOPPED)
        self._drive(now)

    def raise_alarm(self, index: int) -> None:
        channel = self.channels[board.place(self.motors[index].id)[1]]
        channel.condition, channel.faults, channel.shaft.mode = board.FAULTED, board.OVERHEAT, None

    def brown_out(self, index: int) -> None:
        self._power_up()
        for channel in self.channels:
            channel.condition, channel.faults, channel.shaft.mode = board.FREE, 0, None
            channel.count_offset -= channel.counts

    def _power_up(self) -> None:
        self.registers = dict.fromkeys(_SETTINGS, 0) | dict.fromkeys(range(board.RAMPS, board.RAMPS + 4), 500)
        self.registers |= {
            board.OFFLINE_TIME: 1000,
            board.ADDRESS: board.place(self.motors[0].id)[0],
            board.BAUD: board.BAUDS.index(self.baud) + 1,
            board.TOP_SPEED: 1000,
            board.SPEED_DIVISOR: 1,
        }

    def _answer(self, frame: bytes, now: float) -> bytes:
        request = codec.parse_request(frame)
        if request.function != codec.READ or self.reads_feed_timer:
            self._fed_at = now
        if objection := self._objection(request):
            return codec.refusal(frame, objection)
        if request.function == codec.READ:
            known = self.registers | self._measurements()
            span = range(request.register, request.register + request.size)
            return codec.read_reply(request.address, [known.get(register, 0) for register in span])
        for register, value in enumerate(request.values, request.register):
            self._store(register, value)
        self._drive(now)
        return codec.acknowledgement(frame)

    def _objection(self, request: Request) -> Objection | None:
        reading = request.function == codec.READ
        if not reading and request.function not in (codec.WRITE_ONE, codec.WRITE_MANY):
            return Objection.FUNCTION
        if not 1 <= request.size <= (self.longest_read if reading else len(request.values)):
            return Objection.VALUE
        last = request.register + max(request.size, len(request.values)) - 1
        if request.register < _SETTINGS[0] or last > (_LAST_REGISTER if reading else _SETTINGS[-1]):
            return Objection.REGISTER
        written = enumerate(request.values, request.register)
        return None if all(value in _ALLOWED.get(at, [value]) for at, value in written) else Objection.VALUE

    def _store(self, register: int, value: int) -> None:
        ignored = (board.TARGETS, board.TARGETS + 1) * self.ignores_goals
        if register in ignored + (board.OFFLINE_TIME,) * self.ignores_watchdog:
            return
        self.registers[register] = value
        if register == board.ZERO_POSITION:
            for side, channel in enumerate(self.channels):
                channel.count_offset -= channel.counts * (value >> side & 1)
        elif register == board.CONTROL:
            self._control(value)

    def _control(self, word: int) -> None:
        if word == board.ENABLE and self.registers[board.MODE] == board.VELOCITY_MODE:
            self._change([board.FREE, board.EMERGENCY_STOPPED], board.HELD)
        elif word == board.STOP:
            self._change([board.HELD, board.EMERGENCY_STOPPED], board.FREE)
        elif word == board.EMERGENCY_STOP:
            self._change([board.HELD], board.EMERGENCY_STOPPED)
        elif word == board.CLEAR_FAULTS:
            self._change([board.FAULTED], board.FREE)
            for channel in self.channels:
                channel.faults = 0

    def _change(self, before: Sequence[int], after: int) -> None:
        for channel in self.channels:
            if channel.condition in before:
                channel.condition = after

    def _drive(self, now: float) -> None:
        registers, top = self.registers, self.registers[board.TOP_SPEED]
        for side, channel in enumerate(self.channels):
            target = registers[board.TARGETS + side] / max(registers[board.SPEED_DIVISOR], 1)
            ramps = registers[board.RAMPS + side], registers[board.RAMPS + 2 + side]
            channel.drive(min(max(target, -top), top), ramps, now)

    def _measurements(self) -> dict[int, int]:
        channels = self.channels
        left, right = (c.condition * self.reports_condition | (abs(c.rpm) >= 1) for c in channels)
        state = [
            *(c.faults for c in channels),
            *(word for c in channels for word in divmod(c.counts, 1 << 16)),
            *(round(c.rpm * 10) for c in channels),
            *(round(c.shaft.torque / c.motor.gear_ratio / board.MODEL.torque_step) for c in channels),
        ]
        others = {board.VOLTAGE: 2400, board.STATUS: left << 8 | right, board.TEMPERATURES: 35 << 8 | 35}
        return others | dict(enumerate(state, board.STATE))
