"""Framing, against worked examples and against split, corrupt, repeated and noisy input."""

import random
import re
from pathlib import Path

import pytest
from fastcrc.crc32 import iso_hdlc

from firmware_bridge.native import codec
from firmware_bridge.native.board import Board
from firmware_bridge.native.codec import Kind, Limits, Message


def draw_message(draw, longest=40):
    alphabet = draw.choice([b"\x00\x01\xff", range(256), range(1, 256)])
    body = bytes(draw.choices(alphabet, k=draw.randint(0, longest)))
    return Message(draw.randrange(256), draw.randrange(1 << 16), draw.randrange(65), body)


def framed(messages):
    return b"".join(codec.frame(*message) for message in messages)


def fed(draw, stream):
    messages, tail, at = [], b"", 0
    while at < len(stream):
        size = draw.choice([1, 1, 2, 5, 64, 900])
        arrived, tail = codec.split(tail + stream[at : at + size])
        messages, at = messages + arrived, at + size
        assert len(tail) <= codec.frame_size(codec.LONGEST_BODY) + 1
    return messages


@pytest.mark.parametrize(
    ("content", "stuffed"),
    [
        (b"\0", b"\x01\x01"),
        (b"ab\0c", b"\x03ab\x02c"),
        (b"a\0\0\0", b"\x02a\x01\x01\x01"),
        (b"a" * 255, b"\xff" + b"a" * 254 + b"\x02a"),
        (b"a" * 254 + b"\0", b"\xff" + b"a" * 254 + b"\x01\x01"),
        (b"a" * 254, b"\xff" + b"a" * 254 + b"\x01"),
    ],
    ids=range(6),
)
def test_stuffing_is_cobs(content, stuffed):
    assert (codec.stuff(content), codec.unstuff(stuffed)) == (stuffed, content)


def test_a_full_last_run_may_come_without_the_empty_one_after_it():
    assert codec.unstuff(b"\xff" + b"a" * 254) == b"a" * 254


def test_a_frame_is_a_header_a_body_and_the_standard_crc_32_between_zeros():
    frame = codec.frame(Kind.COMMAND, 0x0102, 1, b"abcd")
    content = b"\x05\x02\x01\x01abcd"
    assert frame == b"\0\x0d" + content + iso_hdlc(content).to_bytes(4, "little") + b"\0"


def test_the_exchange_in_the_specification_is_what_a_board_answers():
    page = (Path(__file__).parents[2] / "docs/buses/native.md").read_text()
    sent, answered = (
        b"".join(map(bytes.fromhex, re.findall(rf"^{end} +\w+ +(00 .* 00)$", page, re.M)))
        for end in ("host", "board")
    )
    board = Board([Limits()], now_us=1000)
    board.joints[0].position, board.joints[0].torque = codec.ONE, codec.ONE // 2
    messages = codec.split(sent)[0]
    assert [message.kind for message in messages] == [Kind.SETUP, Kind.ARM, Kind.COMMAND, Kind.POLL]
    assert b"".join(map(board.answer, messages)) == answered


def test_splitting_and_repeating_change_nothing():
    draw = random.Random(0)
    for _ in range(150):
        sent = draw.choices(
            [draw_message(draw, draw.choice([40, codec.LONGEST_BODY])) for _ in range(3)], k=5
        )
        assert fed(draw, framed(sent)) == sent
        assert all(len(codec.frame(*message)) <= codec.frame_size(len(message.body)) for message in sent)


def test_no_flipped_bit_gets_through_and_the_next_frame_does():
    draw = random.Random(1)
    for _ in range(15):
        first, second = draw_message(draw), draw_message(draw)
        for bit in range(8 * len(codec.frame(*first))):
            damaged = bytearray(codec.frame(*first))
            damaged[bit // 8] ^= 1 << bit % 8
            assert fed(draw, bytes(damaged) + codec.frame(*second)) == [second]


def test_the_first_frame_after_noise_or_half_a_frame_is_taken():
    draw = random.Random(2)
    for _ in range(200):
        cut, message = codec.frame(*draw_message(draw)), draw_message(draw)
        noise = [draw.randbytes(30), b"\xff" * draw.choice([1, 5000]), cut[: draw.randrange(len(cut) - 1)]]
        assert fed(draw, draw.choice(noise) + codec.frame(*message)) == [message]
