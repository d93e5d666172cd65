"""The host's side of a servo bus between runs: finding servos, knowing them, and their stored settings."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from firmware_bridge.driver import Driver, Found
from firmware_bridge.errors import Refusal
from firmware_bridge.link import Link
from firmware_bridge.motors import Motor
from firmware_bridge.servos import survey
from firmware_bridge.servos.bus import RegisterBus
from firmware_bridge.servos.packets import Codec
from firmware_bridge.servos.registers import RETURN_DELAY_STEP_S, VOLTS_PER_COUNT, ControlTable, Register
from firmware_bridge.servos.survey import Setting


class ServoKeeper(Driver):
    """Call `identify` or `connect` first. Only `store` and `recentre` write to EEPROM."""

    codec: ClassVar[Codec]
    table: ClassVar[ControlTable]
    position_span: ClassVar[int]
    """Ticks after which the position of a servo that keeps turning wraps."""
    can_recentre: ClassVar[bool] = False

    def __init__(self, link: Link, motors: Sequence[Motor]) -> None:
        super().__init__(link, motors)
        self._bus = RegisterBus(link, self.codec)
        self._by_id = {motor.id: motor for motor in motors}
        self._ids = bytes(self._by_id)
        self._tables: dict[Motor, bytes] = {}

    @classmethod
    def check_settings(cls, motors: Sequence[Motor], baud: int, watchdog_s: float) -> None:
        super().check_settings(motors, baud, watchdog_s)
        for motor in motors:
            ends = [motor.zero + motor.sign * limit for limit in (motor.lower, motor.upper)]
            if motor.mode == "position" and not all(0 <= end < math.tau for end in ends):
                raise ValueError(
                    f"{motor.name}: its range crosses the encoder's wrap. Remount it, or move zero"
                )

    @classmethod
    def scan(cls, link: Link) -> list[Found]:
        bus, table = RegisterBus(link, cls.codec), cls.table
        tables = {
            i: bus.read(i, 0, table.TABLE_SIZE, tries=2) for i in sorted(set(cls._roll_call(link, bus)))
        }
        return [
            Found(
                servo_id,
                survey.model_name(cls.models, table.MODEL_NUMBER.unpack(content)),
                round(table.INPUT_VOLTAGE.unpack(content) * VOLTS_PER_COUNT, 1),
                table.TEMPERATURE.unpack(content),
            )
            for servo_id, content in tables.items()
            if content
        ]

    def identify(self) -> None:
        """Read each servo's table and confirm its model, whether or not it is fit to run."""
        tables = {motor: self._bus.read(motor.id, 0, self.table.TABLE_SIZE, tries=3) for motor in self.motors}
        if missing := [str(motor) for motor, content in tables.items() if content is None]:
            raise Refusal(
                f"no answer on {self.link.name} from {', '.join(missing)}: check motor power, the cable, "
                f"the ids, and that the servos are set to {self.link.baud} baud"
            )
        self._tables = {motor: content for motor, content in tables.items() if content}
        for motor in self.motors:
            if (number := self.stored(motor, self.table.MODEL_NUMBER)) != motor.model.number:
                raise Refusal(
                    f"{motor} is {survey.model_name(self.models, number)}, but the robot file says "
                    f"{motor.model.name}: correct one of them"
                )

    def connect(self) -> None:
        self.identify()
        for motor, content in self._tables.items():
            self._check(motor, content)
            survey.check_servo(self.table, motor, content)

    @classmethod
    def wrap_angle(cls, motor: Motor) -> float:
        return cls.position_span * motor.model.position_step / (2 if cls.position_span > 2**16 else 1)

    def release(self) -> None:
        self._require(self.table.TORQUE_ENABLE, dict.fromkeys(self._ids, 0), "torque off")

    def cut(self, motor: Motor) -> None:
        self._require(self.table.TORQUE_ENABLE, {motor.id: 0}, "torque off")

    def silent_motors(self) -> list[Motor]:
        answered = self._bus.read_each(self._ids, self.table.ID)
        suspects = [motor for motor in self.motors if motor.id not in answered]
        # On a noisy line one lost reply proves nothing.
        return [
            motor for motor in suspects if not self._bus.read(motor.id, self.table.ID.address, 1, tries=1)
        ]

    def stored(self, motor: Motor, register: Register) -> int:
        """Return a register as `identify` found it."""
        return register.unpack(self._tables[motor])

    def position_range(self, motor: Motor) -> tuple[int, int]:
        return survey.position_range(self.table, self._tables[motor])

    def return_delay_s(self, motor: Motor) -> float:
        return self.stored(motor, self.table.RETURN_DELAY) * RETURN_DELAY_STEP_S

    def poor_settings(self) -> list[Setting]:
        return [
            Setting(motor, self.table.RETURN_DELAY, 0, "return delay", f"adds {delay * 1e6:.0f} us a reply")
            for motor in self.motors
            if (delay := self.return_delay_s(motor))
        ]

    def store(self, settings: Iterable[Setting]) -> None:
        """Write settings to EEPROM, and read them back. Torque must be off."""
        settings = list(settings)
        ids = sorted({setting.motor.id for setting in settings})
        torque = self._bus.read_each(ids, self.table.TORQUE_ENABLE)
        if powered := [servo_id for servo_id in ids if torque.get(servo_id) != 0]:
            raise Refusal(
                f"EEPROM is written with torque off, and {self._name(powered)} may have it on: "
                "support the robot and cycle the motors' power"
            )
        self._write_eeprom(settings)
        self.identify()

    def recentre(self, motor: Motor, middle: int) -> int:
        """Move the homing offset, so that tick `middle` lies opposite the wrap. Return its new number."""
        raise Refusal(f"{motor} cannot be re-centred: remount its horn half a turn round")

    def _write_eeprom(self, settings: Sequence[Setting]) -> None:
        for setting in settings:
            self._require(setting.register, {setting.motor.id: setting.wanted}, f"its {setting.name}")

    @classmethod
    @abstractmethod
    def _roll_call(cls, link: Link, bus: RegisterBus) -> list[int]:
        """Return the ids that answer."""

    @abstractmethod
    def _check(self, motor: Motor, content: bytes) -> None:
        """Refuse what only this maker's servos can have wrong."""

    def _require(self, register: Register, values: Mapping[int, int], what: str) -> None:
        if failed := self._bus.write_confirmed(register, values):
            raise Refusal(f"{self._name(failed)} did not accept {what}: check the cable, and cycle its power")

    def _name(self, ids: Sequence[int]) -> str:
        return ", ".join(str(self._by_id[servo_id]) for servo_id in ids)
