"""Lines of the ASCII protocol, for both ends of the wire. No I/O."""

import re
from functools import reduce
from operator import xor

from firmware_bridge.motors import Mode

MAX_LINE = 256
SPOILER = b"*999\n"
"""Ends half a line with an impossible checksum. A bare newline would turn `p 0 12.5` into a move to 1."""
COMMENT = b";"
FEEDBACK = re.compile(rb"-?\d+\.\d+ -?\d+\.\d+")
INTEGER = re.compile(rb"\d+")
VALUE = re.compile(rb"-?(?:\d+\.?\d*|inf|nan)|invalid property")
# A feed-forward term that is left out keeps its old value.
SETPOINTS: dict[Mode, bytes] = {
    "position": b"p %d %.5f 0 0",
    "velocity": b"v %d %.4f 0",
    "torque": b"c %d %.4f",
}
_CHECKSUMS = [b"%d" % value for value in range(256)]
_LINE_END = re.compile(rb"[\r\n!]")


def line(text: bytes, end: bytes = b"\n") -> bytes:
    return b"%s*%d%s" % (text, reduce(xor, text, 0), end)


def read(path: str) -> bytes:
    return line(f"r {path}".encode())


def write(path: str, value: float) -> bytes:
    return line(f"w {path} {value:.6g}".encode())


def feedback(axis: int) -> bytes:
    return line(b"f %d" % axis)


def feed(axis: int) -> bytes:
    return line(b"u %d" % axis)


def setpoint_in(command: bytes) -> float:
    return float(command.partition(b"*")[0].split()[2])


def reply(text: bytes, checked: bool) -> bytes:
    return line(text, b"\r\n") if checked else text + b"\r\n"


def split_replies(buffer: bytes) -> tuple[list[bytes], bytes]:
    """Return the text of each line whose checksum is right, and the tail to put before the next bytes."""
    *lines, tail = buffer.split(b"\n")
    texts = []
    for whole in lines:
        text, _, checksum = whole.rstrip(b"\r").partition(b"*")
        if checksum == _CHECKSUMS[reduce(xor, text, 0)]:
            texts.append(text)
    return texts, tail[:MAX_LINE]


def split_commands(buffer: bytes) -> tuple[list[tuple[bytes, bool]], bytes]:
    """Return each command that firmware would run and whether it had a checksum, and the tail."""
    *lines, tail = _LINE_END.split(buffer)
    commands = []
    for whole in lines:
        text, _, rest = whole.partition(COMMENT)[0].partition(b"*")
        checksum = INTEGER.match(rest)
        if (
            text
            and len(whole) < MAX_LINE
            and (not rest or (checksum and int(checksum[0]) == reduce(xor, text)))
        ):
            commands.append((text, bool(rest)))
    return commands, tail[:MAX_LINE]
