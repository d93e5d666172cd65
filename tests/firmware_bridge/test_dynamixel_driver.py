import numpy as np
import pytest

from firmware_bridge.dynamixel import codec, table
from firmware_bridge.dynamixel.codec import Instruction
from firmware_bridge.errors import Fault, Refusal
from sim.bench import Bench
from tests.firmware_bridge.servo_support import Rig
from tests.support import preset

TICK = 2 * np.pi / 4096


def instructions(rig):
    return {packet.instruction for packet in codec.split(b"".join(rig.written))[0]}


def with_stale_goal(arm):
    """The first servo stands at tick 1000, and its goal register says 3000."""
    rig = Rig(arm, Bench(arm, start=np.array([(1000 - 2048) * TICK, 0, 0, 0, 0, 0, 0])))
    rig.servos[0][table.GOAL_POSITION] = 3000
    return rig


@pytest.mark.parametrize("goal_follows", [False, True])
def test_a_stale_goal_is_replaced_before_torque(arm, goal_follows):
    rig = with_stale_goal(arm)
    servo, powered_goals, start = rig.servos[0], [], rig.position[0]
    servo.goal_follows_at_torque_on = goal_follows

    def watch(data):
        powered_goals.extend([servo[table.GOAL_POSITION]] * servo[table.TORQUE_ENABLE])
        return data

    rig.wire.on_request = watch
    rig.arm()
    rig.state()
    rig.clock.sleep(0.08)
    assert powered_goals
    assert powered_goals == pytest.approx([1000] * len(powered_goals), abs=3)
    assert rig.position[0] == pytest.approx(start, abs=0.01)


@pytest.mark.parametrize("failures", [1, 1000])
def test_no_torque_without_a_good_position(arm, failures):
    rig = with_stale_goal(arm)
    rig.driver.connect()
    lost = []

    def lose_position_reads(data):
        reads_position = codec.span(codec.split(data)[0][0].parameters)[0] == table.PRESENT_POSITION.address
        return lost.append(data) or b"" if reads_position and len(lost) < failures else data

    rig.wire.on_request = lose_position_reads
    if failures == 1:
        rig.driver.enable(0.1)
        assert rig.servos[0][table.GOAL_POSITION] == pytest.approx(1000, abs=3)
    else:
        with pytest.raises(Refusal, match="no position to hold"):
            rig.driver.enable(0.1)
        assert not any(servo[table.TORQUE_ENABLE] for servo in rig.servos)
    assert lost


@pytest.mark.parametrize(
    ("firmware", "used"), [(44, Instruction.SYNC_READ), (45, Instruction.FAST_SYNC_READ)]
)
def test_one_old_firmware_puts_the_bus_on_plain_sync_read(arm, firmware, used):
    rig = Rig(arm)
    rig.servos[3][table.FIRMWARE] = firmware
    rig.arm()
    assert rig.state()[0] == pytest.approx(rig.position, abs=0.01)
    assert instructions(rig) & {Instruction.SYNC_READ, Instruction.FAST_SYNC_READ} == {used}


def test_a_servo_that_ignores_its_watchdog_gets_no_goal_and_no_torque(arm):
    rig = with_stale_goal(arm)
    rig.servos[0][table.DRIVE_MODE] = table.TORQUE_ON_BY_GOAL
    rig.device.ignores_watchdog = True
    with pytest.raises(Refusal, match="did not accept its watchdog"):
        rig.arm()
    assert rig.servos[0][table.GOAL_POSITION] == 3000
    assert not any(shaft.mode for shaft in rig.bench.shafts)


@pytest.mark.parametrize("trip_cuts_torque", [False, True])
def test_a_trip_stops_the_wheels_is_reported_and_can_be_recovered_from(agv, trip_cuts_torque):
    rig = Rig(agv)
    for servo in rig.servos:
        servo.trip_cuts_torque = trip_cuts_torque
    driver = rig.arm()
    driver.send(driver.encode(np.ones(len(rig.servos))))
    rig.clock.sleep(0.11)
    assert not any(shaft.goal for shaft in rig.bench.shafts)
    with pytest.raises(Fault, match="watchdog tripped"):
        driver.check_health(rig.after(0.01))
    rig.arm()
    assert all((s[table.BUS_WATCHDOG], s[table.TORQUE_ENABLE]) == (5, 1) for s in rig.servos)


def test_a_wheel_that_refuses_the_stop_keeps_its_watchdog(agv):
    rig = Rig(agv)
    driver = rig.arm()
    driver.send(driver.encode(np.ones(len(rig.servos))))
    rig.device.ignores_goals = True
    assert len(driver.hold(np.zeros(len(rig.servos)))) == len(rig.servos)
    rig.clock.sleep(0.11)
    assert not any(shaft.goal for shaft in rig.bench.shafts)


def test_torque_mode_ends_in_a_position_hold_that_a_second_hold_leaves_alone():
    rig = Rig(preset("arm", {"mode": "torque"}))
    driver = rig.arm()
    assert driver.hold(np.zeros(7)) == []
    held = driver.goals()
    rig.clock.sleep(0.3)
    assert driver.hold(np.zeros(7)) == []
    assert driver.goals() == pytest.approx(held)
    assert {shaft.mode for shaft in rig.bench.shafts} == {"position"}


def test_a_wheel_counts_on_through_the_end_of_its_register(agv):
    rig = Rig(agv)
    rig.servos[0][table.HOMING_OFFSET] = 2**31 - 2048 - 20
    driver, positions = rig.arm(), []
    for _ in range(10):
        driver.send(driver.encode(np.full(len(rig.servos), float(agv.joints[0].sign))))
        positions.append(rig.state()[0, 0])
        rig.clock.sleep(0.03)
    assert rig.servos[0][table.PRESENT_POSITION] < 0
    assert np.abs(np.diff(positions)).max() < 0.06


def test_an_x330_is_refused_at_a_baud_rate_it_lacks():
    bus = {"protocol": "dynamixel", "baud": 4_500_000}
    with pytest.raises(Refusal, match="no faster than"):
        preset("arm", {"servo": "xl330-m288"}, buses=[bus])


@pytest.mark.parametrize(("answered", "cause"), [(True, "restarted"), (False, "health polls go unanswered")])
def test_health_polls_that_miss_their_deadline_are_judged_later_or_missed_aloud(answered, cause):
    rig = Rig(preset("arm"))
    driver = rig.arm()
    driver.send(driver.encode(driver.goals()))
    rig.servos[3].reboot()
    with pytest.raises(Fault, match=cause):
        for _ in range(60):
            driver.check_health(rig.clock.now())
            if not answered:
                rig.wire.outbox.clear()
            rig.state()
