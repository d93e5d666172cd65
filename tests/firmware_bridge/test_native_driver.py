"""The driver against the emulated board, judged by the shafts and the plant."""

import math
from dataclasses import replace

import numpy as np
import pytest

from controller.drives import Drives, check_rate_fits
from controller.loop import Orders
from controller.rewire import rewired
from firmware_bridge.device import Shaft
from firmware_bridge.driver import Found
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.motors import Motor
from firmware_bridge.native import codec
from firmware_bridge.native.codec import ONE, Kind, Limits, Phase
from firmware_bridge.native.device import NativeDevice
from firmware_bridge.native.driver import MODEL, NativeDriver
from sim.virtual import VirtualClock, VirtualLink, VirtualRig
from sim.wire import Wire
from tests.support import constant_policy, preset

BAUD, WATCHDOG_S = 2_000_000, 0.1
TURN = [0.6, -0.3, 0.3, -0.3, 0.3, 0.3, 0.6]
JOINT = Motor("joint", 1, MODEL, lower=-2, upper=2, max_speed=3, max_torque=4)
WHEEL = replace(JOINT, name="wheel", mode="velocity", lower=-math.inf, upper=math.inf)
MIXED = (replace(JOINT, id=4, sign=-1, zero=0.5), WHEEL, replace(JOINT, name="wrist", id=2, mode="torque"))


class Desk:
    """A board whose shafts move only when the test moves them."""

    def __init__(self, motors=MIXED):
        self.motors, self.shafts = motors, [Shaft(position=1.0) for _ in motors]
        self.device = NativeDevice(motors, self.shafts, BAUD)
        self.wire, self.clock = Wire(self.device, lambda *_: None), VirtualClock(self)
        self.link = VirtualLink(self.wire, self.clock)
        self.driver = NativeDriver(self.link, motors)

    def advance(self, now):
        self.device.advance(now * 1e-9)

    def arm(self):
        self.driver.connect()
        self.driver.enable(WATCHDOG_S)
        return self

    def state(self):
        self.driver.request()
        reply = self.driver.receive(self.clock.now() + 14_000_000)
        return None if reply is None else self.driver.decode(reply)

    def tick(self, command=(-0.5, 1.0, 2.0)):
        state = self.state()
        self.driver.send(self.driver.encode(np.array(command)))
        self.driver.check_health(self.clock.now() + 1_000_000)
        self.clock.sleep(0.02)
        return state

    @property
    def driven(self):
        return [(shaft.mode, round(shaft.goal, 4)) for shaft in self.shafts]


AT_REST = [("position", 1.0), ("velocity", 0), ("position", 1.0)]


def native(name, joints=None, **changes):
    return rewired(preset(name, joints, **changes), "native", baud=BAUD)


def orders(seconds, **options):
    return Orders(random_goals=True, seed=1, seconds=seconds, **options)


def kinds(wire):
    """Return a list that gathers the kind of each message that the host sends."""
    sent = []
    wire.on_request = lambda data: sent.extend(message.kind for message in codec.split(data)[0]) or data
    return sent


def test_ids_signs_zeros_and_modes_end_at_the_driver():
    desk = Desk().arm()
    assert desk.driven == AT_REST
    for shaft, values in zip(desk.shafts, [(1.25, 0.5, -2), (7, -1, 3), (0, 2, 1)], strict=True):
        shaft.position, shaft.velocity, shaft.torque = values
    assert desk.tick([-0.6, 1.5, -2]).tolist() == [[-0.75, 7, 0], [-0.5, -1, 2], [2, 3, 1]]
    assert desk.driven == [("position", 1.1), ("velocity", 1.5), ("torque", -2)]
    assert desk.driver.goals()[0] == pytest.approx(-0.6, abs=1e-4)


def test_sixty_four_joints():
    desk = Desk([replace(JOINT, id=64 - n) for n in range(64)]).arm()
    command = 1 + np.arange(64) / 1000
    assert desk.tick(command).shape == (3, 64)
    assert [shaft.goal for shaft in desk.shafts] == pytest.approx(command, abs=1e-5)
    assert desk.driver.hold(command) == []


