"""Both servo parsers against split, corrupt, repeated and noisy input."""

import random

import pytest

from firmware_bridge.dynamixel import codec as dynamixel
from firmware_bridge.feetech import codec as feetech

ROUNDS = 300


@pytest.fixture(params=[dynamixel, feetech], ids=["dynamixel", "feetech"])
def codec(request):
    return request.param


def frames(codec, draw, count):
    """Status frames whose data is rich in the bytes of a header."""
    alphabet = [*codec.HEADER, 1, 7, 0x55]
    return [
        codec.status(number + 1, 0, bytes(draw.choices(alphabet, k=draw.randrange(14))))
        for number in range(count)
    ]


def alone(codec, sent):
    return [codec.split(frame)[0][0] for frame in sent]


def fed(codec, draw, stream):
    """Parse a stream that arrives in pieces of random size. Return the packets and the longest tail."""
    packets, tail, longest = [], b"", 0
    while stream:
        size = draw.choice([1, 1, 2, 5, 64])
        arrived, tail = codec.split(tail + stream[:size])
        packets, stream, longest = packets + arrived, stream[size:], max(longest, len(tail))
    return packets, longest


def test_splitting_and_repeating_change_nothing(codec):
    draw = random.Random(0)
    for _ in range(ROUNDS):
        sent = draw.choices(frames(codec, draw, 4), k=6)
        assert fed(codec, draw, b"".join(sent))[0] == alone(codec, sent)


def test_no_flipped_bit_gets_through_and_the_next_frames_do(codec):
    draw = random.Random(1)
    for _ in range(20):
        first, *rest = frames(codec, draw, 3)
        for bit in range(8 * len(first)):
            damaged = bytearray(first)
            damaged[bit // 8] ^= 1 << bit % 8
            packets = fed(codec, draw, bytes(damaged) + b"".join(rest))[0]
            if codec is feetech and bit // 8 == 3:
                # An 8-bit sum passes one wrong length in 256. The answer then has the wrong size.
                assert codec.records(packets, b"\x01", len(first) - 6) is None
            else:
                assert packets == alone(codec, rest)


def test_back_in_step_within_two_frames_of_noise_and_half_frames(codec):
    draw = random.Random(2)
    for _ in range(ROUNDS):
        cut, *sent = frames(codec, draw, 4)
        noise = [draw.randbytes(9), codec.HEADER + draw.randbytes(3), cut[: draw.randrange(len(cut))]]
        draw.shuffle(noise)
        assert fed(codec, draw, b"".join(noise + sent))[0][-2:] == alone(codec, sent[1:])


def test_endless_false_headers_do_not_grow_the_buffer(codec):
    draw = random.Random(3)
    stream = b"".join(codec.HEADER + b"\x01\xf0\x07" + draw.randbytes(40) for _ in range(150))
    assert fed(codec, draw, stream)[1] <= codec.MAX_LENGTH + 8 < len(stream)
