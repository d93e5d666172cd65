"""What is special to the ZLAC8015D. The contract tests cover what all buses share."""

import itertools
import math

import numpy as np
import pytest

from controller.loop import Orders
from controller.robot_file import changed
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.motors import RPM
from firmware_bridge.zlac8015d import board, codec
from tests.firmware_bridge.driver_support import Host
from tests.firmware_bridge.servo_support import vectors
from tests.support import constant_policy, preset

FORWARD = [0.5, 0.5]
GOAL = [1.5, 0, 0]


@pytest.fixture(scope="module")
def robot():
    return preset("hub-agv")


@pytest.fixture
def host(robot):
    host = Host(robot)
    host.device.needs_frame_gap = True
    return host


def test_the_golden_state_in_si_units(robot):
    reply = next(case.values[1][0] for case in vectors("zlac8015d") if case.id == "read_state")
    with pytest.raises(Fault, match=r"right_wheel.*overload"):
        Host(robot).driver.decode(reply)
    healthy = codec.read_reply(1, [0, 0, *codec.values_in(reply)[2:]])
    state = Host(preset("hub-agv", joints={"zero": 0.0})).driver.decode(healthy)
    assert state == pytest.approx(np.array([[5 * math.tau] * 2, [10 * RPM, -10 * RPM], [1.5, 1.5]]))


@pytest.mark.parametrize("adapter_delay_s", [0, 0.001])
def test_fifty_hertz_holds_with_frame_gaps_and_every_health_poll(host, adapter_delay_s):
    host.wire.adapter_delay_s, sent = adapter_delay_s, []
    host.wire.on_request = lambda data: sent.append(data) or data
    run = host.rig.run(constant_policy(host.robot, [0.3, 0]), Orders(goal=GOAL, seconds=1))
    assert (run.summary.stopped_by, run.summary.missed, run.summary.stale) == (None, 0, 0)
    assert sent.count(codec.read(1, board.OFFLINE_TIME, 3)) >= 15
    assert host.truth.pose[0] > 0.2


def test_a_slow_adapter_is_refused_before_torque(host):
    host.wire.adapter_delay_s = 0.002
    with pytest.raises(Refusal, match="cannot be met"):
        host.rig.run(constant_policy(host.robot, [0.3, 0]), Orders(goal=GOAL, seconds=1))
    assert not any(host.powered)


def test_connect_and_scan_only_read(host):
    sent = []
    host.wire.on_request = lambda data: sent.append(data) or data
    found = host.connect().driver.scan(host.driver.link)
    assert [(f.id, f.volts, f.celsius) for f in found] == [(1, 24, 35), (2, 24, 35)]
    assert {frame[1] for frame in sent} == {codec.READ}


@pytest.mark.parametrize("direction", [1, -1])
def test_the_position_counter_may_wrap(host, direction):
    for channel, sign in zip(host.device.channels, (direction, -direction), strict=True):
        channel.count_offset = sign * (2**31 - 100) - channel.counts
    first = host.enable().state()[0]
    positions = np.array([state[0] for state in host.stream(np.multiply(FORWARD, direction), 0.8)])
    assert all(abs(channel.counts) > 2**31 for channel in host.device.channels)
    assert np.abs(np.diff(positions, axis=0)).max() < 0.03
    assert positions[-1] - first == pytest.approx(host.truth.position, abs=0.02)


def test_gears_encoders_and_other_addresses(robot):
    wiring = {"gear_ratio": 3.0, "counts_per_turn": 16384}
    joints = [j.model_dump() | wiring | {"id": i} for j, i in zip(robot.joints, (6, 5), strict=True)]
    host = Host(changed(robot, "test", joints=joints)).enable()
    state = host.stream([10 * RPM, 5 * RPM], 1.5)[-1]
    registers = host.device.registers
    assert [registers[r] for r in (board.ADDRESS, board.TARGETS, board.TARGETS + 1)] == [3, -15, 30]
    assert host.truth.velocity == pytest.approx([10 * RPM, 5 * RPM], abs=0.05)
    assert state[0] == pytest.approx(host.truth.position, abs=0.04)


@pytest.mark.parametrize(
    ("coasts", "latches", "reads_feed"), list(itertools.product([False, True], repeat=3))
)
def test_whatever_expiry_does_nothing_is_driven_and_the_next_run_works(host, coasts, latches, reads_feed):
    device = host.device
    device.offline_coasts, device.offline_latches, device.reads_feed_timer = coasts, latches, reads_feed
    host.enable().stream(FORWARD, 0.2)
    host.clock.sleep(0.12)
    assert [shaft.goal for shaft in host.bench.shafts] == [0, 0]
    host.restart()
    host.enable().stream(FORWARD, 0.3)
    assert host.drives.hold(np.zeros(2)) == []
    host.clock.sleep(0.3)
    assert all(host.powered)


def test_a_timer_that_cannot_be_switched_off_is_stretched_and_reported(host):
    host.device.offline_coasts, host.device.zero_disables_timer = True, False
    assert "cannot be switched off" in host.enable().drives.hold(np.zeros(2))[0]
    host.clock.sleep(0.5)
    assert all(host.powered)


def test_an_older_board_without_a_status_or_long_reads_runs_and_its_restart_is_noticed(host):
    host.device.reports_condition, host.device.longest_read = False, 10
    assert all(state is not None for state in host.enable().stream(FORWARD, 0.2))
    host.device.brown_out(0)
    with pytest.raises(Fault, match="restarted"):
        host.stream(FORWARD, 0.1)


def test_an_adapter_that_echoes(host):
    host.wire.on_request = lambda data: host.wire.outbox.append((host.clock.now(), data)) or data
    assert all(state is not None for state in host.enable().stream(FORWARD, 0.2))
    assert host.drives.hold(np.zeros(2)) == []


def test_a_late_reply_is_not_taken_for_the_next(host):
    late = []
    host.enable().wire.on_reply = lambda data: late.append(data) or b""
    assert host.state() is None
    host.wire.on_reply = lambda data: late[0]
    assert host.state() is None
    host.wire.on_reply = lambda data: late[0] + data + data
    assert host.state() is not None


@pytest.mark.parametrize("side", ["on_request", "on_reply"])
@pytest.mark.parametrize("every", [7, 8, 20])
def test_sparse_loss_costs_no_slot(host, side, every):
    count = itertools.count()
    setattr(host.wire, side, lambda data: data if next(count) % every else b"")
    run = host.rig.run(constant_policy(host.robot, [0.3, 0]), Orders(goal=GOAL, seconds=1))
    assert (run.summary.stopped_by, run.summary.missed) == (None, 0)


def test_half_a_request_is_forgotten_after_a_silence(host):
    host.connect().driver.link.write(codec.write(1, board.TARGETS, [50, 50])[:9])
    host.clock.sleep(0.003)
    assert host.state() is not None
    assert host.device.registers[board.TARGETS] == 0


@pytest.mark.parametrize(
    ("register", "value", "cause"), [(board.SPEED_DIVISOR, 10, "divides"), (board.TOP_SPEED, 40, "needs 48")]
)
def test_a_board_that_would_not_follow_is_refused(host, register, value, cause):
    host.device.registers[register] = value
    with pytest.raises(Refusal, match=cause):
        host.connect()


@pytest.mark.parametrize(
    ("change", "cause"), [({"counts_per_turn": None}, "give counts_per_turn"), ({"id": 3}, "one ZLAC8015D")]
)
def test_bad_robot_files(robot, change, cause):
    with pytest.raises(Refusal, match=cause):
        changed(robot, "test", joints=[robot.joints[0], robot.joints[1].model_dump() | change])