@pytest.mark.parametrize("direction", [1, -1])
def test_a_wheel_is_followed_through_its_counters_wrap(direction):
    desk = Desk([WHEEL])
    for position in direction * np.arange(0, 200_000, 16_000.25):
        desk.shafts[0].position = position
        assert desk.state()[0, 0] == position


def test_command_numbers_wrap():
    desk = Desk([WHEEL]).arm()
    desk.driver._next_command = 0xFFFD
    for speed in np.arange(8) / 4:
        desk.tick([speed])
        assert desk.shafts[0].goal == speed


def test_seven_joints_run_at_1_khz_on_2_mbaud_with_one_reply_a_tick():
    robot = native("arm", rate_hz=1000)
    check_rate_fits(robot)
    rig, sizes = VirtualRig(robot), []
    wire = rig.bench.wires[0]
    wire.on_request = wire.on_reply = lambda data: sizes.append(len(data)) or data
    run = rig.run(constant_policy(robot, TURN), orders(0.3))
    assert (run.summary.stopped_by, run.summary.missed, run.summary.stale) == (None, 0, 0)
    assert sizes[-302:-2] == [11, 81, 39] * 100
    assert NativeDriver.cycle_bytes(robot.motors_on(robot.buses[0])) == 11 + 81 + 39
    assert rig.bench.plant.position[0] == pytest.approx(0.3 * np.array(TURN), abs=0.05)


@pytest.mark.parametrize("mode", ["position", "velocity", "torque"])
def test_an_arm_moves_in_each_mode_and_is_then_held(mode):
    robot = native("arm", {"mode": mode})
    rig = VirtualRig(robot)
    run = rig.run(constant_policy(robot, [0.6, 0, 0, 0, 0, 0, 0]), orders(0.4))
    rig.clock.sleep(0.4)
    held = rig.bench.plant.position[0].copy()
    rig.clock.sleep(0.4)
    assert run.summary.stopped_by is None
    assert held[0] > 0.05
    assert rig.bench.plant.position[0] == pytest.approx(held, abs=0.005)


def test_a_shadow_run_changes_nothing_on_the_board():
    robot = native("agv")
    rig = VirtualRig(robot)
    sent = kinds(rig.bench.wires[0])
    rig.run(constant_policy(robot, [0.3, 0]), orders(0.2, shadow=True))
    assert set(sent) == {Kind.HELLO, Kind.REPORT, Kind.POLL, Kind.NOTHING}
    assert [shaft.mode for shaft in rig.bench.shafts] == [None, None]
    driver = Drives(robot, rig.links).drivers[0]
    assert len(driver.encode(np.ones(2), harmless=True)) == len(driver.encode(np.ones(2)))


@pytest.mark.parametrize(
    ("fault", "cause", "ticks"),
    [
        (lambda device: device.raise_alarm(1), "(right_wheel) reports an alarm (overheating)", 1),
        (lambda device: device.brown_out(0), "it restarted", 1),
        (lambda device: device.silent.add(0), ": servo 1 (left_wheel) fell silent", 3),
        (lambda device: device.silent.update({0, 1}), "(left_wheel), servo 2 (right_wheel) fell silent", 3),
        (lambda device: setattr(device, "ignores_goals", True), "answers but takes no goals", 5),
    ],
)
def test_each_fault_is_named_at_once_and_stops_a_base(fault, cause, ticks):
    robot = native("agv")
    rig = VirtualRig(robot)
    device = rig.bench.wires[0].device
    run = rig.run(
        constant_policy(robot, [0.3, 0]), orders(2), lambda row: row["slot"] == 20 and fault(device)
    )
    rig.clock.sleep(WATCHDOG_S)
    assert cause in run.summary.stopped_by
    assert run.rows["slot"][run.rows["acting"] > 0].max() <= 20 + ticks
    assert [shaft.goal for shaft in rig.bench.shafts] == [0, 0]


