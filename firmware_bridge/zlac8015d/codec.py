"""Modbus RTU frames, for both ends of the wire. No I/O."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from fastcrc.crc16 import modbus as crc

MAX_FRAME = 256
REFUSED = 0x80
"""Set in the function code of an exception reply."""
READ, WRITE_ONE, WRITE_MANY = 0x03, 0x06, 0x10
_HEAD = struct.Struct(">BBHH")
_SHORT_FRAME, _REFUSAL_FRAME = 8, 5


class Objection(IntEnum):
    FUNCTION = 1
    REGISTER = 2
    VALUE = 3


class Request(NamedTuple):
    address: int
    function: int
    register: int
    size: int
    """In registers."""
    values: tuple[int, ...]


def frame_gap_s(baud: int) -> float:
    """Return the silence that separates frames: 3.5 characters of 11 bits, and never under 1.75 ms."""
    return max(3.5 * 11 / baud, 1.75e-3)


def read(address: int, register: int, size: int) -> bytes:
    return _sealed(_HEAD.pack(address, READ, register, size))


def write(address: int, register: int, values: Sequence[int]) -> bytes:
    """Values are signed 16-bit numbers. Any other raises struct.error."""
    size = len(values)
    if size == 1:
        return _sealed(struct.pack(">BBHh", address, WRITE_ONE, register, *values))
    return _sealed(struct.pack(f">BBHHB{size}h", address, WRITE_MANY, register, size, 2 * size, *values))


def read_reply(address: int, values: Sequence[int]) -> bytes:
    """Values are stored modulo 2^16, so they may be signed or not."""
    words = [value & 0xFFFF for value in values]
    return _sealed(struct.pack(f">BBB{len(words)}H", address, READ, 2 * len(words), *words))


def acknowledgement(request: bytes) -> bytes:
    return _sealed(request[: _HEAD.size])


def refusal(request: bytes, objection: Objection) -> bytes:
    return _sealed(bytes([request[0], request[1] | REFUSED, objection]))


def reply_size(request: bytes) -> int:
    return 5 + 2 * request[5] if request[1] == READ else _SHORT_FRAME


def find_reply(heard: bytes, request: bytes) -> bytes | None:
    """Return the intact frame in `heard` that answers or refuses `request`.

    USB hides the silences that delimit frames, so a reply is known by its opening, length and CRC.
    """
    opening = request[:2] + bytes([2 * request[5]]) if request[1] == READ else request[: _HEAD.size]
    return _find(heard, opening, reply_size(request)) or _find(
        heard, bytes([request[0], request[1] | REFUSED]), _REFUSAL_FRAME
    )


def values_in(reply: bytes | None) -> tuple[int, ...] | None:
    """Return the signed registers of a reply to a read, or None for a refusal or no reply."""
    return struct.unpack_from(f">{reply[2] // 2}h", reply, 3) if reply and reply[1] == READ else None


def split_requests(burst: bytes) -> tuple[list[bytes], bytes]:
    """Return the intact requests with which a burst begins, and the rest. Only a silence ends junk."""
    frames = []
    while len(burst) >= _SHORT_FRAME:
        size = 9 + burst[6] if burst[1] == WRITE_MANY else _SHORT_FRAME
        if len(burst) < size or crc(burst[:size]):
            break
        frames.append(burst[:size])
        burst = burst[size:]
    return frames, burst[:MAX_FRAME]


def parse_request(frame: bytes) -> Request:
    address, function, register, size = _HEAD.unpack_from(frame)
    if function == WRITE_ONE:
        return Request(address, function, register, 1, struct.unpack_from(">h", frame, 4))
    values = struct.unpack_from(f">{frame[6] // 2}h", frame, 7) if function == WRITE_MANY else ()
    return Request(address, function, register, size, values)


def _find(heard: bytes, opening: bytes, size: int) -> bytes | None:
    start = heard.find(opening)
    while 0 <= start <= len(heard) - size:
        # The CRC of a frame that ends in its own CRC is zero.
        if not crc(frame := heard[start : start + size]):
            return frame
        start = heard.find(opening, start + 1)
    return None


def _sealed(content: bytes) -> bytes:
    return content + crc(content).to_bytes(2, "little")
