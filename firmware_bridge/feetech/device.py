"""Emulated STS servos. They have no watchdog: the last goal stands for ever."""

from typing import ClassVar

from firmware_bridge.device import Shaft
from firmware_bridge.feetech import codec, table
from firmware_bridge.motors import Mode, Motor
from firmware_bridge.servos.device import ServoDevice, TableServo
from firmware_bridge.servos.packets import BROADCAST, PING, READ, REBOOT, WRITE, Packet
from firmware_bridge.servos.registers import TICKS_PER_TURN, Register

WRITABLE = range(table.ID.address, table.PRESENT_POSITION.address)
ADDRESS_SPACE = 256
LONGEST_READ = codec.MAX_LENGTH - 2


class Servo(TableServo):
    """Writes are never refused: what cannot be stored is dropped, and a goal past a limit is clipped."""

    registers: ClassVar = table

    def __init__(self, motor: Motor, shaft: Shaft, baud: int) -> None:
        super().__init__(motor, shaft, baud)
        self.goal_starts_torque = True
        self.torque_on_at_boot = False
        self.obeys_return_delay = True
        self._unsaved: dict[Register, int] = {}
        """What EEPROM still holds of the settings that were written while it was locked."""
        self[table.FIRMWARE] = int.from_bytes((3, 10), "little")
        self[table.RESPONSE_LEVEL], self[table.TEMPERATURE_LIMIT] = 1, 70
        self[table.MAX_TORQUE], self[table.POSITION_P_GAIN] = table.FULL_DRIVE, table.FACTORY_P_GAIN
        self[table.PHASE] = table.FINE_SPEED | table.ZERO_IS_TOP_SPEED
        self[table.PROTECTIONS] = sum(table.HARDWARE_ERRORS)
        self.reboot()

    @property
    def alert(self) -> int:
        return self.table[table.HARDWARE_ERROR.address]

    @property
    def return_delay_s(self) -> float:
        return super().return_delay_s * self.obeys_return_delay

    def read(self, address: int, size: int) -> tuple[int, bytes]:
        if address + size > table.PRESENT_POSITION.address:
            model, shaft = self.model, self.shaft
            drive = round((shaft.torque + model.damping * shaft.velocity) / model.torque_step)
            steps = round(shaft.velocity / model.velocity_step)
            self._set_clipped(table.PRESENT_POSITION, self._ticks())
            self._set_clipped(table.PRESENT_VELOCITY, steps * table.counts_per_velocity_step(self.table))
            self._set_clipped(table.PRESENT_LOAD, drive)
        content = bytes(self.table).ljust(ADDRESS_SPACE, b"\0")
        return self.alert, content[address : address + min(size, LONGEST_READ)]

    def obey(self, request: Packet) -> tuple[int, bytes] | None:
        outcome = None
        if request.instruction == PING:
            return self.alert, b""
        if request.instruction == READ:
            outcome = self.read(*codec.CODEC.span(request.parameters)[:2])
        elif request.instruction == WRITE:
            error = self.write(*codec.CODEC.write_entry(request.parameters))
            outcome = (error, b"") if self[table.RESPONSE_LEVEL] else None
        elif request.instruction == REBOOT:
            self.reboot()
        return None if request.id == BROADCAST else outcome

    @property
    def _shut_down(self) -> bool:
        return bool(self.alert & self[table.PROTECTIONS])

    def _boot(self) -> None:
        while self._unsaved:
            self.__setitem__(*self._unsaved.popitem())
        self[table.TORQUE_LIMIT], self[table.LOCK] = self[table.MAX_TORQUE], 1
        self[table.INPUT_VOLTAGE], self[table.TEMPERATURE] = 74 if "7.4" in self.model.name else 120, 35
        if self.torque_on_at_boot:
            self[table.TORQUE_ENABLE], self[table.GOAL_POSITION] = 1, self._ticks()

    def _store(self, register: Register, value: int | None) -> int:
        if value is None or register.address not in WRITABLE:
            return 0
        if (register, value) == (table.TORQUE_ENABLE, table.CENTRE_HERE):
            register, value = table.HOMING_OFFSET, self._shaft_ticks() % TICKS_PER_TURN - TICKS_PER_TURN // 2
        if register.address < table.FIRST_RAM_ADDRESS:
            if self[table.LOCK]:
                self._unsaved.setdefault(register, self[register])
            else:
                self._unsaved.pop(register, None)
        if register == table.TORQUE_ENABLE:
            self._switch_torque(value == 1)
            return 0
        if register == table.GOAL_POSITION and self.goal_starts_torque:
            self._switch_torque(True)
        self._set_clipped(register, value)
        return 0

    def _switch_torque(self, on: bool) -> None:
        if on and self.goal_follows_at_torque_on and not self[table.TORQUE_ENABLE]:
            self[table.GOAL_POSITION] = self._ticks()
        self[table.TORQUE_ENABLE] = on and not self._shut_down

    def _set_clipped(self, register: Register, value: int) -> None:
        largest = (1 << (register.sign_bit or 8 * register.size)) - 1
        self[register] = min(max(value, -largest), largest)

    @property
    def _mode(self) -> Mode | None:
        """None in the open-loop and stepping modes, which are not emulated."""
        return self._modes.get(self[table.OPERATING_MODE])

    def _shaft_ticks(self) -> int:
        return round(self.shaft.position / self.model.position_step)

    def _ticks(self) -> int:
        ticks = self._shaft_ticks() - self[table.HOMING_OFFSET]
        return ticks if self[table.PHASE] & table.MULTI_TURN else ticks % TICKS_PER_TURN

    def _drive(self) -> None:
        shaft, speed = self.shaft, self[table.GOAL_VELOCITY]
        shaft.mode = self._mode if self[table.TORQUE_ENABLE] else None
        if self._mode == "velocity":
            shaft.goal = round(speed / table.counts_per_velocity_step(self.table)) * self.model.velocity_step
            return
        goal = self[table.GOAL_POSITION]
        if self[table.MAX_POSITION]:
            goal = min(max(goal, self[table.MIN_POSITION]), self[table.MAX_POSITION])
        may_move = speed or self[table.PHASE] & table.ZERO_IS_TOP_SPEED
        # The servo never crosses its own wrap to reach a goal: it goes the long way round.
        shaft.goal = (
            self._shaft_ticks() + (goal - self._ticks() if may_move else 0)
        ) * self.model.position_step


class FeetechDevice(ServoDevice[Servo]):
    codec = codec.CODEC
    servo = Servo

    def advance(self, now: float) -> None:
        """Nothing in these servos depends on the time."""
