"""Emulated X-series servos: the control table and its rules, as the maker's manual gives them."""

from typing import ClassVar

from firmware_bridge.device import Reply, Shaft
from firmware_bridge.dynamixel import codec, table
from firmware_bridge.dynamixel.codec import Error, Instruction
from firmware_bridge.motors import Mode, Motor
from firmware_bridge.servos.device import ServoDevice, TableServo
from firmware_bridge.servos.packets import BROADCAST, Packet
from firmware_bridge.servos.registers import Register

FIRMWARE_VERSION = 48
_READ_ONLY = (table.MODEL_NUMBER, table.FIRMWARE, table.HARDWARE_ERROR)
_GOAL_REGISTERS = (table.GOAL_PWM, *table.GOALS.values())


class Servo(TableServo):
    registers: ClassVar = table

    def __init__(self, motor: Motor, shaft: Shaft, baud: int) -> None:
        super().__init__(motor, shaft, baud)
        self.trip_cuts_torque = False
        self._folded_ticks = 0
        self[table.FIRMWARE] = FIRMWARE_VERSION
        self[table.TEMPERATURE_LIMIT], self[table.SHUTDOWN], self[table.PWM_LIMIT] = 80, 52, table.FULL_PWM
        self[table.CURRENT_LIMIT] = round(self.model.stall_torque / self.model.torque_step)
        self[table.VELOCITY_LIMIT] = round(self.model.no_load_speed / self.model.velocity_step)
        self.reboot()

    @property
    def alert(self) -> int:
        return codec.ALERT if self.table[table.HARDWARE_ERROR.address] else 0

    def advance(self, now: float) -> None:
        timeout = self[table.BUS_WATCHDOG] * table.WATCHDOG_STEP_S
        if 0 < timeout < now - self.fed_at and self[table.TORQUE_ENABLE]:
            self[table.BUS_WATCHDOG] = table.WATCHDOG_TRIPPED
            self[table.GOAL_POSITION] = self._ticks()
            self[table.GOAL_VELOCITY] = self[table.GOAL_CURRENT] = 0
            self[table.TORQUE_ENABLE] = int(not self.trip_cuts_torque)
            self._drive()

    def read(self, address: int, size: int) -> tuple[int, bytes]:
        if address + size > table.TABLE_SIZE:
            return Error.ACCESS | self.alert, b""
        if address + size > table.REALTIME_TICK.address:
            self[table.REALTIME_TICK] = int(self.fed_at * 1000) % 32768
            self[table.PRESENT_CURRENT] = round(self.shaft.torque / self.model.torque_step)
            self[table.PRESENT_VELOCITY] = round(self.shaft.velocity / self.model.velocity_step)
            self[table.PRESENT_POSITION] = self._ticks()
        return self.alert, bytes(self.table[address : address + size])

    def obey(self, request: Packet) -> tuple[int, bytes] | None:
        level_needed, error, data = 2, self.alert, b""
        if request.instruction == Instruction.PING:
            level_needed, data = 0, table.MODEL_NUMBER.pack(self.model.number) + bytes([self[table.FIRMWARE]])
        elif request.instruction == Instruction.READ:
            level_needed, (error, data) = 1, self.read(*codec.span(request.parameters)[:2])
        elif request.instruction == Instruction.WRITE:
            error = self.write(*codec.CODEC.write_entry(request.parameters))
        elif request.instruction == Instruction.REBOOT:
            self.reboot()
        else:
            error |= Error.INSTRUCTION
        if self[table.STATUS_RETURN_LEVEL] < level_needed or (request.id == BROADCAST and level_needed):
            return None
        return error, data

    @property
    def _shut_down(self) -> bool:
        return bool(self[table.HARDWARE_ERROR] & self[table.SHUTDOWN])

    def _boot(self) -> None:
        small = table.is_x330(self.model.name)
        self[table.STATUS_RETURN_LEVEL], self[table.POSITION_P_GAIN] = 2, 400 if small else 800
        self[table.INPUT_VOLTAGE], self[table.TEMPERATURE] = 50 if small else 120, 35
        self[table.GOAL_PWM] = self[table.PWM_LIMIT]
        self._fold()

    def _store(self, register: Register, value: int | None) -> Error:
        if value is None:
            return Error.LENGTH
        if error := self._objection(register, value):
            return error
        goal_starts_torque = register in _GOAL_REGISTERS and self[table.DRIVE_MODE] & table.TORQUE_ON_BY_GOAL
        if not self[table.TORQUE_ENABLE] and (
            goal_starts_torque or (register, value) == (table.TORQUE_ENABLE, 1)
        ):
            self[table.TORQUE_ENABLE] = 1
            if self._mode == "position":
                self._fold()
            if self.goal_follows_at_torque_on:
                self[table.GOAL_POSITION] = self._ticks()
        self[register] = value
        if register == table.OPERATING_MODE:
            self[table.GOAL_PWM], self[table.GOAL_CURRENT] = self[table.PWM_LIMIT], self[table.CURRENT_LIMIT]
            self[table.PROFILE_ACCELERATION] = self[table.PROFILE_VELOCITY] = 0
            self._fold()
        return Error.NONE

    def _objection(self, register: Register, value: int) -> Error:
        locked = register.address < table.FIRST_RAM_ADDRESS and self[table.TORQUE_ENABLE]
        if locked or register in _READ_ONLY or register.address >= table.REALTIME_TICK.address:
            return Error.ACCESS
        if register in _GOAL_REGISTERS:
            if self[table.BUS_WATCHDOG] == table.WATCHDOG_TRIPPED:
                return Error.RANGE
            if register == table.GOAL_POSITION:
                inside = self[table.MIN_POSITION] <= value <= self[table.MAX_POSITION]
            else:
                limits = {table.GOAL_VELOCITY: table.VELOCITY_LIMIT, table.GOAL_CURRENT: table.CURRENT_LIMIT}
                inside = abs(value) <= self[limits.get(register, table.PWM_LIMIT)]
            return Error.NONE if inside else Error.LIMIT
        out_of_range = (
            (register == table.OPERATING_MODE and value not in self._modes)
            or (register == table.BUS_WATCHDOG and value < 0)
            or (register == table.TORQUE_ENABLE and value > (0 if self._shut_down else 1))
        )
        return Error.RANGE if out_of_range else Error.NONE

    @property
    def _mode(self) -> Mode:
        return self._modes[self.table[table.OPERATING_MODE.address]]

    @property
    def _ticks_at_shaft_zero(self) -> int:
        offset = self[table.HOMING_OFFSET]
        ignored = self._mode == "position" and abs(offset) > table.LARGEST_HOMING_OFFSET
        return (0 if ignored else offset) - self._folded_ticks

    def _ticks(self) -> int:
        counted = round(self.shaft.position / self.model.position_step) + self._ticks_at_shaft_zero
        return (counted + 2**31) % 2**32 - 2**31

    def _fold(self) -> None:
        turns = round(self.shaft.position / self.model.position_step) // table.TICKS_PER_TURN
        self._folded_ticks = turns * table.TICKS_PER_TURN

    def _drive(self) -> None:
        mode = self._mode
        counts = self[table.GOALS[mode]] - (self._ticks_at_shaft_zero if mode == "position" else 0)
        self.shaft.mode = mode if self.table[table.TORQUE_ENABLE.address] else None
        self.shaft.goal = counts * self.model.command_step(mode)


class DynamixelDevice(ServoDevice[Servo]):
    codec = codec.CODEC
    servo = Servo

    def advance(self, now: float) -> None:
        for servo in self.servos:
            servo.advance(now)

    def _answer(self, request: Packet, servos: dict[int, Servo]) -> list[Reply]:
        if request.instruction in (Instruction.SYNC_READ, Instruction.FAST_SYNC_READ):
            servos = {
                servo_id: servo for servo_id, servo in servos.items() if servo[table.STATUS_RETURN_LEVEL]
            }
        if request.instruction != Instruction.FAST_SYNC_READ:
            return super()._answer(request, servos)
        able = {i: s for i, s in servos.items() if table.has_fast_sync_read(s.model.name, s[table.FIRMWARE])}
        answers, (_, size, ids) = self._sync_answers(request, able), codec.span(request.parameters)
        if not answers or len(answers[0][2]) != size:
            return []
        return [Reply(codec.fast_status(answers, len(ids), size), servos[answers[0][0]].return_delay_s)]

    def _ignores(self, address: int) -> bool:
        return super()._ignores(address) or (self.ignores_watchdog and address == table.BUS_WATCHDOG.address)
