"""The instructions that both makers use. They differ in the envelope and in the width of an address."""

import struct
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

BROADCAST = 0xFE
PING, READ, WRITE, REBOOT, SYNC_READ, SYNC_WRITE = 0x01, 0x02, 0x03, 0x08, 0x82, 0x83
RECORD_OVERHEAD = 4
"""A record is one servo's answer: its error byte, its id, the data and two spare bytes."""


class Packet(NamedTuple):
    id: int
    instruction: int
    parameters: bytes


Split = Callable[[bytes], tuple[list[Packet], bytes]]


def splitter(
    header: bytes, prefix: struct.Struct, lengths: range, opened: Callable[[bytes], Packet | None]
) -> Split:
    """Make a parser. `prefix` reads the count of bytes that follow it, and `opened` checks a whole frame."""
    prefix_size, length_at = prefix.size, prefix.unpack_from

    def split(buffer: bytes) -> tuple[list[Packet], bytes]:
        """Return the intact packets, and the tail to put before the next bytes."""
        packets, position, unfinished, size = [], 0, None, len(buffer)
        while 0 <= (start := buffer.find(header, position)) <= size - prefix_size:
            (length,) = length_at(buffer, start)
            end = start + prefix_size + length
            position = start + 1
            if length not in lengths:
                continue
            if end > size:
                # Look on: if an intact packet follows, this header was noise or its sender fell silent.
                unfinished = start if unfinished is None else unfinished
            elif packet := opened(buffer[start:end]):
                packets.append(packet)
                if end == size:
                    return packets, b""
                position, unfinished = end, None
        return packets, buffer[max(position, size - prefix_size + 1) if unfinished is None else unfinished :]

    return split


class Codec:
    """One maker's frames. `word` is the struct code of an address or a size."""

    def __init__(
        self,
        word: str,
        frame: Callable[[int, int, bytes], bytes],
        status_instruction: int,
        status: Callable[[int, int, bytes], bytes],
        split: Split,
        records: Callable[[Iterable[Packet], bytes, int], bytes | None],
    ) -> None:
        self.frame, self.status_instruction, self.status = frame, status_instruction, status
        self.split, self.records = split, records
        self.span_format = f"<2{word}"
        self._address, self._span = struct.Struct(f"<{word}"), struct.Struct(self.span_format)

    def read(self, servo_id: int, address: int, size: int) -> bytes:
        return self.frame(servo_id, READ, self._span.pack(address, size))

    def write(self, servo_id: int, address: int, data: bytes) -> bytes:
        return self.frame(servo_id, WRITE, self._address.pack(address) + data)

    def sync_read(self, ids: Iterable[int], address: int, size: int, instruction: int = SYNC_READ) -> bytes:
        return self.frame(BROADCAST, instruction, self._span.pack(address, size) + bytes(ids))

    def sync_write(self, address: int, size: int, data: Mapping[int, bytes]) -> bytes:
        entries = b"".join(bytes([servo_id]) + value for servo_id, value in data.items())
        return self.frame(BROADCAST, SYNC_WRITE, self._span.pack(address, size) + entries)

    def span(self, parameters: bytes) -> tuple[int, int, bytes]:
        """Split parameters into address, size and the rest."""
        address, size = self._span.unpack_from(parameters.ljust(self._span.size, b"\0"))
        return address, size, parameters[self._span.size :]

    def write_entry(self, parameters: bytes) -> tuple[int, bytes]:
        """Split a Write's parameters into address and data."""
        return int.from_bytes(parameters[: self._address.size], "little"), parameters[self._address.size :]

    def sync_write_entries(self, parameters: bytes) -> tuple[int, int, dict[int, bytes]]:
        """Split a Sync Write's parameters into address, size and each servo's data."""
        address, size, rest = self.span(parameters)
        starts = range(0, len(rest), size + 1)
        return address, size, {rest[at]: rest[at + 1 : at + 1 + size] for at in starts}
