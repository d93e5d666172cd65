"""STS frames, for both ends of the wire. No I/O.

A status has its error byte where a request has its instruction. Nothing else tells the two apart.
"""

import struct
from collections.abc import Iterable

from firmware_bridge.servos.packets import BROADCAST, Codec, Packet, splitter

HEADER = b"\xff\xff"
MAX_LENGTH = 255


def frame(servo_id: int, instruction: int, parameters: bytes = b"") -> bytes:
    body = bytes((servo_id, len(parameters) + 2, instruction)) + parameters
    return b"%b%b%c" % (HEADER, body, ~sum(body) & 0xFF)


def records(packets: Iterable[Packet], ids: bytes, size: int) -> bytes | None:
    """Return error, id, data and two spare bytes for each servo, once `packets` hold all their answers."""
    answers = {packet.id: packet for packet in packets if len(packet.parameters) == size}
    try:
        return b"".join(
            [b"%c%c%b\0\0" % (error, i, data) for i, error, data in map(answers.__getitem__, ids)]
        )
    except KeyError:
        return None


def _opened(content: bytes) -> Packet | None:
    if sum(content[2:]) & 0xFF != 0xFF or content[2] > BROADCAST:
        return None
    return Packet(content[2], content[4], content[5:-1])


status = frame
split = splitter(HEADER, struct.Struct("3xB"), range(2, MAX_LENGTH + 1), _opened)
CODEC = Codec("B", frame, 0, status, split, records)
