"""The firmware's C under the address and undefined-behaviour sanitizers, spoken to by the Python codec."""

import random
import struct
import subprocess
from typing import NamedTuple

import pytest

from firmware_bridge.native import codec
from firmware_bridge.native.board import Board
from firmware_bridge.native.codec import (
    LEAST,
    MOST,
    OFF,
    ONE,
    POSITION,
    TORQUE,
    VELOCITY,
    Kind,
    Limits,
    Phase,
)
from tests.firmware_bridge.firmware.tools import FIRMWARE, SOURCES, STRICT, build, require

LIMITS = Limits(POSITION | VELOCITY | TORQUE, -2 * ONE, 2 * ONE, 3 * ONE, 4 * ONE)
WATCHDOG_US = 100_000


class Reading(NamedTuple):
    position: int = ONE
    velocity: int = 0
    torque: int = 0
    present_faults: int = 0
    centivolts: int = 0
    celsius: int = 0


class Step(NamedTuple):
    now_us: int
    data: bytes = b""
    readings: tuple = (Reading(),)


@pytest.fixture(scope="module")
def programs(request, tmp_path_factory):
    """One with the smallest buffers and one with the largest."""
    require("gcc", "gcc")
    sanitizers = ["-g", "-fsanitize=address,undefined,bounds-strict", "-fno-sanitize-recover=all"]
    sources = [*SOURCES, request.path.with_name("scripted_board.c")]
    built = {joints: tmp_path_factory.mktemp("firmware") / "board" for joints in (1, 64)}
    for joints, path in built.items():
        build("gcc", *STRICT, *sanitizers, f"-DKT_MAX_JOINTS={joints}", *sources, "-o", path)
    return built


def start(program, numbers):
    # The firmware has no heap to leak from, and the leak check needs rights that a container may lack.
    text, environment = " ".join(str(int(number)) for number in numbers), {"ASAN_OPTIONS": "detect_leaks=0"}
    return subprocess.run(program, input=text, env=environment, capture_output=True, text=True, timeout=60)


@pytest.fixture
def play(programs):
    def played(steps, limits=(LIMITS,), stop_ms=0):
        """Return what was written, and each joint's (mode, goal, max_torque), after each step."""
        numbers = [len(limits), stop_ms, steps[0].now_us % 2**32, *(n for joint in limits for n in joint)]
        for now_us, data, readings in steps:
            numbers += [now_us % 2**32, *(n for reading in readings for n in reading), len(data), *data]
        done = start(programs[1 if len(limits) == 1 else 64], numbers)
        assert (done.returncode, done.stderr) == (0, "")
        lines = [line.split(" ") for line in done.stdout.splitlines()]
        return [
            (bytes.fromhex(written), [tuple(map(int, rest[at : at + 3])) for at in range(0, len(rest), 3)])
            for written, *rest in lines
        ]

    return played


def goals(results, joint=0):
    return [drives[joint][:2] for _, drives in results]


