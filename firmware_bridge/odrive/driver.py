"""The host's side of one port: the exchange of each tick, and the order of set-up and stop."""

import math
from collections.abc import Sequence

import numpy as np

from firmware_bridge.driver import Driver, Found
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.link import Link
from firmware_bridge.motors import Array, Motor
from firmware_bridge.odrive import codec, firmware
from firmware_bridge.odrive.axis import Axis
from firmware_bridge.odrive.console import Console
from firmware_bridge.odrive.device import OdriveDevice
from firmware_bridge.odrive.health import Health

LARGEST_SETPOINT = 1e6
FEEDBACK_BYTES = 8 + 27
SETPOINT_BYTES = {"position": 22, "velocity": 19, "torque": 16}
POLL_BYTES = 50
_SEPARATOR = codec.read("axis0.error")
"""Its answer stands between those of two axes, so a lost or doubled line is not taken for the other's."""


class OdriveDriver(Driver):
    device = OdriveDevice
    polls_alarms = True
    models = tuple(family.model for family in firmware.FAMILIES.values())
    bauds = (115_200, 230_400, 460_800, 921_600)
    ids = range(2)

    def __init__(self, link: Link, motors: Sequence[Motor]) -> None:
        super().__init__(link, motors)
        self._console = Console(link)
        self._axes = [Axis(self._console, motor) for motor in motors]
        self._request = _SEPARATOR.join(codec.feedback(motor.id) for motor in motors)
        self._shapes = [codec.FEEDBACK, codec.INTEGER, codec.FEEDBACK][: 2 * len(motors) - 1]
        self._sensors = [axis.conversion("position") for axis in self._axes]
        self._setpoints = [
            (codec.SETPOINTS[axis.motor.mode], axis.motor.id, *axis.conversion(axis.motor.mode))
            for axis in self._axes
        ]
        self._torqued = [axis for axis in self._axes if axis.motor.mode == "torque"]
        self._mode_switch = self._last_frame = b""
        self._health = Health(self._console, self._axes)

    @classmethod
    def check_settings(cls, motors: Sequence[Motor], baud: int, watchdog_s: float) -> None:
        super().check_settings(motors, baud, watchdog_s)
        if len({motor.model.name for motor in motors}) > 1:
            raise ValueError("a bus has one ODrive: give each board a bus and a port of its own")
        for motor in motors:
            if motor.id >= firmware.FAMILIES[motor.model.number].axes:
                raise ValueError(f"{motor.name}: {motor.model.name} has one axis a port, so its id is 0")
            if not motor.brake and (math.isfinite(motor.lower) or math.isfinite(motor.upper)):
                raise ValueError(
                    f"{motor.name}: an ODrive's watchdog cuts torque, which would drop an arm. "
                    "Fit a brake that closes when torque is lost, and set brake = true"
                )

    @classmethod
    def cycle_bytes(cls, motors: Sequence[Motor]) -> int:
        separators = (len(motors) - 1) * (len(_SEPARATOR) + 6)
        return sum(FEEDBACK_BYTES + SETPOINT_BYTES[m.mode] for m in motors) + separators + POLL_BYTES

    @classmethod
    def scan(cls, link: Link) -> list[Found]:
        console = Console(link)
        family = firmware.FAMILIES.get(int(console.read(firmware.VERSION[1], tries=2) or 0))
        if not family:
            return []
        volts = console.read(firmware.VOLTAGE)
        return [
            Found(axis, family.model.name, volts, console.read(f"axis{axis}.{firmware.TEMPERATURE}"))
            for axis in range(family.axes)
            if console.read(f"axis{axis}.{firmware.STATE}", tries=2)
        ]

    def release(self) -> None:
        if failed := [str(axis.motor) for axis in self._axes if not axis.switch_off()]:
            raise Fault(f"{', '.join(failed)} did not confirm that torque is off: cut the motors' power")

    def cut(self, motor: Motor) -> None:
        if not self._axes[self.motors.index(motor)].switch_off():
            raise Fault(f"{motor} did not confirm that torque is off: cut the motors' power")

    def connect(self) -> None:
        version: list[int] = []
        for path in firmware.VERSION:
            if (number := self._console.read(path, tries=3)) is None:
                raise Refusal(
                    f"no answer on {self.link.name} from {', '.join(map(str, self.motors))}: check its "
                    f"power, the cable, and that it has firmware 0.5.4 or later and speaks ASCII at "
                    f"{self.link.baud} baud"
                )
            version.append(int(number))
        model, found = self.motors[0].model, f"{self.motors[0]} has firmware {'.'.join(map(str, version))}"
        if tuple(version) < firmware.OLDEST_VERSION:
            raise Refusal(f"{found}, whose replies cannot be trusted: update it to 0.5.4 or later")
        if version[:2] != [0, model.number]:
            raise Refusal(f"{found}, but {model.name} in the robot file means 0.{model.number}: correct it")
        if model.number == firmware.V3.model.number:
            self._console.assume_0_5()
        for axis in self._axes:
            axis.survey()

    def enable(self, watchdog_s: float) -> None:
        try:
            for axis in self._axes:
                axis.prepare(watchdog_s)
            for axis in self._axes:
                axis.switch_on()
        except Refusal:
            for axis in self._axes:
                axis.stand_down()
            raise
        self._switch_modes()

    def goals(self) -> Array:
        try:
            return np.array([axis.goal() if axis.resting_mode == "position" else 0.0 for axis in self._axes])
        except Refusal as refusal:
            raise Fault(str(refusal)) from None

    def request(self) -> None:
        self._health.collect()
        self._console.ask(self._request)

    def receive(self, deadline: int) -> bytes | None:
        answers = self._console.answers(self._shapes, deadline)
        self.received_at = self._console.received_at
        return b" ".join(answers[::2]) if answers else None

    def decode(self, reply: bytes) -> Array:
        """Effort is zero: asking for it would double the traffic."""
        numbers = map(float, reply.split())
        rows = [((next(numbers) - zero) / scale, next(numbers) / scale, 0.0) for scale, zero in self._sensors]
        return np.array(rows).T

    def encode(self, command: Array, harmless: bool = False) -> bytes:
        frame = b""
        for wanted, (layout, axis, scale, offset) in zip(command.tolist(), self._setpoints, strict=True):
            # The firmware would take nan or inf as a setpoint.
            if not abs(value := wanted * scale + offset) < LARGEST_SETPOINT:
                raise Fault(f"the command {command.tolist()} is not one that an ODrive can follow")
            line = codec.line(layout % (axis, value))
            frame += codec.COMMENT + line[1:] if harmless else line
        return frame

    def send(self, frame: bytes) -> None:
        if frame.startswith(codec.COMMENT):
            self.link.write(frame)
            return
        self.link.write(frame + self._mode_switch)
        self._last_frame, self._mode_switch = frame, b""

    def keep_alive(self) -> None:
        """Feed the watchdogs and change nothing else."""
        self._console.tell(b"".join(codec.feed(motor.id) for motor in self.motors))

    def check_health(self, deadline: int) -> None:
        if self._health.judge() == firmware.CONTROL_MODE:
            self._switch_modes()
        self._health.ask(self._last_frame, deadline)

    def hold(self, position: Array) -> list[str]:
        poses = list(zip(self._axes, position.tolist(), strict=True))
        self._mode_switch, self._console.in_step = b"", False
        complaints = []
        for index, (axis, angle) in enumerate(poses):
            # No axis waits for its stop, or runs into its watchdog, while another is read back.
            self._console.tell(b"".join(later.rest_command(goal) for later, goal in poses[index:]))
            complaints.append(axis.hold(angle))
        return [complaint for complaint in complaints if complaint]

    def silent_motors(self) -> list[Motor]:
        return [a.motor for a in self._axes if self._console.read(a.path(firmware.STATE), tries=2) is None]

    def _switch_modes(self) -> None:
        """Joints in torque mode leave their hold with the next setpoint. On 0.6, `c` alone may not do it."""
        torque = firmware.CONTROL_MODES["torque"]
        self._mode_switch = b"".join(
            codec.write(a.path(firmware.CONTROL_MODE), torque) for a in self._torqued
        )