def test_two_frames_lost_in_every_five_are_no_fault():
    robot = native("agv")
    rig = VirtualRig(robot)
    wire = rig.bench.wires[0]

    def lose(row):
        wire.on_request = (lambda data: b"") if row["slot"] % 5 < 2 and row["slot"] < 45 else bytes

    summary = rig.run(constant_policy(robot, [0.3, 0]), orders(1), lose).summary
    assert (summary.stopped_by, summary.stale) == (None, 18)


def test_a_late_reply_is_never_taken_for_a_fresh_one():
    desk = Desk([WHEEL])
    desk.wire.adapter_delay_s = 0.02
    assert desk.state() is None
    desk.wire.adapter_delay_s, desk.shafts[0].position = 0, 2.0
    assert desk.state()[0, 0] == 2


def test_echoed_doubled_split_and_noisy_replies():
    desk = Desk([WHEEL])

    def in_pieces(data):
        desk.wire.outbox.extend((desk.clock.now() + n, bytes([byte])) for n, byte in enumerate(data))

    desk.wire.on_request = lambda data: in_pieces(data) or data
    desk.wire.on_reply = lambda data: in_pieces(b"\xff\x03" + 2 * data)
    desk.arm()
    for position in range(5):
        desk.shafts[0].position = position
        assert desk.tick([1.0])[0, 0] == position
    assert desk.driver.hold(np.zeros(1)) == []


def test_polls_do_not_feed_the_watchdog_and_a_trip_latches():
    desk = Desk().arm()
    desk.tick()
    for _ in range(4):
        assert desk.device.board.phase == Phase.RUNNING
        desk.state()
        desk.clock.sleep(0.02)
    with pytest.raises(Fault, match="watchdog tripped"):
        desk.tick()
    assert desk.driver.hold(np.array([-0.7, 0, 0.9])) == []
    assert desk.driven == AT_REST


def test_a_board_whose_clock_has_stopped_is_a_fault():
    desk = Desk().arm()
    desk.device.board.now_us += 10**9
    desk.device.board.watchdog_ms = 10**9
    desk.tick()
    with pytest.raises(Fault, match="stands still"):
        desk.tick()


def test_a_hold_gets_past_half_a_frame_and_lost_frames_and_outlasts_the_watchdog():
    desk = Desk().arm()
    desk.tick()
    desk.link.write(desk.driver.encode(np.ones(3))[:9])
    losses = iter([True, True])
    desk.wire.on_request = lambda data: b"" if next(losses, False) else data
    assert desk.driver.hold(np.array([-0.55, 77, 1.05])) == []
    desk.clock.sleep(1)
    assert desk.driven == [("position", 1.05), ("velocity", 0), ("position", 1.05)]


def test_a_second_program_can_brake_and_hold_without_a_handshake():
    desk = Desk().arm()
    desk.tick(), desk.tick()
    other = NativeDriver(desk.link, MIXED)
    other.send(other.encode(np.array([-0.5, 0.25, 0])))
    assert desk.driven[1] == ("velocity", 0.25)
    assert other.hold(other.goals()) == []
    assert desk.driven == AT_REST


def test_a_stop_that_is_ignored_is_reported_and_left_to_the_watchdog():
    desk = Desk().arm()
    desk.tick()
    desk.device.ignores_goals = True
    assert desk.driver.hold(np.zeros(3)) == [f"{motor} did not confirm the stop" for motor in MIXED]
    assert (desk.device.board.phase, desk.driven) == (Phase.TRIPPED, AT_REST)


def test_a_hold_reports_lost_torque_and_a_pose_out_of_reach():
    desk = Desk().arm()
    desk.device.raise_alarm(1)
    far, off = desk.driver.hold(np.array([-1.5, 0, 1]))
    assert "0.700 rad from the pose" in far
    assert "(wheel) did not confirm the stop: it has lost torque" in off


