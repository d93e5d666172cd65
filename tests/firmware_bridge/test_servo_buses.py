"""What both servo buses must do, on a virtual clock."""

import random

import numpy as np
import pytest

from controller.loop import Orders
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.servos.bus import RegisterBus
from firmware_bridge.servos.turns import Turns
from tests.firmware_bridge.servo_support import Rig, one_wheeled
from tests.support import constant_policy, preset


@pytest.fixture(scope="module", params=["arm", "so101"])
def robot(request):
    return preset(request.param)


@pytest.fixture(scope="module")
def policy(robot):
    return constant_policy(robot, [0.4] + [0.0] * (len(robot.joints) - 1))


@pytest.fixture
def rig(robot):
    return Rig(robot)


def stored(rig):
    """Everything that a host can write, in each servo."""
    return [bytes(servo.table[: rig.driver.state_address - 6]) for servo in rig.servos]


def test_corrupt_replies_are_counted_and_a_silent_servo_is_named(rig, policy):
    draw, times = random.Random(0), []

    def corrupt(data):
        at = draw.randrange(len(data))
        return data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :] if draw.random() < 0.01 else data

    def on_row(row):
        times.append(rig.clock.now())
        if len(times) == 150:
            rig.device.silent.add(3)

    rig.wire.on_reply = corrupt
    run = rig.run(policy, Orders(random_goals=True, seed=0, seconds=5), on_row)
    assert run.rows["age_us"][:150].any()
    assert run.summary.stale >= 4
    assert f": {rig.driver.motors[3]} fell silent" in run.summary.stopped_by
    first_braking = np.flatnonzero(run.rows["ending"][150:])[0]
    assert first_braking * rig.robot.period_s <= rig.robot.stale_limit_s + rig.robot.period_s
    assert np.abs(rig.bench.plant.velocity).max() < 0.02
    assert all(shaft.mode == "position" for shaft in rig.bench.shafts[:3])


