"""ASCII lines against golden vectors, and both parsers against damaged input."""

import math
import random

import numpy as np
import pytest

from firmware_bridge.device import Shaft
from firmware_bridge.motors import Motor
from firmware_bridge.odrive import codec, firmware
from firmware_bridge.odrive.device import OdriveDevice
from firmware_bridge.odrive.driver import OdriveDriver
from tests.firmware_bridge.servo_support import vectors

GOLDEN = {case.id: case.values for case in vectors("odrive")}
BUILT = {
    "read_vbus_checksum": codec.line(b"r vbus_voltage "),
    "feedback": codec.feedback(0),
    "velocity": codec.line(b"v 0 1.500 0"),
    "position": codec.line(b"p 1 -2.000 0 0"),
    "torque": codec.line(b"c 0 0.250"),
    "feed_watchdog": codec.feed(0),
    "clear_errors": codec.line(b"sc"),
    "closed_loop": codec.write("axis0.requested_state", firmware.CLOSED_LOOP),
    "idle": codec.write("axis0.requested_state", firmware.IDLE),
    "watchdog_timeout": codec.write(f"axis0.{firmware.WATCHDOG_TIMEOUT}", 0.1),
    "watchdog_enable": codec.write(f"axis0.{firmware.WATCHDOG_ENABLED}", 1),
    "error_watchdog_0_5": codec.read(f"axis0.{firmware.V3.errors[0]}"),
    "error_watchdog_0_6": codec.read(f"axis0.{firmware.S1.errors[0]}"),
}


def motors(family=firmware.V3):
    return [Motor(f"m{axis}", axis, family.model.driving(1, 50)) for axis in range(family.axes)]


def device(family=firmware.V3):
    shafts = [Shaft(1.234375 * math.tau, -0.5 * math.tau) for _ in range(family.axes)]
    return OdriveDevice(motors(family), shafts, 115200)


def fed(split, draw, stream):
    found, tail = [], b""
    while stream:
        size = draw.choice([1, 1, 2, 5, 64])
        arrived, tail = split(tail + stream[:size])
        found, stream = found + arrived, stream[size:]
        assert len(tail) <= codec.MAX_LINE
    return found


def feedbacks(draw, count):
    return [b"%f %f" % (draw.uniform(-200, 200), draw.uniform(-9, 9)) for _ in range(count)]


@pytest.mark.parametrize("name", BUILT)
def test_the_host_builds_golden_requests(name):
    assert BUILT[name] == GOLDEN[name][0]


@pytest.mark.parametrize("name", sorted(GOLDEN.keys() - {"read_vbus_checksum_0_5_2"}))
def test_the_device_gives_golden_replies(name):
    sent, replies, decoded = GOLDEN[name]
    board = device(firmware.S1 if name.endswith("0_6") else firmware.V3)
    board.values[firmware.VOLTAGE] = decoded.get("value", 0.0)
    if name.startswith("error_watchdog"):
        board.receive(GOLDEN["watchdog_enable"][0], 0)
        board.advance(1)
    assert [reply.data for reply in board.receive(sent, 1)] == replies


def test_the_device_obeys_golden_setpoints():
    board = device()
    for name, mode, goal in [("velocity", "velocity", 1.5 * math.tau), ("torque", "torque", 0.25)]:
        board.receive(GOLDEN["closed_loop"][0] + GOLDEN[name][0], 0)
        assert (board.shafts[0].mode, board.shafts[0].goal) == (mode, pytest.approx(goal))
    board.receive(GOLDEN["idle"][0] + GOLDEN["position"][0], 0)
    assert (board.shafts[0].mode, board.shafts[1].goal) == (None, pytest.approx(-2 * math.tau))


def test_the_host_reads_golden_replies():
    (text,), _ = codec.split_replies(GOLDEN["feedback"][1][0])
    state = OdriveDriver(None, motors()[:1]).decode(text)
    assert state.ravel() == pytest.approx(np.array([1.234375, -0.5, 0]) * math.tau)
    assert codec.split_replies(GOLDEN["read_vbus_checksum"][1][0]) == ([b"48.065918"], b"")


@pytest.mark.parametrize("name", ["read_vbus_plain", "read_vbus_checksum_0_5_2"])
def test_a_reply_without_its_checksum_or_its_ending_is_not_data(name):
    assert codec.split_replies(GOLDEN[name][1][0])[0] == []


def test_splitting_and_repeating_change_nothing():
    draw = random.Random(0)
    for _ in range(200):
        sent = draw.choices(feedbacks(draw, 3), k=5)
        assert fed(codec.split_replies, draw, b"".join(codec.reply(text, True) for text in sent)) == sent
        assert fed(codec.split_commands, draw, b"".join(map(codec.line, sent))) == [(t, True) for t in sent]


def test_no_flipped_bit_gets_through_and_the_line_after_next_does():
    draw = random.Random(1)
    for _ in range(20):
        sent = feedbacks(draw, 3)
        first, *rest = (codec.reply(text, True) for text in sent)
        for bit in range(8 * len(first)):
            damaged = (int.from_bytes(first) ^ 1 << bit).to_bytes(len(first))
            found = fed(codec.split_replies, draw, damaged + b"".join(rest))
            assert set(filter(codec.FEEDBACK.fullmatch, found)) <= set(sent)
            assert found[-1] == sent[-1]


def test_back_in_step_within_two_lines_of_endless_noise():
    draw = random.Random(2)
    for _ in range(30):
        sent = feedbacks(draw, 2)
        noise = draw.randbytes(300) + b"7" * draw.randrange(600)
        assert fed(codec.split_replies, draw, noise + b"".join(map(codec.line, sent)))[-1] == sent[-1]
        board = device()
        board.receive(noise, 0)
        assert board.receive(2 * codec.feedback(0), 0)[-1].data == GOLDEN["feedback"][1][0]


def test_an_echo_has_the_shape_of_no_answer():
    echoes = codec.split_replies(b"".join(BUILT.values()))[0]
    assert len(echoes) == len(BUILT)
    assert not any(shape.fullmatch(text) for text in echoes for shape in (codec.FEEDBACK, codec.VALUE))


def test_half_a_command_is_spoiled_wherever_it_was_cut():
    whole = codec.line(b"p 0 12.50000 0 0")
    assert codec.split_commands(whole[:5] + b"\n")[0] == [(b"p 0 1", False)]
    for size in range(len(whole) - 1):
        assert codec.split_commands(whole[:size] + codec.SPOILER) == ([], b"")
