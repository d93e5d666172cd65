"""What is special to the ODrive. The contract tests cover what all buses share."""

import itertools
import math

import numpy as np
import pytest

from controller.loop import Orders
from controller.rewire import rewired
from controller.robot_file import changed
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.odrive import codec, firmware
from tests.firmware_bridge.driver_support import Host
from tests.support import constant_policy, preset

BOTH = pytest.mark.parametrize("servo", ["odrive-v3", "odrive-s1"])
WHEELS = [2.0, 1.0]


def on_odrive(name, servo="odrive-v3", baud=115200, **joints):
    robot = rewired(preset(name), "odrive", servo, baud)
    return changed(robot, "test", joints=[joint.model_dump() | joints for joint in robot.joints])


def drive(host):
    return host.rig.run(constant_policy(host.robot, [0.2, 0]), Orders(goal=[1.5, 0, 0], seconds=1)).summary


@BOTH
def test_a_base_runs_at_the_factory_baud_rate(servo):
    host = Host(on_odrive("agv", servo))
    host.wire.adapter_delay_s = 0.001
    summary = drive(host)
    assert (summary.stopped_by, summary.missed, summary.stale) == (None, 0, 0)
    assert host.truth.pose == pytest.approx([0.2, 0, 0], abs=0.02)


@BOTH
def test_an_arm_on_many_ports_starts_though_that_outlasts_the_watchdog(servo, arm_policy):
    host = Host(on_odrive("arm", servo, 230400, gear_ratio=9.0))
    began, armed = host.clock.now(), []
    orders = Orders(random_goals=True, seed=0, seconds=0.6)
    run = host.rig.run(arm_policy, orders, lambda row: armed.append(host.clock.now()))
    assert len(host.bench.wires) == {"odrive-v3": 4, "odrive-s1": 7}[servo]
    assert (armed[0] - began) * 1e-9 > 3 * host.robot.watchdog_s
    assert (run.summary.stopped_by, run.summary.stale) == (None, 0)
    host.clock.sleep(0.5)
    assert all(host.powered)
    assert host.truth.position == pytest.approx(host.rig.loop.guard.setpoint, abs=0.03)
    assert host.truth.position[0] > 0.2


@BOTH
def test_the_last_of_many_slow_ports_is_watched_too(servo):
    host = Host(on_odrive("arm", servo)).enable()
    pose = host.drives.goals()
    assert all(state is not None for state in host.stream(pose, 0.2))
    host.bench.wires[-1].device.raise_alarm(0)
    with pytest.raises(Fault, match="motor heat"):
        host.stream(pose, 0.1)


@BOTH
def test_a_silent_port_does_not_cost_the_others_their_torque(servo, arm_policy):
    host = Host(on_odrive("arm", servo))
    muted = range(len(host.device.motors))

    def mute(row):
        if row["slot"] == 10:
            host.device.silent.update(muted)

    run = host.rig.run(arm_policy, Orders(random_goals=True, seed=0, seconds=0.6), mute)
    host.clock.sleep(0.3)
    assert "fell silent" in run.summary.stopped_by
    assert host.powered == [joint not in muted for joint in range(7)]


def test_a_timeout_that_applies_at_once_stops_a_slow_start_safely(arm_policy):
    host = Host(on_odrive("arm", "odrive-s1", 230400))
    for wire in host.bench.wires:
        wire.device.timeout_applies_at_once = True
    summary = host.rig.run(arm_policy, Orders(random_goals=True, seed=0, seconds=0.6)).summary
    assert "watchdog" in summary.stopped_by
    assert summary.ticks < 10


@pytest.mark.parametrize(
    ("selects", "overlapping", "at_once"), list(itertools.product([False, True], repeat=3))
)
def test_each_unconfirmed_behaviour_of_0_6(selects, overlapping, at_once):
    host = Host(on_odrive("agv", "odrive-s1", 921600))
    for device in (wire.device for wire in host.bench.wires):
        device.setpoint_selects_mode, device.answers_overlapping_queries = selects, overlapping
        device.timeout_applies_at_once = at_once
    host.enable().stream(WHEELS, 0.3)
    assert host.truth.velocity == pytest.approx(WHEELS, abs=0.2)
    assert host.drives.hold(np.zeros(2)) == []


def test_a_lost_switch_to_torque_mode_is_repeated():
    host = Host(on_odrive("arm", "odrive-s1", 921600, mode="torque")).enable()
    host.wire.on_request = lambda data: b"" if data.startswith(b"c") else data
    host.tick(np.zeros(7))
    assert host.bench.shafts[0].mode == "position"
    host.wire.on_request = bytes
    host.stream(np.zeros(7), 0.1)
    assert host.bench.shafts[0].mode == "torque"


