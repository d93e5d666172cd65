"""Frames and the records in them, for both ends of the wire. No I/O."""

import struct
from enum import IntEnum
from typing import NamedTuple
from zlib import crc32

from firmware_bridge.motors import Mode

VERSION = 1
MAX_JOINTS = 64
ONE = 1 << 16
"""Counts in a radian, a radian a second or a newton metre."""
LEAST, MOST = -(1 << 31), (1 << 31) - 1
REPLY = 0x80
"""Set in the kind of every reply, so that neither end takes its own echo for the other's word."""

HEADER = struct.Struct("<BHB")
"""Kind, sequence number, joint count."""
STATUS = struct.Struct("<IHB")
"""The board's microseconds, the last command that it applied, and its phase."""
SAMPLE = struct.Struct("<Biee")
"""Faults, position, velocity, torque."""
DRIVE = struct.Struct("<BBii")
LIMITS = struct.Struct("<Biiii")
CONDITION = struct.Struct("<BHB")
"""Faults, hundredths of a volt, degrees Celsius."""
WATCHDOG = struct.Struct("<H")
GOAL = struct.Struct("<i")
CRC_SIZE = 4
LONGEST_BODY = 1 + MAX_JOINTS * (LIMITS.size + CONDITION.size)

OFF, POSITION, VELOCITY, TORQUE = 0, 1, 2, 4
MODES: dict[Mode, int] = {"position": POSITION, "velocity": VELOCITY, "torque": TORQUE}
TOO_HOT, SILENT = 0x01, 0x80
ALARMS = {
    TOO_HOT: "overheating",
    0x02: "overcurrent",
    0x04: "a bad supply voltage",
    0x78: "a board's own fault",
}

_RUN = 254
_CODES = [bytes([length + 1]) for length in range(_RUN + 1)]


class Kind(IntEnum):
    HELLO = 1
    SETUP = 2
    ARM = 3
    POLL = 4
    COMMAND = 5
    HOLD = 6
    RELEASE = 7
    REPORT = 8
    NOTHING = 0x7F


class Phase(IntEnum):
    IDLE = 0
    RUNNING = 1
    HOLDING = 2
    TRIPPED = 3


class Message(NamedTuple):
    kind: int
    sequence: int
    joints: int
    body: bytes = b""


class Limits(NamedTuple):
    """What a board allows a joint, or what a host asks for it. In counts, at the shaft."""

    modes: int = POSITION | VELOCITY | TORQUE
    lower: int = LEAST
    upper: int = MOST
    max_speed: int = MOST
    max_torque: int = MOST


class Drive(NamedTuple):
    """What a board is doing with one joint."""

    faults: int
    mode: int
    goal: int
    position: int


def saturated(value: float) -> int:
    """Return an SI value in counts. An infinite limit becomes the end of the range, which means none."""
    return round(min(max(value * ONE, LEAST), MOST))


def alarms_in(faults: int) -> str:
    return " and ".join(name for bits, name in ALARMS.items() if faults & bits)


def frame_size(body_size: int) -> int:
    """Return the most bytes that a body of this size puts on the wire."""
    content = HEADER.size + body_size + CRC_SIZE
    return content + content // _RUN + 3


_LONGEST_FRAME = frame_size(LONGEST_BODY)


def frame(kind: int, sequence: int, joints: int, body: bytes = b"") -> bytes:
    content = HEADER.pack(kind, sequence, joints) + body
    return b"\0" + stuff(content + crc32(content).to_bytes(CRC_SIZE, "little")) + b"\0"


def split(buffer: bytes) -> tuple[list[Message], bytes]:
    """Return the intact messages, and the tail to put before the next bytes."""
    *pieces, tail = buffer.split(b"\0")
    messages = []
    for piece in pieces:
        if HEADER.size + CRC_SIZE < len(piece) <= _LONGEST_FRAME and (content := unstuff(piece)):
            checked = content[:-CRC_SIZE]
            if crc32(checked) == int.from_bytes(content[-CRC_SIZE:], "little"):
                kind, sequence, joints = HEADER.unpack_from(checked)
                messages.append(Message(kind, sequence, joints, checked[HEADER.size :]))
    # What is kept of an overlong piece is still too long to be believed.
    return messages, tail[: _LONGEST_FRAME + 1]


def stuff(content: bytes) -> bytes:
    """Consistent overhead byte stuffing (COBS): each run of non-zero bytes follows its length plus one."""
    parts: list[bytes] = []
    for run in content.split(b"\0"):
        while len(run) >= _RUN:
            parts += (_CODES[_RUN], run[:_RUN])
            run = run[_RUN:]
        parts += (_CODES[len(run)], run)
    return b"".join(parts)


def unstuff(piece: bytes) -> bytes | None:
    """Undo `stuff` on bytes that hold no zero. Return None if the last run is cut short."""
    content, at, end, spare = bytearray(piece), 0, len(piece), [0]
    while at < end:
        code, content[at] = piece[at], 0
        at += code
        if code > _RUN and at < end:
            spare.append(at)
    for index in reversed(spare):
        del content[index]
    return bytes(content) if at == end else None
