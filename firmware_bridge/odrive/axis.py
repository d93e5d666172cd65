"""One axis as the host sets it up, checks it and stops it. Nothing here runs in every tick."""

import math

from firmware_bridge.driver import LARGEST_SAG, TRIES
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Mode, Motor
from firmware_bridge.odrive import codec, firmware
from firmware_bridge.odrive.console import Console

START_GRACE_S = 5.0
"""How long an axis that stands still waits for its first setpoint while other ports are set up."""
STATE_READS = 4


class Axis:
    def __init__(self, console: Console, motor: Motor) -> None:
        self._console, self.motor = console, motor
        self.family = firmware.FAMILIES[motor.model.number]
        self.resting_mode: Mode = "velocity" if motor.mode == "velocity" else "position"
        """A torque cannot hold a pose, so such a joint is in position control before and after a run."""
        self._found_on = self._holding = self._resting = False

    def path(self, name: str) -> str:
        return f"axis{self.motor.id}.{name}"

    def conversion(self, mode: Mode) -> tuple[float, float]:
        """Return the scale and the offset that take a joint's value to the motor's."""
        scale = firmware.units_per_si(self.motor, mode)
        return scale * self.motor.sign, scale * self.motor.zero * (mode == "position")

    def survey(self) -> None:
        """Refuse an axis that is in error or busy, or would not follow some of our goals."""
        motor, family = self.motor, self.family
        # A watchdog error is what a host that died leaves behind, and `prepare` clears it.
        if errors := self._errors() & ~family.watchdog_bit:
            causes = family.error_names(errors)
            raise Refusal(f"{motor} reports an error ({causes}): remove the cause, then clear its errors")
        needed = motor.max_speed * firmware.units_per_si(motor, "velocity")
        if (limit := self._need(firmware.SPEED_LIMIT)) < needed - 1e-5:
            raise Refusal(
                f"{motor} is limited to {limit:g} turns/s, and the robot file needs {needed:.3g}: "
                f"lower its max_speed, or raise {self.path(firmware.SPEED_LIMIT)}"
            )
        if self.resting_mode == "position" and self._need(firmware.CIRCULAR):
            raise Refusal(f"{motor} wraps its goals at each turn: set {self.path(firmware.CIRCULAR)} to 0")
        if not math.isfinite(position := self._joint_angle(family.position)):
            raise Refusal(f"{motor} has no position estimate: calibrate its encoder, or home it")
        state = self._need(firmware.STATE)
        if state not in (firmware.IDLE, firmware.CLOSED_LOOP):
            raise Refusal(f"{motor} is busy in state {state:g}: wait until it has calibrated or homed")
        self._found_on = state == firmware.CLOSED_LOOP
        self._holding = (
            self._found_on
            and self.resting_mode == "position"
            and self._need(firmware.CONTROL_MODE) == firmware.CONTROL_MODES["position"]
        )
        if self._holding and (gap := abs(self.goal() - position)) > LARGEST_SAG:
            raise Refusal(
                f"{motor} has torque on and is {gap:.2f} rad from its goal: free it, or let it arrive"
            )

    def prepare(self, watchdog_s: float) -> None:
        """Do all that comes before torque."""
        console, motor = self._console, self.motor
        self._require(firmware.WATCHDOG_TIMEOUT, max(START_GRACE_S, watchdog_s), "its watchdog")
        # A joint that holds already keeps its goal: its measured position has sagged below that.
        angle = self.goal() if self._holding else self._joint_angle(self.family.position)
        self._resting = self._rest_at(angle)
        if not self._resting:
            raise self._declined("a goal at rest")
        self._require(firmware.INPUT_MODE, firmware.PASSTHROUGH, "unfiltered input")
        most = motor.max_torque * firmware.units_per_si(motor, "torque")
        for name, sign in self.family.torque_limits.items():
            if sign * self._need(name) > most:
                self._require(name, sign * most, "its torque limit")
        # A timeout counts from the next feed, so the grace that was just fed lasts until the first tick.
        console.tell(codec.feed(motor.id))
        self._require(firmware.WATCHDOG_TIMEOUT, watchdog_s, "its watchdog")
        self._require(firmware.WATCHDOG_ENABLED, 1, "its watchdog")
        for _ in range(TRIES):
            if self._errors() != self.family.watchdog_bit:
                break
            console.tell(codec.line(b"sc"))

    def switch_on(self) -> None:
        if not self._enter(firmware.CLOSED_LOOP):
            raise Refusal(
                f"{self.motor} did not accept torque on ({self.complaint()}): calibrate its motor and encoder"
            )

    def switch_off(self) -> bool:
        return self._enter(firmware.IDLE)

    def stand_down(self) -> None:
        """Undo a start that was refused. An axis that was found with torque keeps it."""
        if not self._found_on:
            self.switch_off()
        if self._resting or self._holding:
            self._console.write_confirmed(self.path(firmware.WATCHDOG_ENABLED), 0)

    def goal(self) -> float:
        return self._joint_angle(firmware.INPUTS["position"])

    def rest_command(self, angle: float) -> bytes:
        scale, offset = self.conversion(self.resting_mode)
        value = angle * scale + offset if self.resting_mode == "position" else 0.0
        return codec.line(codec.SETPOINTS[self.resting_mode] % (self.motor.id, value))

    def hold(self, angle: float) -> str | None:
        """Return a complaint unless the axis confirms. Its watchdog cuts torque, so a hold disarms it."""
        console = self._console
        resting = self._rest_at(angle) if self.motor.mode == "torque" else self._confirm_goal(angle)
        if not resting or not console.write_confirmed(self.path(firmware.WATCHDOG_ENABLED), 0):
            return f"{self.motor} did not confirm the stop"
        state = console.read(self.path(firmware.STATE))
        return None if state == firmware.CLOSED_LOOP else f"{self.motor} did not confirm that it has torque"

    def complaint(self) -> str:
        """Return why the axis has no torque. One try, because a stop may be waiting."""
        errors = self._console.read(self.path(self.family.errors[0]), tries=1)
        if errors is None:
            return "it gives no reason"
        return self.family.error_names(int(errors)) if errors else "it restarted or was switched to idle"

    def _rest_at(self, angle: float) -> bool:
        """The goal is sent on both sides of a change of mode, which may bring an old one into force."""
        self._console.tell(self.rest_command(angle))
        mode = firmware.CONTROL_MODES[self.resting_mode]
        return self._console.ensure(self.path(firmware.CONTROL_MODE), mode) and self._confirm_goal(angle)

    def _confirm_goal(self, angle: float) -> bool:
        command, path = self.rest_command(angle), self.path(firmware.INPUTS[self.resting_mode])
        return self._console.write_confirmed(path, codec.setpoint_in(command), command)

    def _enter(self, state: int) -> bool:
        """Asking again for the present state would drop torque for a moment."""
        console, path = self._console, self.path(firmware.STATE)
        for _ in range(TRIES):
            if (present := console.read(path, tries=2)) == state:
                return True
            if present is not None or state == firmware.IDLE:
                console.tell(codec.write(self.path(firmware.REQUESTED_STATE), state))
            if any(console.read(path, tries=1) == state for _ in range(STATE_READS)):
                return True
        return False

    def _errors(self) -> int:
        bits = 0
        for name in self.family.errors:
            bits |= int(self._need(name))
        return bits

    def _joint_angle(self, name: str) -> float:
        scale, offset = self.conversion("position")
        return (self._need(name) - offset) / scale

    def _need(self, name: str) -> float:
        if (value := self._console.read(self.path(name))) is None:
            raise Refusal(f"no answer from {self.motor} about {name}: check the cable and the firmware")
        return value

    def _require(self, name: str, value: float, what: str) -> None:
        if not self._console.ensure(self.path(name), value):
            raise self._declined(what)

    def _declined(self, what: str) -> Refusal:
        return Refusal(f"{self.motor} did not accept {what}: check the cable, and cycle its power")