def test_the_gear_ratio_scales_turns_and_torque():
    host = Host(on_odrive("agv", gear_ratio=5.0, zero=0.0)).enable()
    assert host.drives.encode(np.array([math.tau, math.pi]), False) == [
        codec.line(b"v 0 5.0000 0") + codec.line(b"v 1 -2.5000 0")
    ]
    assert host.driver.decode(b"10.0 5.0 10.0 5.0")[:2, 0] == pytest.approx([2 * math.tau, math.tau])
    assert host.device.axes[0].values["motor.config.torque_lim"] == pytest.approx(3.0 / 5)


def test_a_lower_torque_limit_is_kept():
    host = Host(on_odrive("agv"))
    host.device.axes[0].values["motor.config.torque_lim"] = 0.5
    assert host.enable().device.axes[0].values["motor.config.torque_lim"] == 0.5


@BOTH
def test_connect_and_scan_only_read(servo):
    host, sent = Host(on_odrive("agv", servo)), []
    host.wire.on_request = lambda data: sent.append(data) or data
    found = host.connect().driver.scan(host.driver.link)[0]
    assert (found.model, found.volts, found.celsius) == (servo, 24, 35)
    assert {text[:2] for text, _ in codec.split_commands(b"".join(sent))[0]} == {b"r "}


@pytest.mark.parametrize("copies", list(itertools.product([0, 1, 2], repeat=3)))
def test_a_lost_or_doubled_line_is_never_credited_to_the_other_axis(copies):
    host = Host(on_odrive("agv"), start=np.array([1.0, -2.0])).connect()
    times = iter(copies)
    host.wire.on_reply = lambda data: data * next(times, 1)
    state = host.state()
    assert state is None if 0 in copies else state[0] == pytest.approx([1, -2], abs=0.01)
    assert host.state()[0] == pytest.approx([1, -2], abs=0.01)


@BOTH
def test_late_replies_are_not_passed_off_as_fresh(servo):
    host = Host(on_odrive("agv", servo)).enable()
    host.stream(WHEELS, 0.2)
    host.wire.adapter_delay_s = 0.03
    assert host.stream(WHEELS, 0.06) == [None] * 3
    host.wire.adapter_delay_s = 0
    host.stream(WHEELS, 0.04)
    assert host.state()[0] == pytest.approx(host.truth.position, abs=0.025)


@BOTH
@pytest.mark.parametrize("side", ["on_request", "on_reply"])
@pytest.mark.parametrize("every", [11, 20])
def test_sparse_loss_does_not_stop_a_run(servo, side, every):
    host, count = Host(on_odrive("agv", servo)), itertools.count()
    setattr(host.wire, side, lambda data: data if next(count) % every else b"")
    summary = drive(host)
    assert (summary.stopped_by, summary.missed) == (None, 0)


@BOTH
def test_a_tripped_watchdog_and_an_old_speed_are_cleared_by_the_next_run(servo):
    host = Host(on_odrive("agv", servo)).enable()
    host.stream(WHEELS, 0.1)
    host.clock.sleep(0.2)
    assert not any(host.powered)
    host.restart()
    host.enable()
    assert [(shaft.mode, shaft.goal) for shaft in host.bench.shafts] == [("velocity", 0)] * 2


def test_keeping_alive_changes_no_goal():
    host = Host(on_odrive("agv")).enable()
    host.tick(WHEELS)
    for _ in range(5):
        host.driver.keep_alive()
        host.clock.sleep(0.05)
    assert host.truth.velocity == pytest.approx(WHEELS, abs=0.2)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("fw_version_revision", 3, r"update it to 0\.5\.4"),
        ("fw_version_minor", 6, r"odrive-v3 in the robot file means 0\.5"),
        (firmware.SPEED_LIMIT, 0.5, r"limited to 0\.5 turns/s"),
        (firmware.STATE, 4, "busy"),
        ("error", 0x900, "encoder"),
    ],
)
def test_a_board_that_is_not_fit_to_run_is_refused(name, value, cause):
    host = Host(on_odrive("agv"))
    (host.device if name in host.device.values else host.device.axes[1]).values[name] = value
    with pytest.raises(Refusal, match=cause):
        host.connect()


def test_an_uncalibrated_axis_leaves_the_other_without_torque_too():
    host = Host(on_odrive("agv"))
    host.device.axes[1].calibrated = False
    with pytest.raises(Refusal, match=r"right_wheel.*not calibrated"):
        host.enable()
    assert not any(host.powered)


def test_a_refused_start_leaves_a_holding_axis_without_a_watchdog():
    host = Host(on_odrive("agv")).enable()
    assert host.drives.hold(np.zeros(2)) == []
    host.device.axes[1].disarm(0)
    host.device.axes[1].calibrated = False
    host.restart()
    with pytest.raises(Refusal):
        host.enable()
    host.device.advance(host.clock.now() * 1e-9 + 60)
    assert host.powered == [True, False]


def test_bad_robot_files():
    with pytest.raises(Refusal, match="brake = true"):
        on_odrive("arm", brake=False)
    with pytest.raises(Refusal, match="its id is 0"):
        on_odrive("agv", "odrive-s1", id=1)
    assert on_odrive("agv", brake=False)
