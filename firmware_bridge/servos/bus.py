"""Register reads and writes for a group of servos on one link."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import TypeVar

from firmware_bridge.driver import PATIENCE_S, TRIES
from firmware_bridge.link import Link, wire_seconds
from firmware_bridge.servos.packets import RECORD_OVERHEAD, SYNC_READ, Codec, Packet
from firmware_bridge.servos.registers import Register

T = TypeVar("T")
HEARD_BYTES = 1024


class RegisterBus:
    def __init__(self, link: Link, codec: Codec) -> None:
        self._link, self._codec, self._split = link, codec, codec.split
        self._recent_sizes: deque[int] = deque(maxlen=2)
        self.sync_read_instruction = SYNC_READ
        self.received_at = 0
        self._heard = b""

    def ask(self, request: bytes) -> None:
        stale = self._link.read(0)
        self._link.write(request)
        self._keep(stale)

    def wait(self, deadline: int, answer: Callable[[list[Packet]], T | None]) -> T | None:
        """Read until `answer` finds what it wants among the packets so far."""
        packets: list[Packet] = []
        tail = b""
        while data := self._link.read(deadline):
            self.received_at = self._link.now()
            self._keep(data)
            arrived, tail = self._split(tail + data)
            packets += arrived
            if arrived and (found := answer(packets)) is not None:
                return found
            if self.received_at > deadline:
                break
        return None

    def read(self, servo_id: int, address: int, size: int, tries: int = TRIES) -> bytes | None:
        request = self._codec.read(servo_id, address, size)
        # Where a status is not marked as one, the echo of a request would pass for its answer.
        echo = self._split(request)[0]

        def answer(packets: list[Packet]) -> bytes | None:
            return self._codec.records([p for p in packets if p not in echo], bytes([servo_id]), size)

        for _ in range(tries):
            self.ask(request)
            if record := self.wait(self.patience(size), answer):
                return record[2:-2]
        return None

    def read_all(self, ids: Sequence[int], register: Register) -> dict[int, int] | None:
        """Read one register from every servo in one exchange, or return None."""
        answer = self.ask_all(ids, register)
        return self.wait(self.patience(len(ids) * (self._recent_sizes[-1] + 1)), answer)

    def ask_all(
        self, ids: Sequence[int], register: Register
    ) -> Callable[[list[Packet]], dict[int, int] | None]:
        """Send a Sync Read, and return what finds its answer among packets."""
        size = self._distinct_size(register)
        self.ask(self._codec.sync_read(ids, register.address, size, self.sync_read_instruction))
        self._heard, stride = b"", size + RECORD_OVERHEAD

        def answer(packets: list[Packet]) -> dict[int, int] | None:
            if (found := self._codec.records(packets, bytes(ids), size)) is None:
                return None
            return {i: register.unpack(found[n * stride + 2 :], register.address) for n, i in enumerate(ids)}

        return answer

    def heard(self) -> list[Packet]:
        """Return the first packets since `ask_all`, even those that came too late or during other work."""
        return self._split(self._heard)[0]

    def read_each(self, ids: Sequence[int], register: Register) -> dict[int, int]:
        """Read one register from those servos that answer. A silent one may mute a Sync Read after it."""
        if not ids:
            return {}
        if (values := self.read_all(ids, register)) is not None:
            return values
        size = self._distinct_size(register)
        answers = {i: self.read(i, register.address, size, tries=1) for i in ids}
        return {i: register.unpack(data, register.address) for i, data in answers.items() if data}

    def write(self, register: Register, values: Mapping[int, int]) -> None:
        if values:
            data = {servo_id: register.pack(value) for servo_id, value in values.items()}
            self._link.write(self._codec.sync_write(register.address, register.size, data))

    def write_confirmed(self, register: Register, values: Mapping[int, int]) -> list[int]:
        """Write until the values read back. Return the ids for which they never did."""
        pending = dict(values)
        for _ in range(TRIES):
            self.write(register, pending)
            stored = self.read_each(list(pending), register)
            pending = {i: value for i, value in pending.items() if stored.get(i) != value}
        return list(pending)

    def patience(self, size: int) -> int:
        """Return the deadline for a reply with this much data."""
        return self._link.now() + round((PATIENCE_S + wire_seconds(8 * size + 40, self._link.baud)) * 1e9)

    def _keep(self, data: bytes) -> None:
        if len(self._heard) < HEARD_BYTES:
            self._heard += data

    def _distinct_size(self, register: Register) -> int:
        """A reply does not name its register, so its size must set it apart from a late or doubled one."""
        size = next(size for size in count(register.size) if size not in self._recent_sizes)
        self._recent_sizes.append(size)
        return size
