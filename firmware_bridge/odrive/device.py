"""An emulated ODrive. Firmware 0.5.6 sets the rules, and attributes cover what 0.6 may do otherwise."""

import math
import re
from collections.abc import Sequence

import numpy as np

from firmware_bridge.device import Device, Reply, Shaft
from firmware_bridge.motors import Mode, Motor
from firmware_bridge.odrive import codec, firmware

REPLY_DELAY_S = 100e-6
LONGEST_VALUE = 9
_MODES = {number: mode for mode, number in firmware.CONTROL_MODES.items()}
_POSITION, _VELOCITY, _TORQUE = firmware.INPUTS.values()
_SETPOINTS: dict[str, tuple[Mode, tuple[str, ...]]] = {
    "p": ("position", (_POSITION, _VELOCITY, _TORQUE)),
    "v": ("velocity", (_VELOCITY, _TORQUE)),
    "c": ("torque", (_TORQUE,)),
}
_AXIS_PATH = re.compile(r"axis(\d)\.(.+)")
_BAD_FORMAT = "invalid command format"


class EmulatedAxis:
    """A calibrated axis whose speed limit suits its robot file. `values` holds its properties."""

    def __init__(self, motor: Motor, shaft: Shaft) -> None:
        self.motor, self.shaft = motor, shaft
        self.family = firmware.FAMILIES[motor.model.number]
        self.calibrated = True
        self._turns_per_rad = firmware.units_per_si(motor, "position")
        self._lost_turns = 0
        self._fed_at = self._fed_for = 0.0
        self._power_up()

    @property
    def turns(self) -> float:
        return self.shaft.position * self._turns_per_rad - self._lost_turns

    @property
    def turns_per_s(self) -> float:
        return self.shaft.velocity * self._turns_per_rad

    def restart(self) -> None:
        self._lost_turns += math.floor(self.turns)
        self._power_up()
        self.drive()

    def feed(self, now: float) -> None:
        self._fed_at, self._fed_for = now, self.values[firmware.WATCHDOG_TIMEOUT]

    def check_watchdog(self, now: float, timeout_applies_at_once: bool) -> None:
        """It runs in idle too, so its error returns unless it is fed before being cleared."""
        allowed = self.values[firmware.WATCHDOG_TIMEOUT] if timeout_applies_at_once else self._fed_for
        if self.values[firmware.WATCHDOG_ENABLED] and now - self._fed_at > allowed:
            self.disarm(self.family.watchdog_bit)

    def disarm(self, error: int) -> None:
        name = self.family.errors[0]
        self.values |= {name: int(self.values[name]) | error, firmware.STATE: firmware.IDLE}
        self.drive()

    def write(self, name: str, value: float) -> None:
        values = self.values
        if name != firmware.REQUESTED_STATE:
            values[name] = int(value) if isinstance(values[name], int) else float(np.float32(value))
        elif value != firmware.CLOSED_LOOP or values[self.family.errors[0]] or not self.calibrated:
            self.disarm(int(value == firmware.CLOSED_LOOP and not self.calibrated))
        else:
            values[firmware.STATE] = firmware.CLOSED_LOOP
        if name in (firmware.REQUESTED_STATE, firmware.CONTROL_MODE):
            values[_POSITION] = self.turns
        self.drive()

    def drive(self) -> None:
        values = self.values
        mode = _MODES.get(int(values[firmware.CONTROL_MODE]))
        self.shaft.mode = mode if values[firmware.STATE] == firmware.CLOSED_LOOP else None
        if mode:
            limits = {
                "position": math.inf,
                "velocity": values[firmware.SPEED_LIMIT],
                "torque": min(abs(values[name]) for name in self.family.torque_limits),
            }
            goal = min(max(values[firmware.INPUTS[mode]], -limits[mode]), limits[mode])
            goal += self._lost_turns * (mode == "position")
            self.shaft.goal = goal / firmware.units_per_si(self.motor, mode)

    def _power_up(self) -> None:
        self.values: dict[str, float] = {
            firmware.STATE: firmware.IDLE,
            firmware.REQUESTED_STATE: 0,
            firmware.WATCHDOG_TIMEOUT: 0.0,
            firmware.WATCHDOG_ENABLED: 0,
            firmware.CONTROL_MODE: firmware.CONTROL_MODES["position"],
            firmware.INPUT_MODE: firmware.PASSTHROUGH,
            firmware.SPEED_LIMIT: self.motor.model.no_load_speed * self._turns_per_rad,
            firmware.CIRCULAR: 0,
            firmware.TEMPERATURE: 35.0,
            self.family.position: 0.0,
            **dict.fromkeys(firmware.INPUTS.values(), 0.0),
            **dict.fromkeys(self.family.errors, 0),
            **{name: sign * math.inf for name, sign in self.family.torque_limits.items()},
        }


