"""Emulated X-series servos: the control table and its rules, as the maker's manual gives them."""

from collections.abc import Sequence

from firmware_bridge.device import Device, Reply, Shaft
from firmware_bridge.dynamixel import codec, table
from firmware_bridge.dynamixel.codec import Error, Instruction, Packet
from firmware_bridge.dynamixel.table import Register
from firmware_bridge.link import wire_seconds
from firmware_bridge.motors import Mode, Motor

BYTE_GAP_S = 1.5e-3
FIRMWARE_VERSION = 48
OVERHEAT = 0x04
_MODES = {number: mode for mode, number in table.OPERATING_MODES.items()}
_REGISTERS = {r.address: r for r in vars(table).values() if isinstance(r, Register)}
_READ_ONLY = (table.MODEL_NUMBER, table.FIRMWARE, table.HARDWARE_ERROR)
_GOAL_REGISTERS = (table.GOAL_PWM, *table.GOALS.values())


class Servo:
    """One servo, set up for its robot file: right id, baud rate and mode, and no return delay.

    Where the manual is silent, the default is the behaviour that is worse for a careless host.
    """

    def __init__(self, motor: Motor, shaft: Shaft, baud: int) -> None:
        self.model, self.shaft = motor.model, shaft
        self.goal_follows_at_torque_on = False
        self.trip_cuts_torque = False
        self.fed_at = 0.0
        self.table = bytearray(table.TABLE_SIZE)
        self._folded_ticks = 0
        self[table.MODEL_NUMBER], self[table.FIRMWARE] = self.model.number, FIRMWARE_VERSION
        self[table.ID], self[table.BAUD_RATE] = motor.id, table.BAUDS.index(baud)
        self[table.OPERATING_MODE] = table.OPERATING_MODES[motor.mode]
        self[table.TEMPERATURE_LIMIT], self[table.SHUTDOWN], self[table.PWM_LIMIT] = 80, 52, table.FULL_PWM
        self[table.CURRENT_LIMIT] = round(self.model.stall_torque / self.model.torque_step)
        self[table.VELOCITY_LIMIT] = round(self.model.no_load_speed / self.model.velocity_step)
        self[table.MAX_POSITION] = table.TICKS_PER_TURN - 1
        self.reboot()

    def __getitem__(self, register: Register) -> int:
        return register.unpack(self.table)

    def __setitem__(self, register: Register, value: int) -> None:
        self.table[register.address : register.address + register.size] = register.pack(value)

    @property
    def alert(self) -> int:
        return codec.ALERT if self.table[table.HARDWARE_ERROR.address] else 0

    def reboot(self) -> None:
        self.table[table.FIRST_RAM_ADDRESS :] = bytes(table.TABLE_SIZE - table.FIRST_RAM_ADDRESS)
        self[table.STATUS_RETURN_LEVEL], self[table.POSITION_P_GAIN] = 2, 800
        self[table.INPUT_VOLTAGE], self[table.TEMPERATURE] = 120, 35
        self[table.GOAL_PWM] = self[table.PWM_LIMIT]
        self._fold()
        self._drive()

    def raise_alarm(self, bits: int) -> None:
        self[table.HARDWARE_ERROR] |= bits
        if bits & self[table.SHUTDOWN]:
            self[table.TORQUE_ENABLE] = 0
            self._drive()

    def advance(self, now: float) -> None:
        timeout = self[table.BUS_WATCHDOG] * table.WATCHDOG_STEP_S
        if 0 < timeout < now - self.fed_at and self[table.TORQUE_ENABLE]:
            self[table.BUS_WATCHDOG] = table.WATCHDOG_TRIPPED
            self[table.GOAL_POSITION], self[table.GOAL_VELOCITY], self[table.GOAL_CURRENT] = (
                self._ticks(),
                0,
                0,
            )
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

    def write(self, address: int, data: bytes) -> int:
        """Store consecutive registers, and return the status packet's error byte."""
        error = Error.NONE
        while data and not error:
            register = _REGISTERS.get(address, Register(address, 1))
            short = len(data) < register.size
            error = Error.LENGTH if short else self._store(register, register.unpack(data, address))
            address, data = address + register.size, data[register.size :]
        self._drive()
        return error | self.alert

    def _store(self, register: Register, value: int) -> Error:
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
        shut_down = self[table.HARDWARE_ERROR] & self[table.SHUTDOWN]
        out_of_range = (
            (register == table.OPERATING_MODE and value not in _MODES)
            or (register == table.BUS_WATCHDOG and value < 0)
            or (register == table.TORQUE_ENABLE and value > (0 if shut_down else 1))
        )
        return Error.RANGE if out_of_range else Error.NONE

    @property
    def _mode(self) -> Mode:
        return _MODES[self.table[table.OPERATING_MODE.address]]

    def _ticks(self) -> int:
        return round(self.shaft.position / self.model.position_step) - self._folded_ticks

    def _fold(self) -> None:
        self._folded_ticks += self._ticks() // table.TICKS_PER_TURN * table.TICKS_PER_TURN

    def _drive(self) -> None:
        mode = self._mode
        counts = self[table.GOALS[mode]] + (self._folded_ticks if mode == "position" else 0)
        self.shaft.mode = mode if self.table[table.TORQUE_ENABLE.address] else None
        self.shaft.goal = counts * self.model.command_step(mode)


