"""Protocol 2.0 frames, for both ends of the wire. No I/O."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from fastcrc.crc16 import umts as crc

HEADER = b"\xff\xff\xfd\x00"
BROADCAST = 0xFE
ALERT = 0x80
MAX_LENGTH = 2048
"""The longest LEN that is believed. A longer one is noise."""
PREFIX_SIZE = 7
_MARK, _STUFFED_MARK = HEADER[:3], HEADER[:3] + b"\xfd"
_ID_AND_LENGTH = struct.Struct("<BH")
_SPAN = struct.Struct("<HH")


class Instruction(IntEnum):
    PING = 0x01
    READ = 0x02
    WRITE = 0x03
    REBOOT = 0x08
    STATUS = 0x55
    SYNC_READ = 0x82
    SYNC_WRITE = 0x83
    FAST_SYNC_READ = 0x8A


class Error(IntEnum):
    NONE = 0
    INSTRUCTION = 2
    RANGE = 4
    LENGTH = 5
    LIMIT = 6
    ACCESS = 7


class Packet(NamedTuple):
    id: int
    instruction: int
    parameters: bytes


def frame(servo_id: int, instruction: int, parameters: bytes = b"") -> bytes:
    body = parameters.replace(_MARK, _STUFFED_MARK)
    return _sealed(_opening(servo_id, instruction, len(body)) + body)


def read(servo_id: int, address: int, size: int) -> bytes:
    return frame(servo_id, Instruction.READ, _SPAN.pack(address, size))


def write(servo_id: int, address: int, data: bytes) -> bytes:
    return frame(servo_id, Instruction.WRITE, address.to_bytes(2, "little") + data)


def sync_read(ids: Iterable[int], address: int, size: int, fast: bool) -> bytes:
    instruction = Instruction.FAST_SYNC_READ if fast else Instruction.SYNC_READ
    return frame(BROADCAST, instruction, _SPAN.pack(address, size) + bytes(ids))


def sync_write(address: int, size: int, data: Mapping[int, bytes]) -> bytes:
    entries = b"".join(bytes([servo_id]) + value for servo_id, value in data.items())
    return frame(BROADCAST, Instruction.SYNC_WRITE, _SPAN.pack(address, size) + entries)


def status(servo_id: int, error: int, data: bytes = b"") -> bytes:
    return frame(servo_id, Instruction.STATUS, bytes([error]) + data)


def fast_status(answers: Sequence[tuple[int, int, bytes]], asked: int, size: int) -> bytes:
    """Return the shared frame for (id, error, data) answers. Fewer than `asked` leave it cut short."""
    reply = _opening(BROADCAST, Instruction.STATUS, asked * (size + 4) - 2)
    for servo_id, error, data in answers:
        reply = _sealed(reply + bytes([error, servo_id]) + data)
    return reply


def span(parameters: bytes) -> tuple[int, int, bytes]:
    """Split parameters into address, size and the rest."""
    address, size = _SPAN.unpack_from(parameters.ljust(_SPAN.size, b"\0"))
    return address, size, parameters[_SPAN.size :]


def sync_write_entries(parameters: bytes) -> tuple[int, int, dict[int, bytes]]:
    """Split a Sync Write's parameters into address, size and each servo's data."""
    address, size, rest = span(parameters)
    return address, size, {rest[at]: rest[at + 1 : at + 1 + size] for at in range(0, len(rest), size + 1)}


def split(buffer: bytes) -> tuple[list[Packet], bytes]:
    """Return the intact packets, and the tail to put before the next bytes."""
    packets, position, unfinished = [], 0, None
    while 0 <= (start := buffer.find(HEADER, position)) <= len(buffer) - PREFIX_SIZE:
        servo_id, length = _ID_AND_LENGTH.unpack_from(buffer, start + len(HEADER))
        end = start + PREFIX_SIZE + length
        position = start + 1
        if not 3 <= length <= MAX_LENGTH:
            continue
        if end > len(buffer):
            # Look on: if an intact packet follows, this header was noise or its sender fell silent.
            unfinished = start if unfinished is None else unfinished
        elif crc(buffer[start : end - 2]) == buffer[end - 2] | buffer[end - 1] << 8:
            instruction, parameters = buffer[start + PREFIX_SIZE], buffer[start + PREFIX_SIZE + 1 : end - 2]
            if servo_id != BROADCAST or instruction != Instruction.STATUS:
                parameters = parameters.replace(_STUFFED_MARK, _MARK)
            packets.append(Packet(servo_id, instruction, parameters))
            position, unfinished = end, None
    keep = max(position, len(buffer) - PREFIX_SIZE + 1) if unfinished is None else unfinished
    return packets, buffer[keep:]


def records(packets: Iterable[Packet], ids: bytes, size: int) -> bytes | None:
    """Return the answer to a Sync Read of either kind, once `packets` hold all of it.

    The layout is that of a Fast Sync Read: error, id, data and two spare bytes for each servo.
    """
    stride, singles = size + 4, {}
    for servo_id, instruction, parameters in packets:
        if instruction != Instruction.STATUS:
            continue
        if servo_id == BROADCAST:
            if len(parameters) == len(ids) * stride - 2 and parameters[1::stride] == ids:
                return parameters + b"\0\0"
        elif len(parameters) == size + 1:
            singles[servo_id] = bytes([parameters[0], servo_id]) + parameters[1:] + b"\0\0"
    return b"".join(singles[i] for i in ids) if all(i in singles for i in ids) else None


def _opening(servo_id: int, instruction: int, parameter_count: int) -> bytes:
    return struct.pack("<4sBHB", HEADER, servo_id, parameter_count + 3, instruction)


def _sealed(content: bytes) -> bytes:
    return content + crc(content).to_bytes(2, "little")
