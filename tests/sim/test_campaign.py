"""Every row of the fault campaign, and proof that each guard is what makes its row pass."""

import numpy as np
import pytest

import kilotick
from benchmarks.soak import cyclictest
from controller import loop, preflight, stop, watch
from controller.drives import Drives
from controller.guard import Guard
from firmware_bridge.dynamixel import codec
from firmware_bridge.dynamixel.driver import DynamixelDriver
from firmware_bridge.odrive import firmware
from firmware_bridge.servos import driver as servo_driver
from sim.faults import FAULTS
from sim.hil import live, process_rows
from sim.hil.campaign import ROWS
from sim.hil.setup import Setup
from sim.hil.trial import Trial
from tests.sim.robots import WIRINGS, wired
from tests.support import constant_policy, preset

REAL_TIME = [name for name, row in ROWS.items() if row.__module__ == process_rows.__name__]
VIRTUAL = [name for name in ROWS if name not in REAL_TIME]


def play(wiring, row):
    return kilotick.run_hil(*wired(wiring), [row]).faults[0]


def check(wiring, row):
    result = play(wiring, row)
    if result.outcome == "skipped":
        pytest.skip(result.detail)
    print(result.detail)
    assert result.outcome == "passed", result.detail


@pytest.mark.parametrize("row", VIRTUAL)
@pytest.mark.parametrize("wiring", WIRINGS)
def test_rows_on_the_virtual_clock(wiring, row):
    check(wiring, row)


@pytest.mark.parametrize(
    ("wiring", "row"),
    [
        ("base-dynamixel", "unplugged"),
        ("arm-dynamixel", "second-owner"),
        ("base-zlac8015d", "host-killed"),
        ("arm-feetech", "host-frozen"),
        ("base-native", "guardian-lost"),
        ("arm-dynamixel", "soak"),
        ("arm-dynamixel", "signals"),
        ("base-odrive", "blocked-console"),
        ("arm-native", "disk"),
    ],
)
@pytest.mark.real_time
def test_rows_with_real_processes(wiring, row):
    check(wiring, row)


@pytest.mark.matrix
@pytest.mark.parametrize("row", REAL_TIME)
@pytest.mark.parametrize("wiring", WIRINGS)
def test_real_process_rows_on_every_bus(wiring, row):
    check(wiring, row)


@pytest.mark.matrix
@pytest.mark.parametrize("rate", [50, 1000])
def test_ten_minutes_under_load(rate):
    robot = preset("arm", rate_hz=rate)
    with cyclictest(rate) as machine:
        result = kilotick.run_hil(constant_policy(robot, [0] * 7), robot, ["soak"], soak_s=600).faults[0]
    print(result.detail, machine)
    assert result.outcome == "passed", result.detail


def test_a_ramping_board_is_timed_from_the_frame_that_it_heard():
    """At this seed the feed goes stale just after a tick, and the next physics step lies past the limit."""
    result = kilotick.run_hil(*wired("base-zlac8015d"), ["wrap"], seed=1).faults[0]
    assert result.outcome == "passed", result.detail


@pytest.mark.parametrize("wiring", ["arm-odrive", "base-odrive"])
def test_an_odrive_is_stopped_within_two_periods_of_the_reply_that_tells_of_its_alarm(wiring):
    policy, robot = wired(wiring)
    trial, told_at = Trial(Setup.of(robot, policy, seed=0, soak_s=0)), []

    def overhear(reply):
        if reply.startswith(b"%d*" % firmware.IDLE):
            told_at.append(trial.now)
        return reply

    def overheat():
        trial.bench.wire_of(len(robot.joints) - 1)[0].on_reply = overhear
        FAULTS["alarm"](trial.bench, len(robot.joints) - 1)

    trial.run(overheat)
    assert 0 < trial.evidence.stop_delay(trial.fault_at) <= told_at[0] - trial.fault_at + 2 * robot.period_s


def nothing(*_):
    return None


def unlimited(guard, request):
    return np.clip(request, -3, 3).astype(float)


class AnyChecksum(int):
    def __eq__(self, other):
        return True

    def __ne__(self, other):
        return False

    __hash__ = int.__hash__


ARM, BASE = "arm-dynamixel", "base-dynamixel"
REAL_CRC, REAL_LIMIT = codec.crc, Guard.limit
GUARDS = {
    "checksum": (ARM, "corruption", codec, "crc", lambda data: AnyChecksum(REAL_CRC(data))),
    "late-reply tag": (ARM, "split-late-doubled-echoed", servo_driver, "LATE_REPLY_TAGS", 1),
    "stale limit": (ARM, "replies-lost", watch.Freshness, "note_miss", nothing),
    "goal read-back": (BASE, "commands-lost", DynamixelDriver, "check_health", nothing),
    "discarding the queue": ("arm-feetech", "output-jammed", Drives, "drop_output", nothing),
    "restart poll": (ARM, "brown-out", DynamixelDriver, "check_health", nothing),
    "stall": (BASE, "frozen-sensor", watch, "STALL_PROGRESS", -1),
    "retreat": (ARM, "blocked-joint", stop, "ARRIVED", 10),
    "plausibility": (ARM, "impossible-value", watch.Freshness, "believable", lambda *_: True),
    "finite": (ARM, "policy-not-finite", Guard, "limit", lambda g, r: REAL_LIMIT(g, np.nan_to_num(r))),
    "limits": (ARM, "policy-wild", Guard, "limit", unlimited),
    "fence": (BASE, "policy-wild", Guard, "_approach_rates", lambda *_: np.zeros((2, 1))),
    "overruns": (ARM, "policy-slow", watch.Overruns, "check", nothing),
    "braking ramp": (BASE, "stop-and-rearm", Guard, "braking", lambda guard: guard.applied * 0),
    "stop request": (ARM, "stop-and-rearm", loop.Loop, "stop", nothing),
    "goal equals position": (ARM, "leftover-state", DynamixelDriver, "_goal_is_position", lambda *_: []),
    "start pose check": (ARM, "leftover-state", preflight, "check_pose", nothing),
    "budget": (ARM, "rate-cannot-be-met", preflight, "check_budget", nothing),
    "runaway cut": (ARM, "reversed-joint", Drives, "cut", lambda *_: ""),
    "confirmed hold": (BASE, "shutdown", Drives, "hold", lambda *_: []),
    "unwrapping": (BASE, "wrap", servo_driver.Turns, "unwrap", lambda _, readings: list(readings)),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_a_row_fails_without_its_guard(guard, monkeypatch):
    wiring, row, owner, name, replacement = GUARDS[guard]
    monkeypatch.setattr(owner, name, replacement)
    assert play(wiring, row).outcome == "failed"


@pytest.mark.parametrize(
    ("row", "sabotage"),
    [
        ("host-frozen", "import controller.guardian as g; g.Guardian.fork = lambda *_: None"),
        (
            "signals",
            "import controller.signals as s; s.on_signals = lambda *_: memoryview(b'')",
        ),
        ("second-owner", "import fcntl; fcntl.flock = lambda *_: None"),
    ],
)
@pytest.mark.real_time
def test_a_process_row_fails_without_its_guard(row, sabotage, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(sabotage)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(live, "PATIENCE_S", 4)
    assert play(BASE, row).outcome == "failed"
