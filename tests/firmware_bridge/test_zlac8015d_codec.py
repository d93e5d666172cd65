"""Modbus frames against golden vectors, and both parsers against damaged input."""

import random

import pytest

from firmware_bridge.zlac8015d import codec
from tests.firmware_bridge.servo_support import vectors

STATE_REQUEST = codec.read(1, 0x20A5, 10)


def state_reply(draw):
    """Its data is rich in the bytes with which a reply opens."""
    return codec.read_reply(1, draw.choices([0x0103, 0x1401, 0x0314, 0x0183, draw.randrange(65536)], k=10))


@pytest.mark.parametrize(("sent", "replies", "decoded"), vectors("zlac8015d"))
def test_golden_exchanges(sent, replies, decoded):
    (reply,) = replies
    assert codec.split_requests(sent) == ([sent], b"")
    assert codec.parse_request(sent)[:3] == (decoded["id"], decoded["function"], decoded["address"])
    assert codec.find_reply(reply, sent) == reply
    if "values" in decoded:
        assert codec.write(decoded["id"], decoded["address"], decoded["values"]) == sent
        assert list(codec.parse_request(sent).values) == decoded["values"]
        assert codec.acknowledgement(sent) == reply
        return
    assert codec.read(decoded["id"], decoded["address"], decoded["count"]) == sent
    if "exception" in decoded:
        assert codec.values_in(reply) is None
        assert codec.refusal(sent, decoded["exception"]) == reply
    else:
        assert codec.read_reply(decoded["id"], codec.values_in(reply)) == reply


@pytest.mark.parametrize(("sent", "replies", "decoded"), vectors("zlac8015d", rejected=True))
def test_golden_rejections(sent, replies, decoded):
    assert codec.find_reply(b"".join(replies), sent) is None


def test_a_reply_is_found_behind_noise_and_echo_once_its_last_byte_arrives():
    draw = random.Random(0)
    for _ in range(300):
        reply = state_reply(draw)
        junk = [draw.randbytes(9), STATE_REQUEST, state_reply(draw)[: draw.randrange(20)]]
        heard = b"".join(draw.sample(junk, 3)) + reply
        assert not any(codec.find_reply(heard[:size], STATE_REQUEST) for size in range(len(heard)))
        assert codec.find_reply(heard, STATE_REQUEST) == reply
        assert codec.find_reply(heard + reply, STATE_REQUEST) == reply


def test_no_flipped_bit_gets_through_and_the_next_reply_does():
    draw = random.Random(1)
    for _ in range(20):
        first, second = state_reply(draw), state_reply(draw)
        for bit in range(8 * len(first)):
            damaged = (int.from_bytes(first) ^ 1 << bit).to_bytes(len(first))
            assert codec.find_reply(damaged, STATE_REQUEST) is None
            assert codec.find_reply(damaged + second, STATE_REQUEST) == second


def test_another_boards_or_another_reads_reply_is_passed_over():
    assert (
        codec.find_reply(codec.read_reply(2, [0] * 10) + codec.read_reply(1, [0] * 11), STATE_REQUEST) is None
    )


def test_requests_survive_splitting_and_junk_stays_bounded():
    draw = random.Random(2)
    choices = [STATE_REQUEST, codec.write(1, 0x200E, [8]), codec.write(1, 0x2088, [-3, 16])]
    for _ in range(200):
        sent, found, tail = draw.choices(choices, k=4), [], b""
        for byte in b"".join(sent):
            frames, tail = codec.split_requests(tail + bytes([byte]))
            found += frames
        assert found == sent
        frames, tail = codec.split_requests(draw.randbytes(1000))
        assert not frames
        assert len(tail) <= codec.MAX_FRAME
