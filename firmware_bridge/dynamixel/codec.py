"""Protocol 2.0 frames, for both ends of the wire. No I/O."""

import struct
from collections.abc import Iterable, Sequence
from enum import IntEnum

from fastcrc.crc16 import umts as crc

from firmware_bridge.servos.packets import BROADCAST, Codec, Packet, splitter

HEADER = b"\xff\xff\xfd\x00"
ALERT = 0x80
MAX_LENGTH = 2048
"""The longest LEN that is believed. A longer one is noise."""
PREFIX_SIZE = 7
_MARK, _STUFFED_MARK = HEADER[:3], HEADER[:3] + b"\xfd"
_STATUS = 0x55


class Instruction(IntEnum):
    PING = 0x01
    READ = 0x02
    WRITE = 0x03
    REBOOT = 0x08
    STATUS = _STATUS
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


def frame(servo_id: int, instruction: int, parameters: bytes = b"") -> bytes:
    body = parameters.replace(_MARK, _STUFFED_MARK)
    return _sealed(_opening(servo_id, instruction, len(body)) + body)


def sync_read(ids: Iterable[int], address: int, size: int, fast: bool) -> bytes:
    return CODEC.sync_read(ids, address, size, Instruction.FAST_SYNC_READ if fast else Instruction.SYNC_READ)


def status(servo_id: int, error: int, data: bytes = b"") -> bytes:
    return frame(servo_id, Instruction.STATUS, bytes([error]) + data)


def fast_status(answers: Sequence[tuple[int, int, bytes]], asked: int, size: int) -> bytes:
    """Return the shared frame for (id, error, data) answers. Fewer than `asked` leave it cut short."""
    reply = _opening(BROADCAST, Instruction.STATUS, asked * (size + 4) - 2)
    for servo_id, error, data in answers:
        reply = _sealed(reply + bytes([error, servo_id]) + data)
    return reply


def records(packets: Iterable[Packet], ids: bytes, size: int) -> bytes | None:
    """Return the answer to a Sync Read of either kind, once `packets` hold all of it.

    The layout is that of a Fast Sync Read: error, id, data and two spare bytes for each servo.
    """
    stride, singles = size + 4, {}
    for servo_id, instruction, parameters in packets:
        if instruction != _STATUS:
            continue
        if servo_id == BROADCAST:
            if len(parameters) == len(ids) * stride - 2 and parameters[1::stride] == ids:
                return parameters + b"\0\0"
        elif len(parameters) == size + 1:
            singles[servo_id] = bytes([parameters[0], servo_id]) + parameters[1:] + b"\0\0"
    return b"".join(singles[i] for i in ids) if all(i in singles for i in ids) else None


def _opened(content: bytes) -> Packet | None:
    if crc(content[:-2]) != content[-2] | content[-1] << 8:
        return None
    servo_id, instruction, parameters = content[4], content[PREFIX_SIZE], content[PREFIX_SIZE + 1 : -2]
    # The shared reply to a Fast Sync Read is the one frame that is never stuffed.
    if servo_id != BROADCAST or instruction != _STATUS:
        parameters = parameters.replace(_STUFFED_MARK, _MARK)
    return Packet(servo_id, instruction, parameters)


def _opening(servo_id: int, instruction: int, parameter_count: int) -> bytes:
    return struct.pack("<4sBHB", HEADER, servo_id, parameter_count + 3, instruction)


def _sealed(content: bytes) -> bytes:
    return content + crc(content).to_bytes(2, "little")


split = splitter(HEADER, struct.Struct("<5xH"), range(3, MAX_LENGTH + 1), _opened)
CODEC = Codec("H", frame, _STATUS, status, split, records)
read, write, sync_write = CODEC.read, CODEC.write, CODEC.sync_write
span, sync_write_entries = CODEC.span, CODEC.sync_write_entries