class DynamixelDevice(Device):
    def __init__(self, motors: Sequence[Motor], shafts: Sequence[Shaft], baud: int) -> None:
        super().__init__(motors, shafts, baud)
        self.servos = [Servo(motor, shaft, baud) for motor, shaft in zip(motors, shafts, strict=True)]
        self._tail, self._heard_at = b"", 0.0

    def receive(self, data: bytes, now: float) -> list[Reply]:
        gap = now - self._heard_at - wire_seconds(len(data), self.baud)
        packets, self._tail = codec.split((self._tail if gap <= BYTE_GAP_S else b"") + data)
        self._heard_at = now
        requests = [packet for packet in packets if packet.instruction != Instruction.STATUS]
        return [reply for request in requests for reply in self._answer(request, now)]

    def advance(self, now: float) -> None:
        for servo in self.servos:
            servo.advance(now)

    def raise_alarm(self, index: int) -> None:
        self.servos[index].raise_alarm(OVERHEAT)

    def brown_out(self, index: int) -> None:
        self.servos[index].reboot()

    def _answer(self, request: Packet, now: float) -> list[Reply]:
        servos = {
            servo.table[table.ID.address]: servo
            for at, servo in enumerate(self.servos)
            if at not in self.silent
        }
        if request.id != codec.BROADCAST:
            servos = {request.id: servos[request.id]} if request.id in servos else {}
        for servo in servos.values():
            servo.fed_at = now
        if request.instruction == Instruction.SYNC_WRITE:
            address, _, entries = codec.sync_write_entries(request.parameters)
            ignored = _GOAL_REGISTERS * self.ignores_goals + (table.BUS_WATCHDOG,) * self.ignores_watchdog
            for servo_id in () if _REGISTERS.get(address) in ignored else entries.keys() & servos.keys():
                servos[servo_id].write(address, entries[servo_id])
            return []
        if request.instruction in (Instruction.SYNC_READ, Instruction.FAST_SYNC_READ):
            return _sync_read(request, servos)
        replies = [_single(request, servo_id, servo) for servo_id, servo in sorted(servos.items())]
        return [reply for reply in replies if reply]


def _single(request: Packet, servo_id: int, servo: Servo) -> Reply | None:
    level_needed, error, data = 2, servo.alert, b""
    if request.instruction == Instruction.PING:
        level_needed, data = 0, table.MODEL_NUMBER.pack(servo.model.number) + bytes([servo[table.FIRMWARE]])
    elif request.instruction == Instruction.READ:
        level_needed, (error, data) = 1, servo.read(*codec.span(request.parameters)[:2])
    elif request.instruction == Instruction.WRITE:
        error = servo.write(int.from_bytes(request.parameters[:2], "little"), request.parameters[2:])
    elif request.instruction == Instruction.REBOOT:
        servo.reboot()
    else:
        error |= Error.INSTRUCTION
    if servo[table.STATUS_RETURN_LEVEL] < level_needed or (request.id == codec.BROADCAST and level_needed):
        return None
    return Reply(codec.status(servo_id, error, data), _return_delay(servo))


def _sync_read(request: Packet, servos: dict[int, Servo]) -> list[Reply]:
    address, size, ids = codec.span(request.parameters)
    fast = request.instruction == Instruction.FAST_SYNC_READ
    answers = []
    for servo_id in ids:
        servo = servos.get(servo_id)
        # Each servo waits for the one before it, so one that is absent mutes the rest.
        if not servo or (fast and not table.has_fast_sync_read(servo.model.name, servo[table.FIRMWARE])):
            break
        answers.append((servo_id, *servo.read(address, size)))
    if fast and answers:
        return [Reply(codec.fast_status(answers, len(ids), size), _return_delay(servos[ids[0]]))]
    return [Reply(codec.status(*answer), _return_delay(servos[answer[0]])) for answer in answers]


def _return_delay(servo: Servo) -> float:
    return servo[table.RETURN_DELAY] * table.RETURN_DELAY_STEP_S
