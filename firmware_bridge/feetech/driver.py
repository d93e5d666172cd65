"""The host's side: what STS servos need beyond any servo bus."""

import math
from collections.abc import Sequence
from typing import ClassVar

from firmware_bridge.errors import Refusal
from firmware_bridge.feetech import codec, table
from firmware_bridge.feetech.device import FeetechDevice
from firmware_bridge.feetech.models import MODELS
from firmware_bridge.link import Link, wire_seconds
from firmware_bridge.motors import Motor
from firmware_bridge.servos.bus import RegisterBus
from firmware_bridge.servos.driver import ServoDriver
from firmware_bridge.servos.health import Poll
from firmware_bridge.servos.registers import TICKS_PER_TURN
from firmware_bridge.servos.survey import Setting, alarm_names

STATE_SIZE = 6
LONGEST_POLL = 4
ROLL_CALL_GAP_S = 0.0015
"""The longest return delay, and one USB frame."""


class FeetechDriver(ServoDriver):
    device = FeetechDevice
    models = MODELS
    bauds = table.BAUDS
    ids = range(254)
    has_watchdog = False
    can_recentre = True
    codec = codec.CODEC
    table: ClassVar = table
    state_address = table.PRESENT_POSITION.address
    state_format = "hhH"
    position_span = TICKS_PER_TURN

    @classmethod
    def cycle_bytes(cls, motors: Sequence[Motor]) -> int:
        def sync_read(size: int) -> int:
            return 8 + len(motors) * (7 + size)

        goals = 3 * len(motors) + 8 * len({motor.mode for motor in motors})
        return sync_read(STATE_SIZE) + goals + sync_read(LONGEST_POLL)

    def identify(self) -> None:
        super().identify()
        self._adapt([table.counts_per_velocity_step(content) for content in self._tables.values()])

    def enable(self, watchdog_s: float) -> None:
        # While locked, a change of mode lasts until power-off and does not reach the EEPROM.
        self._require(table.LOCK, dict.fromkeys(self._ids, 1), "its EEPROM lock")
        super().enable(watchdog_s)

    def poor_settings(self) -> list[Setting]:
        settings = super().poor_settings()
        for motor in (motor for motor in self.motors if motor.mode == "position"):
            gain, phase = self.stored(motor, table.POSITION_P_GAIN), self.stored(motor, table.PHASE)
            if gain != table.FACTORY_P_GAIN:
                effect = f"makes it {gain / table.FACTORY_P_GAIN:.2f} times as stiff as the simulated servo"
                settings.append(Setting(motor, table.POSITION_P_GAIN, table.FACTORY_P_GAIN, "P gain", effect))
            if phase & table.MULTI_TURN:
                effect = "lets the position count past one turn"
                settings.append(Setting(motor, table.PHASE, phase & ~table.MULTI_TURN, "phase", effect))
        return settings

    def recentre(self, motor: Motor, middle: int) -> int:
        half, before = TICKS_PER_TURN // 2, self.stored(motor, table.HOMING_OFFSET)
        offset = max((before + middle) % TICKS_PER_TURN - half, -table.LARGEST_HOMING_OFFSET)
        # The stored limits were in the old ticks.
        values = {table.HOMING_OFFSET: offset, table.MIN_POSITION: 0, table.MAX_POSITION: TICKS_PER_TURN - 1}
        self.store(Setting(motor, register, value, "new centre", "") for register, value in values.items())
        return (middle + before - offset) % TICKS_PER_TURN

    def _write_eeprom(self, settings: Sequence[Setting]) -> None:
        ids = [setting.motor.id for setting in settings]
        try:
            self._require(table.LOCK, dict.fromkeys(ids, 0), "an unlocked EEPROM")
            super()._write_eeprom(settings)
        finally:
            self._require(table.LOCK, dict.fromkeys(ids, 1), "its EEPROM lock")

    @classmethod
    def _roll_call(cls, link: Link, bus: RegisterBus) -> list[int]:
        """Answers to a broadcast would collide. Ask each id in turn, without waiting for the adapter."""
        heard = b""
        for servo_id in cls.ids:
            request = cls.codec.read(servo_id, table.ID.address, 1)
            link.write(request)
            turn_ends = link.now() + round(
                (wire_seconds(2 * len(request), link.baud) + ROLL_CALL_GAP_S) * 1e9
            )
            deadline = bus.patience(1) if servo_id == cls.ids[-1] else turn_ends
            while link.now() < deadline:
                heard += link.read(deadline)
        return [packet.id for packet in codec.split(heard)[0] if packet.parameters == bytes([packet.id])]

    def _check(self, motor: Motor, content: bytes) -> None:
        if table.MAX_TORQUE.unpack(content) < 2:
            raise Refusal(f"{motor} has its Max Torque set to nothing: raise it with the maker's tool")

    def _configure(self) -> None:
        # The guard shapes the motion, and the policy was trained without a second ramp behind it.
        for ramp in (table.ACCELERATION, table.GOAL_TIME):
            self._require(ramp, dict.fromkeys(self._ids, 0), "a cleared ramp")
        # In position mode the goal speed is a cap. Whether 0 means none or no motion depends on PHASE.
        caps = {
            motor.id: math.ceil(motor.model.no_load_speed / motor.model.velocity_step)
            * table.counts_per_velocity_step(content)
            for motor, content in self._tables.items()
            if motor.mode == "position"
        }
        self._require(table.GOAL_VELOCITY, caps, "its top speed")
        self._require(table.TORQUE_LIMIT, self._torque_limits(), "its torque limit")

    def _torque_limits(self) -> dict[int, int]:
        """Each is below the value that the servo starts with, which is how a restart is noticed.

        Torque Enable cannot show one, because the next goal may switch torque back on.
        """
        return {
            m.id: round(min(m.max_torque / m.model.torque_step, self.stored(m, table.MAX_TORQUE) - 1))
            for m in self.motors
        }

    def _counts(self, reply: bytes) -> Sequence[float]:
        fields = iter(self._layouts[len(reply)].unpack(reply))
        counts: list[float] = []
        for ticks, speed, load, back_emf in zip(fields, fields, fields, self._back_emf, strict=False):
            # Read as two's complement, a set sign bit has taken 32768 from the size.
            speed = speed if speed >= 0 else -32768 - speed
            drive = load if load < 1024 else 1024 - load
            counts += (drive - back_emf * speed, speed, ticks if ticks >= 0 else -32768 - ticks)
        return counts

    def _adapt(self, counts_per_velocity_step: Sequence[int]) -> None:
        super()._adapt(counts_per_velocity_step)
        # The load is the duty cycle. What is left of it after the back-EMF makes torque.
        self._back_emf = [
            motor.model.damping * motor.model.velocity_step / counts / motor.model.torque_step
            for motor, counts in zip(self.motors, counts_per_velocity_step, strict=True)
        ]

    def _describe(self, error: int) -> str:
        return f"a hardware alarm ({alarm_names(table, error)})"

    def _restart_poll(self) -> Poll:
        return Poll(table.TORQUE_LIMIT, self._torque_limits, lambda _: "restarted: check its supply")