@pytest.mark.parametrize("span", [4096, 65536, 2**32])
def test_a_counter_that_wraps_gives_small_steps(span):
    turns, seen = Turns([0], span), []
    for reading in (2, span - 2, 2, 2 + span // 2, 2):
        seen += turns.unwrap([reading])
        turns.note([reading])
    assert np.diff(seen[:3]).tolist() == [-4, 4]
    assert seen[-1] == 2, "a wild reading must not cost a turn"


@pytest.mark.parametrize("trouble", ["echo", "doubled", "split"])
def test_an_awkward_adapter_changes_nothing(rig, policy, trouble):
    def bytewise(data):
        start = max([rig.clock.now(), *(at for at, _ in rig.wire.outbox)])
        rig.wire.outbox.extend((start + 1000 * (n + 1), data[n : n + 1]) for n in range(len(data)))
        return b""

    if trouble == "echo":
        rig.echo()
    else:
        rig.wire.on_reply = bytewise if trouble == "split" else lambda data: data * 2
    run = rig.run(policy, Orders(random_goals=True, seed=0, seconds=0.5))
    assert (run.summary.stopped_by, run.summary.stale) == (None, 0)
    assert rig.position[0] > 0.1


def test_a_late_state_is_not_taken_for_a_fresh_one(rig):
    rig.driver.connect()
    rig.wire.adapter_delay_s = 0.02
    assert [rig.state() for _ in range(3)] == [None] * 3
    rig.wire.adapter_delay_s = 0
    rig.clock.sleep(0.02)
    assert rig.state() is not None


def test_a_late_goal_is_not_taken_for_a_position(rig):
    table, bus = rig.driver.table, RegisterBus(rig.link, rig.driver.codec)
    rig.servos[0][table.GOAL_POSITION] = 3000
    rig.wire.adapter_delay_s = 0.01
    assert bus.wait(rig.after(0.005), bus.ask_all([1], table.GOAL_POSITION)) is None
    assert bus.read_all([1], table.PRESENT_POSITION)[1] == pytest.approx(2048, abs=4)


def test_shadow_and_scan_write_nothing(rig, policy):
    before = stored(rig)
    rig.run(policy, Orders(random_goals=True, seconds=0.2, shadow=True))
    rig.echo()
    found = rig.driver.scan(rig.link)
    assert stored(rig) == before
    assert [(f.id, f.model, f.volts, f.celsius) for f in found] == [
        (joint.id, joint.servo, 12.0, 35) for joint in rig.robot.joints
    ]
    command = np.zeros(len(found))
    assert len(rig.driver.encode(command, harmless=True)) == len(rig.driver.encode(command))


def test_cycle_bytes_covers_the_busiest_tick(rig):
    driver, totals = rig.arm(), []
    rig.wire.on_reply = lambda data: rig.written.append(data) or data
    for _ in range(9):
        rig.written.clear()
        rig.state()
        driver.send(driver.encode(np.zeros(len(rig.servos))))
        driver.check_health(rig.after(0.01))
        totals.append(sum(map(len, rig.written)))
    assert max(totals[3:]) == pytest.approx(driver.cycle_bytes(driver.motors), abs=len(rig.servos))
    assert max(totals[3:]) <= driver.cycle_bytes(driver.motors)


@pytest.mark.parametrize(
    ("fault", "words"), [("raise_alarm", "hardware alarm"), ("brown_out", "restarted|lost torque")]
)
def test_a_failing_servo_stops_the_run_in_time(rig, policy, fault, words):
    def on_row(row):
        if row["slot"] == 10:
            getattr(rig.device, fault)(4)

    run = rig.run(policy, Orders(random_goals=True, seed=0, seconds=2), on_row)
    with pytest.raises(Fault, match=f"^servo 5 .*({words})"):
        raise Fault(run.summary.stopped_by)
    assert np.flatnonzero(run.rows["ending"])[0] <= 10 + 4


@pytest.mark.parametrize("name", ["arm", "so101"])
def test_lost_goals_are_noticed_with_two_modes_on_the_bus(name):
    rig = Rig(one_wheeled(name))
    driver, command = rig.arm(), np.zeros(len(rig.servos))
    rig.device.ignores_goals, command[0] = True, 0.1
    with pytest.raises(Fault, match=r"servo 1 .* takes no goals"):
        for _ in range(6):
            driver.send(driver.encode(command))
            driver.check_health(rig.after(0.01))
    assert "servo 1" in driver.hold(command)[0]


@pytest.mark.parametrize("mutes_the_rest", [False, True])
def test_hold_outlasts_half_a_frame_lost_frames_and_a_silent_servo(rig, mutes_the_rest):
    driver, pose = rig.arm(), np.full(len(rig.servos), 0.05)
    rig.device.absence_mutes_the_rest = mutes_the_rest
    rig.device.silent.add(1)
    rig.link.write(driver.encode(pose * 9)[:15])
    lost = iter([True, True, True])
    rig.wire.on_request = lambda data: b"" if next(lost, False) else data
    assert driver.hold(pose) == [f"{driver.motors[1]} did not confirm the stop"]
    assert driver.silent_motors() == [driver.motors[1]]
    rig.device.silent.clear()
    assert np.delete(driver.goals() - pose, 1) == pytest.approx(0, abs=1e-3)


def test_hold_reports_a_servo_without_torque(rig):
    driver = rig.arm()
    rig.device.raise_alarm(0)
    assert driver.hold(driver.goals()) == [f"{driver.motors[0]} has no torque"]


def test_a_holding_arm_keeps_its_goals_and_its_torque(rig):
    driver = rig.arm()
    held = driver.goals()
    driver.hold(held)
    rig.clock.sleep(0.3)
    rig.wire.on_request = lambda data: data if all(shaft.mode for shaft in rig.bench.shafts) else 1 / 0
    assert rig.arm().goals() == pytest.approx(held)


@pytest.mark.parametrize(
    ("register", "value", "words"),
    [
        ("ID", 77, "no answer .* servo 2"),
        ("MODEL_NUMBER", 9, "is model 9"),
        ("HARDWARE_ERROR", 0x20, "overload"),
        ("MAX_POSITION", 2100, "accepts position goals from 0 to 2100"),
        ("TORQUE_ENABLE", 1, "ticks from its goal"),
    ],
)
def test_an_unfit_servo_is_refused(rig, register, value, words):
    rig.servos[1][getattr(rig.driver.table, register)] = value
    with pytest.raises(Refusal, match=words):
        rig.driver.connect()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e9])
def test_a_command_that_fits_no_register_is_a_fault(rig, value):
    with pytest.raises(Fault, match="does not fit"):
        rig.driver.encode(np.full(len(rig.servos), value))


def test_no_noise_crashes_the_emulated_servos(rig):
    draw, codec = random.Random(0), rig.driver.codec
    for number in range(3000):
        instruction = draw.choice([1, 2, 3, 3, 3, 8, 0x82, 0x83, 0x8A, 0x33])
        parameters = bytes(draw.choice([0, 1, 2, draw.randrange(150), 255]) for _ in range(draw.randrange(9)))
        ids = [servo[rig.driver.table.ID] for servo in rig.servos]
        for reply in rig.device.receive(
            codec.frame(draw.choice([*ids, 254]), instruction, parameters), number
        ):
            assert reply.data.startswith(b"\xff\xff")
