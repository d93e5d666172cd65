"""Emulated servos: a control table each, and the instructions that reach it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Generic, TypeVar

from firmware_bridge.device import Device, Reply, Shaft
from firmware_bridge.link import wire_seconds
from firmware_bridge.motors import Motor
from firmware_bridge.servos.packets import BROADCAST, SYNC_READ, SYNC_WRITE, Codec, Packet
from firmware_bridge.servos.registers import RETURN_DELAY_STEP_S, TICKS_PER_TURN, ControlTable, Register

BYTE_GAP_S = 1.5e-3
"""A pause this long inside a request makes a servo drop it."""
OVERHEAT = 0x04


class TableServo(ABC):
    """One servo, set up for its robot file: right id, baud rate and mode, and no return delay.

    Where the maker is silent, the default is the behaviour that is worse for a careless host.
    """

    registers: ClassVar[ControlTable]

    def __init__(self, motor: Motor, shaft: Shaft, baud: int) -> None:
        self.model, self.shaft, table = motor.model, shaft, self.registers
        self.goal_follows_at_torque_on = False
        self.fed_at = 0.0
        self.table = bytearray(table.TABLE_SIZE)
        self._by_address = {r.address: r for r in vars(table).values() if isinstance(r, Register)}
        self._modes = {number: mode for mode, number in table.OPERATING_MODES.items()}
        self[table.MODEL_NUMBER], self[table.ID] = self.model.number, motor.id
        self[table.BAUD_RATE] = table.BAUDS.index(baud)
        self[table.OPERATING_MODE] = table.OPERATING_MODES[motor.mode]
        self[table.MAX_POSITION] = TICKS_PER_TURN - 1

    def __getitem__(self, register: Register) -> int:
        return register.unpack(self.table)

    def __setitem__(self, register: Register, value: int) -> None:
        self.table[register.address : register.address + register.size] = register.pack(value)

    @property
    def return_delay_s(self) -> float:
        return self[self.registers.RETURN_DELAY] * RETURN_DELAY_STEP_S

    def reboot(self) -> None:
        first = self.registers.FIRST_RAM_ADDRESS
        self.table[first:] = bytes(len(self.table) - first)
        self._boot()
        self._drive()

    def raise_alarm(self, bits: int) -> None:
        self[self.registers.HARDWARE_ERROR] |= bits
        if self._shut_down:
            self[self.registers.TORQUE_ENABLE] = 0
            self._drive()

    def write(self, address: int, data: bytes) -> int:
        """Store consecutive registers, and return the status packet's error byte."""
        error = 0
        while data and not error:
            register = self._by_address.get(address, Register(address, 1))
            error = self._store(
                register, register.unpack(data, address) if data[register.size - 1 :] else None
            )
            address, data = address + register.size, data[register.size :]
        self._drive()
        return error | self.alert

    @property
    @abstractmethod
    def alert(self) -> int:
        """The bits that a hardware error adds to each status packet."""

    @abstractmethod
    def read(self, address: int, size: int) -> tuple[int, bytes]:
        """Return the status packet's error byte and data."""

    @abstractmethod
    def obey(self, request: Packet) -> tuple[int, bytes] | None:
        """Carry out an instruction to this servo. Return error byte and data, if a status is due."""

    @property
    @abstractmethod
    def _shut_down(self) -> bool:
        """Whether an alarm keeps torque off."""

    @abstractmethod
    def _boot(self) -> None:
        """Give the cleared RAM its defaults."""

    @abstractmethod
    def _store(self, register: Register, value: int | None) -> int:
        """Return an error, or 0. The value is None if the data ended inside the register."""

    @abstractmethod
    def _drive(self) -> None:
        """Pass the table's mode and goal on to the shaft."""


S = TypeVar("S", bound=TableServo)


class ServoDevice(Device, Generic[S]):
    codec: ClassVar[Codec]
    servo: type[S]

    def __init__(self, motors: Sequence[Motor], shafts: Sequence[Shaft], baud: int) -> None:
        super().__init__(motors, shafts, baud)
        self.servos = [self.servo(motor, shaft, baud) for motor, shaft in zip(motors, shafts, strict=True)]
        self.absence_mutes_the_rest = True
        """Whether, in a Sync Read, each servo waits for the one before it."""
        self._tail, self._heard_at = b"", 0.0

    def receive(self, data: bytes, now: float) -> list[Reply]:
        gap = now - self._heard_at - wire_seconds(len(data), self.baud)
        packets, self._tail = self.codec.split((self._tail if gap <= BYTE_GAP_S else b"") + data)
        self._heard_at = now
        requests = [packet for packet in packets if packet.instruction != self.codec.status_instruction]
        return [reply for request in requests for reply in self._answer(request, self._hearers(request, now))]

    def raise_alarm(self, index: int) -> None:
        self.servos[index].raise_alarm(OVERHEAT)

    def brown_out(self, index: int) -> None:
        self.servos[index].reboot()

    def _hearers(self, request: Packet, now: float) -> dict[int, S]:
        id_address, hearers = self.servo.registers.ID.address, {}
        for index, servo in enumerate(self.servos):
            if index not in self.silent and request.id in (BROADCAST, servo.table[id_address]):
                hearers[servo.table[id_address]] = servo
                servo.fed_at = now
        return hearers

    def _answer(self, request: Packet, servos: dict[int, S]) -> list[Reply]:
        if request.instruction == SYNC_WRITE:
            address, _, entries = self.codec.sync_write_entries(request.parameters)
            for servo_id in () if self._ignores(address) else entries.keys() & servos.keys():
                servos[servo_id].write(address, entries[servo_id])
            return []
        if request.instruction == SYNC_READ:
            answers = self._sync_answers(request, servos)
        else:
            outcomes = {servo_id: servo.obey(request) for servo_id, servo in sorted(servos.items())}
            answers = [(servo_id, *outcome) for servo_id, outcome in outcomes.items() if outcome]
        return [Reply(self.codec.status(*answer), servos[answer[0]].return_delay_s) for answer in answers]

    def _sync_answers(self, request: Packet, servos: dict[int, S]) -> list[tuple[int, int, bytes]]:
        address, size, ids = self.codec.span(request.parameters)
        answers = []
        for servo_id in ids:
            if servo_id in servos:
                answers.append((servo_id, *servos[servo_id].read(address, size)))
            elif self.absence_mutes_the_rest:
                break
        return answers

    def _ignores(self, address: int) -> bool:
        goals = self.servo.registers.GOALS.values()
        return self.ignores_goals and any(register.address == address for register in goals)
