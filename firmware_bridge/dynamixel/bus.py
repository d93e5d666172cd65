"""Register reads and writes for a group of servos on one link."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from firmware_bridge.dynamixel import codec
from firmware_bridge.dynamixel.codec import Instruction, Packet
from firmware_bridge.dynamixel.table import Register
from firmware_bridge.link import Link, wire_seconds

T = TypeVar("T")
TRIES = 5
PATIENCE_S = 0.025
"""Covers the 16 ms for which a USB adapter may hold a reply back."""


class RegisterBus:
    def __init__(self, link: Link) -> None:
        self._link = link
        self.fast = False
        self.received_at = 0

    def ask(self, request: bytes) -> None:
        self._link.read(0)
        self._link.write(request)

    def wait(self, deadline: int, answer: Callable[[list[Packet]], T | None]) -> T | None:
        """Read until `answer` finds what it wants among the packets so far."""
        packets: list[Packet] = []
        tail = b""
        while data := self._link.read(deadline):
            self.received_at = self._link.now()
            arrived, tail = codec.split(tail + data)
            packets += arrived
            if arrived and (found := answer(packets)) is not None:
                return found
            if self.received_at > deadline:
                break
        return None

    def read(self, servo_id: int, address: int, size: int, tries: int = TRIES) -> bytes | None:
        def data(packets: list[Packet]) -> bytes | None:
            wanted = (servo_id, Instruction.STATUS, size + 1)
            return next((p.parameters[1:] for p in packets if (*p[:2], len(p.parameters)) == wanted), None)

        for _ in range(tries):
            self.ask(codec.read(servo_id, address, size))
            if (found := self.wait(self._patience(size), data)) is not None:
                return found
        return None

    def read_all(self, ids: Sequence[int], register: Register, deadline: int = 0) -> dict[int, int] | None:
        """Read one register from every servo in one exchange, or return None."""
        self.ask(codec.sync_read(ids, register.address, register.size, self.fast))
        deadline = deadline or self._patience(len(ids) * register.size)
        found = self.wait(deadline, lambda packets: codec.records(packets, bytes(ids), register.size))
        if found is None:
            return None
        stride = register.size + 4
        return {i: register.unpack(found[n * stride + 2 :], register.address) for n, i in enumerate(ids)}

    def read_each(self, ids: Sequence[int], register: Register) -> dict[int, int]:
        """Read one register from those servos that answer. A silent one may mute a Sync Read after it."""
        if (values := self.read_all(ids, register)) is not None:
            return values
        answers = {i: self.read(i, register.address, register.size, tries=1) for i in ids}
        return {i: register.unpack(data, register.address) for i, data in answers.items() if data}

    def write_confirmed(self, register: Register, values: Mapping[int, int]) -> list[int]:
        """Write until the values read back. Return the ids for which they never did."""
        pending = dict(values)
        for _ in range(TRIES):
            if not pending:
                break
            data = {servo_id: register.pack(value) for servo_id, value in pending.items()}
            self._link.write(codec.sync_write(register.address, register.size, data))
            stored = self.read_each(list(pending), register)
            pending = {
                servo_id: value for servo_id, value in pending.items() if stored.get(servo_id) != value
            }
        return list(pending)

    def _patience(self, size: int) -> int:
        return self._link.now() + round((PATIENCE_S + wire_seconds(8 * size + 40, self._link.baud)) * 1e9)