def set_up(*asked, watchdog_ms=WATCHDOG_US // 1000):
    body = codec.WATCHDOG.pack(watchdog_ms) + b"".join(codec.LIMITS.pack(*limits) for limits in asked)
    return codec.frame(Kind.SETUP, 0, len(asked), body)


def armed(*modes):
    return set_up(*map(Limits, modes)) + codec.frame(Kind.ARM, 0, len(modes))


def command(sequence, *values, kind=Kind.COMMAND):
    return codec.frame(kind, sequence, len(values), struct.pack(f"<{len(values)}i", *values))


def draw_value(draw):
    extreme = draw.choice([LEAST, MOST, 0, 1, -1, draw.randint(LEAST, MOST) >> draw.randrange(32)])
    return extreme if draw.random() < 0.25 else draw.randint(-3 * ONE, 3 * ONE)


def draw_frame(draw, joints):
    count = joints if draw.random() < 0.9 else draw.randint(0, joints + 1)
    kind, body = draw.choice([*Kind, *[Kind.COMMAND] * 9, Kind.ARM, Kind.ARM, Kind.SETUP, 0, 9, 0x84]), b""
    if kind == Kind.SETUP:
        body = codec.WATCHDOG.pack(draw.choice([0, 1, 20, 100, 100, 100, 0xFFFF]))
        for _ in range(count):
            limits = [draw_value(draw) for _ in range(4)] if draw.random() < 0.2 else Limits()[1:]
            body += codec.LIMITS.pack(draw.choice([1, 2, 4] * 3 + [0, 3, 255]), *limits)
    elif kind == Kind.COMMAND or (kind == Kind.HOLD and draw.random() < 0.8):
        body = b"".join(codec.GOAL.pack(draw_value(draw)) for _ in range(count))
    if draw.random() < 0.05:
        body = draw.choice([body[:-1], body + b"\x01"])
    return codec.frame(kind, draw.choice([1, draw.randrange(1 << 16)]), count, body)


def draw_steps(draw, joints):
    now_us, late = 2**32 - 200_000, b""
    for _ in range(400 if joints < 10 else 80):
        now_us += draw.choice([0, 1, 1000, 1000, 20_000, 20_000, draw.randrange(120_000)])
        data = bytearray(b"".join(draw_frame(draw, joints) for _ in range(draw.randrange(3))))
        if data and draw.random() < 0.1:
            data[draw.randrange(len(data))] ^= 1 << draw.randrange(8)
        if draw.random() < 0.1:
            data += draw.choice([draw.randbytes(40), b"\xff" * 1500, b"\x01" * 9, bytes(data)])
        cut = draw.randint(0, len(data)) if draw.random() < 0.3 else len(data)
        readings = [
            Reading(
                *(draw_value(draw) for _ in range(3)),
                draw.choice([1, 0x80, 0x86]) * (draw.random() < 0.04 / joints),
                draw.randrange(1 << 16),
                draw.randrange(1 << 8),
            )
            for _ in range(joints)
        ]
        yield Step(now_us, late + data[:cut], readings)
        late = bytes(data[cut:])


def emulated(steps, limits, stop_ms):
    board, tail = Board(limits, stop_ms, steps[0].now_us), b""
    for now_us, data, readings in steps:
        for joint, reading in zip(board.joints, readings, strict=True):
            vars(joint).update(reading._asdict())
        messages, tail = codec.split(tail + data)
        written = b""
        for message in messages:
            board.advance(now_us)
            written += board.answer(message)
        board.advance(now_us)
        yield written, [(joint.mode, board.goal(joint), joint.setup.max_torque) for joint in board.joints]


@pytest.mark.parametrize("joints", [1, 2, 7, 64])
def test_generated_traffic_gets_the_same_bytes_and_goals_as_from_the_emulated_board(play, joints):
    modes, phases = set(), set()
    for seed in range(4):
        draw = random.Random(seed)
        limits = [draw.choice([LIMITS, LIMITS, Limits(), LIMITS._replace(modes=6)]) for _ in range(joints)]
        steps, stop_ms = list(draw_steps(draw, joints)), [0, 50, 0, 0xFFFF][seed]
        results = play(steps, limits, stop_ms)
        for index, pair in enumerate(zip(results, emulated(steps, limits, stop_ms), strict=True)):
            assert pair[0] == pair[1], f"seed {seed}, step {index}"
        modes |= {mode for _, drives in results for mode, _, _ in drives}
        replies = codec.split(b"".join(written for written, _ in results))[0]
        phases |= {codec.STATUS.unpack_from(reply.body)[2] for reply in replies if reply.kind > 0x82}
    assert (modes, phases) == ({OFF, POSITION, VELOCITY, TORQUE}, set(Phase))


def test_speeds_and_torques_are_rounded_as_ieee_half_precision_is(play):
    values = [0, LEAST, *range(1, 9)] + [
        (n << s) + d for n in (2047, 2049, 2051, 4095) for s in range(19) for d in (-1, 0, 1)
    ]
    poll = codec.frame(Kind.POLL, 1, 1)
    results = play([Step(0, poll, [Reading(0, value, min(-value, 0))]) for value in values])
    for value, (written, _) in zip(values, results, strict=True):
        assert codec.split(written)[0][0].body[-4:] == struct.pack("<ee", value / ONE, min(-value, 0) / ONE)


@pytest.mark.parametrize("origin", [0, 2**32 - 50_000])
def test_the_watchdog_trips_on_time_whatever_else_is_heard_and_latches(play, origin):
    chatter = codec.frame(Kind.POLL, 5, 1) + command(1, ONE) + command(2, ONE, kind=Kind.NOTHING)
    chatter += codec.frame(Kind.ARM, 0, 1) + b"noise" * 100
    times = [0, 60_000, WATCHDOG_US - 1, WATCHDOG_US]
    steps = [Step(origin, armed(VELOCITY) + command(1, ONE)), *(Step(origin + t, chatter) for t in times)]
    steps += [
        Step(origin + 110_000, command(3, ONE)),
        Step(origin + 120_000, armed(VELOCITY) + command(1, 5)),
    ]
    assert goals(play(steps)) == [(VELOCITY, goal) for goal in (ONE, ONE, ONE, ONE, 0, 0, 5)]


def test_a_trip_holds_each_pose_and_ramps_wheels_down_together(play):
    at_first, sagged = [Reading()] * 4, [Reading(ONE // 2)] * 4
    steps = [
        Step(0, armed(POSITION, TORQUE, VELOCITY, VELOCITY) + command(1, ONE + 9, 7, 800, -400), at_first)
    ]
    steps += [Step(WATCHDOG_US, b"", at_first), Step(150_000, b"", sagged), Step(300_000, b"", sagged)]
    results = play(steps, [LIMITS] * 4, stop_ms=200)
    assert goals(results, 0) == [(POSITION, ONE + 9)] * 4
    assert goals(results, 1) == [(TORQUE, 7)] + [(POSITION, ONE)] * 3
    assert goals(results, 2) == [(VELOCITY, goal) for goal in (800, 800, 600, 0)]
    assert goals(results, 3) == [(VELOCITY, goal) for goal in (-400, -400, -300, 0)]


def test_a_wild_position_goal_moves_at_the_speed_limit_and_ends_at_the_range(play):
    steps = [Step(0, armed(POSITION))] + [Step(n * 10_000, command(n + 1, MOST)) for n in range(40)]
    for n, (_, goal) in enumerate(goals(play(steps))[1:]):
        assert goal / ONE == pytest.approx(min(1 + 3 * (0.1 + n * 0.01), 2), abs=1e-4)


def test_a_joint_that_starts_out_of_range_is_not_jerked_in_and_goes_no_further_out(play):
    outside = [Reading(2 * ONE + 900)]
    frames = [armed(POSITION), command(1, 3 * ONE), command(2, 2 * ONE + 500), command(3, 2 * ONE + 900)]
    results = play([Step(0, frame, outside) for frame in frames])
    assert [goal - 2 * ONE for _, goal in goals(results)] == [900, 900, 500, 500]


@pytest.mark.parametrize(
    ("mode", "asked", "reading", "expected"),
    [
        (VELOCITY, MOST, Reading(), 3 * ONE),
        (TORQUE, LEAST, Reading(), -4 * ONE),
        (VELOCITY, 9, Reading(2 * ONE), 9),
        (VELOCITY, 9, Reading(2 * ONE + 1), 0),
        (VELOCITY, -9, Reading(2 * ONE + 1), -9),
        (TORQUE, -9, Reading(-2 * ONE - 1), 0),
        (TORQUE, 9, Reading(velocity=3 * ONE + 1), 0),
        (TORQUE, -9, Reading(velocity=3 * ONE + 1), -9),
    ],
)
def test_the_boards_limits_hold_when_the_host_asks_for_none(play, mode, asked, reading, expected):
    results = play([Step(0, armed(mode) + command(1, asked)), Step(1, b"", [reading])])
    assert results[1][1] == [(mode, expected, 4 * ONE)]


def test_an_alarm_cuts_torque_and_outlasts_its_cause_until_a_release(play):
    hot = [Reading(present_faults=codec.TOO_HOT)]
    steps = [
        Step(0, armed(POSITION)),
        Step(1, b"", hot),
        Step(2, codec.frame(Kind.HOLD, 0, 1) + armed(POSITION)),
    ]
    steps += [Step(3, codec.frame(Kind.RELEASE, 0, 1)), Step(4, armed(POSITION))]
    assert [mode for mode, _ in goals(play(steps))] == [POSITION, OFF, OFF, OFF, POSITION]


def test_a_joint_without_a_reading_rests_and_takes_no_goals(play):
    fine, silent = [Reading()] * 3, [Reading(present_faults=codec.SILENT)] * 3
    steps = [Step(0, armed(POSITION, VELOCITY, TORQUE) + command(1, ONE + 5, 5, 5), fine)]
    steps += [Step(1, command(2, 9, 9, 9), silent), Step(2, command(3, 9, 9, 9, kind=Kind.HOLD), silent)]
    for _, drives in play(steps, [LIMITS] * 3)[1:]:
        assert [drive[:2] for drive in drives] == [(POSITION, ONE + 5), (VELOCITY, 0), (POSITION, ONE)]


def test_torque_stays_off_without_a_watchdog(play):
    frames = [
        codec.frame(Kind.ARM, 0, 1),
        set_up(Limits(VELOCITY), watchdog_ms=0),
        codec.frame(Kind.ARM, 0, 1),
    ]
    assert goals(play([Step(0, b"".join(frames) + command(1, ONE))])) == [(OFF, 0)]


@pytest.mark.parametrize("joints", [0, 2])
def test_a_joint_count_that_does_not_fit_the_buffers_is_refused(programs, joints):
    assert start(programs[1], [joints, 0, 0, *LIMITS]).returncode == 2


def test_the_arduino_sketch_compiles_against_the_header(request):
    require("g++", "g++")
    sketch = FIRMWARE / "examples/two_joints/two_joints.ino"
    build(
        "g++",
        "-std=c++11",
        "-Wall",
        "-Werror",
        "-fsyntax-only",
        f"-I{request.path.parent}/arduino",
        "-xc++",
        sketch,
    )