class OdriveDevice(Device):
    def __init__(self, motors: Sequence[Motor], shafts: Sequence[Shaft], baud: int) -> None:
        super().__init__(motors, shafts, baud)
        family = firmware.FAMILIES[motors[0].model.number]
        self.setpoint_selects_mode = family is firmware.V3
        self.answers_overlapping_queries = family is firmware.V3
        self.timeout_applies_at_once = False
        """Otherwise a new watchdog timeout counts from the next feed."""
        self.values: dict[str, float] = {
            **dict(zip(firmware.VERSION, (0, family.model.number, 6), strict=True)),
            firmware.SERIAL_NUMBER: 0x2061377C3548,
            firmware.VOLTAGE: 24.0,
        }
        wired = {m.id: EmulatedAxis(m, shaft) for m, shaft in zip(motors, shafts, strict=True)}
        self.axes = [wired.get(number) or EmulatedAxis(motors[0], Shaft()) for number in range(family.axes)]
        self._tail = b""

    def receive(self, data: bytes, now: float) -> list[Reply]:
        if len(self.silent) == len(self.motors):
            return []
        commands, self._tail = codec.split_commands(self._tail + data)
        replies = []
        for text, checked in commands:
            try:
                answer = self._run(text.decode("latin-1"), now)
            except (ValueError, IndexError, OverflowError):
                answer = _BAD_FORMAT
            if answer:
                replies.append(Reply(codec.reply(answer.encode(), checked), REPLY_DELAY_S))
        return replies if self.answers_overlapping_queries else replies[:1]

    def advance(self, now: float) -> None:
        for axis in self.axes:
            axis.check_watchdog(now, self.timeout_applies_at_once)

    def raise_alarm(self, index: int) -> None:
        axis = self.axes[self.motors[index].id]
        axis.disarm(axis.family.overheat_bit)

    def brown_out(self, index: int) -> None:
        self._tail = b""
        for axis in self.axes:
            axis.restart()

    def _run(self, text: str, now: float) -> str | None:
        letter, words = text[0], text[1:].split()
        if letter in "rw":
            return self._property(words[0], float(words[1]) if letter == "w" else None)
        if letter in "pvcuf":
            return self._motion(letter, int(words[0]), [float(word) for word in words[1:]], now)
        if text.startswith("sc"):
            for axis in self.axes:
                axis.values |= dict.fromkeys(axis.family.errors, 0)
        elif text.startswith("sr"):
            self.brown_out(0)
        else:
            return "unknown command"
        return None

    def _motion(self, letter: str, number: int, fields: Sequence[float], now: float) -> str | None:
        if not 0 <= number < len(self.axes):
            return f"invalid motor {number}"
        axis = self.axes[number]
        if self._is_silent(number) or (self.ignores_goals and letter in _SETPOINTS):
            return None
        if letter == "f":
            return f"{axis.turns:f} {axis.turns_per_s:f}"
        if letter in _SETPOINTS:
            if not fields:
                return _BAD_FORMAT
            mode, names = _SETPOINTS[letter]
            if self.setpoint_selects_mode:
                axis.values[firmware.CONTROL_MODE] = firmware.CONTROL_MODES[mode]
            for name, value in zip(names, fields, strict=False):
                axis.write(name, value)
        axis.feed(now)
        return None

    def _property(self, path: str, value: float | None) -> str | None:
        match = _AXIS_PATH.fullmatch(path)
        axis = self.axes[int(match[1])] if match and int(match[1]) < len(self.axes) else None
        if match and self._is_silent(int(match[1])):
            return None
        name, values = (match[2], axis.values) if match and axis else (path, self.values)
        if name not in values:
            return "invalid property"
        if value is None:
            stored = axis.turns if axis and name == axis.family.position else values[name]
            return (str(stored) if isinstance(stored, int) else f"{stored:f}")[:LONGEST_VALUE]
        if not axis or name == firmware.STATE:
            return "not implemented"
        if not (self.ignores_watchdog and name == firmware.WATCHDOG_ENABLED):
            axis.write(name, value)
        return None

    def _is_silent(self, number: int) -> bool:
        return any(self.motors[index].id == number for index in self.silent)