@pytest.mark.parametrize("pause_s", [0, 1], ids=["still running", "tripped"])
def test_a_new_host_takes_over_without_releasing_or_moving_a_joint(pause_s):
    desk = Desk().arm()
    desk.tick()
    desk.clock.sleep(pause_s)
    desk.shafts[0].position, seen = 0.95, []
    desk.wire.on_reply = lambda data: seen.append(desk.driven[0]) or data
    desk.driver = NativeDriver(desk.link, MIXED)
    assert desk.arm().driven == AT_REST
    assert set(seen) == {("position", 1.0)}
    desk.tick()
    assert desk.driven[1] == ("velocity", 1)


def allowing(**limits):
    return lambda device: setattr(device.board.joints[1], "allowed", Limits(**limits))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda device: device.silent.update({0, 1, 2}), "no answer on virtual"),
        (lambda device: device.silent.add(1), r"no answer from servo 1 \(wheel\)"),
        (lambda device: device.raise_alarm(2), r"\(wrist\) reports an alarm"),
        (lambda device: setattr(device, "ignores_watchdog", True), "did not accept its watchdog"),
        (allowing(modes=codec.POSITION), "no torque mode"),
        (allowing(modes=codec.TORQUE), "no position mode"),
        (allowing(lower=-ONE, upper=3 * ONE), "within -1 to 3 rad, and the robot file needs -2 to 2"),
        (allowing(max_speed=2 * ONE), "max_speed of 2, and the robot file asks for 3"),
        (allowing(max_torque=ONE), "max_torque of 1"),
    ],
)
def test_an_unfit_board_is_refused_before_torque(spoil, words):
    desk = Desk()
    spoil(desk.device)
    sent = kinds(desk.wire)
    with pytest.raises(Refusal, match=words):
        desk.arm()
    assert Kind.ARM not in sent


def test_another_version_too_few_joints_and_a_blocked_joint_are_refused():
    desk = Desk([JOINT]).arm()
    with pytest.raises(Refusal, match="has 1 joints, so servo 4"):
        NativeDriver(desk.link, MIXED).connect()
    desk.shafts[0].position = 1.5
    with pytest.raises(Refusal, match=r"0\.50 rad from its goal"):
        desk.driver.connect()
    desk.wire.on_reply = lambda data: codec.frame(*codec.split(data)[0][0]._replace(body=b"\x02"))
    with pytest.raises(Refusal, match="speaks version 2"):
        desk.driver.connect()


@pytest.mark.parametrize(
    ("change", "watchdog_s", "words"),
    [({"id": 0}, 1, "1 to 64"), ({"id": 65}, 1, "1 to 64"), ({"upper": 4e4}, 1, "32768"), ({}, 66, "65 s")],
)
def test_settings_that_the_protocol_cannot_carry(change, watchdog_s, words):
    with pytest.raises(ValueError, match=words):
        NativeDriver.check_settings([replace(JOINT, **change)], BAUD, watchdog_s)


@pytest.mark.parametrize("value", [math.nan, math.inf, 1e9])
def test_a_goal_that_does_not_fit_is_a_fault(value):
    with pytest.raises(Fault, match="do not fit"):
        Desk([JOINT]).driver.encode(np.array([value]))


def test_a_scan_only_says_hello():
    desk = Desk()
    sent = kinds(desk.wire)
    assert NativeDriver.scan(desk.link) == [Found(number, "native", 24.0, 35) for number in (1, 2, 4)]
    desk.device.silent.update({0, 1, 2})
    assert NativeDriver.scan(desk.link) == []
    assert set(sent) == {Kind.HELLO}


def test_a_release_is_read_back():
    desk = Desk().arm()
    desk.driver.release()
    assert desk.driven == [(None, 0)] * 3
    desk.device.silent.update({0, 1, 2})
    with pytest.raises(Refusal, match="did not answer RELEASE"):
        desk.driver.release()
