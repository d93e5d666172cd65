import itertools
import math

import numpy as np
import pytest

from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.feetech import table
from sim.bullet import bullet
from tests.firmware_bridge.servo_support import Rig, one_wheeled
from tests.support import preset

TICK = math.tau / 4096


@pytest.fixture(scope="module")
def so101():
    return preset("so101")


@pytest.mark.parametrize(("starts", "follows", "on_at_boot"), [*itertools.product([False, True], repeat=3)])
def test_arming_moves_nothing_however_torque_comes_on(so101, starts, follows, on_at_boot):
    rig = Rig(so101)
    for servo in rig.servos:
        servo.goal_starts_torque, servo.goal_follows_at_torque_on = starts, follows
        servo.torque_on_at_boot = on_at_boot
        servo.reboot()
    driver = rig.arm()
    assert driver.goals() == pytest.approx(np.zeros(6), abs=0.01)
    rig.clock.sleep(0.2)
    assert rig.position[[0, 4, 5]] == pytest.approx([0, 0, 0], abs=0.01)
    driver.release()
    assert [shaft.mode for shaft in rig.bench.shafts] == [None] * 6


@pytest.mark.parametrize("phase", [0, table.FINE_SPEED, table.FINE_SPEED | table.ZERO_IS_TOP_SPEED])
def test_either_speed_unit_and_meaning_of_zero(phase):
    rig = Rig(one_wheeled("so101"))
    for servo in rig.servos:
        servo[table.PHASE] = phase
    driver = rig.arm()
    driver.send(driver.encode(np.array([0.3, 0, 0, 0, 0, 10 * 50 * TICK])))
    rig.clock.sleep(1.2)
    position, velocity, effort = rig.state()
    assert position[0] == pytest.approx(0.3, abs=0.01)
    assert rig.bench.plant.velocity[0, 5] == pytest.approx(500 * TICK, rel=0.02)
    assert velocity[5] == pytest.approx(500 * TICK, abs=0.16)
    assert effort == pytest.approx(rig.bench.plant.torque[0], abs=0.02)


def test_a_wheel_crosses_the_wrap_both_ways_without_a_jump():
    robot = preset("agv", {"servo": "sts3215", "max_speed": 4.0}, buses=preset("so101").model_dump()["buses"])
    rig = Rig(robot)
    driver, errors, reached = rig.arm(), [], []
    for speed in [4.0] * 50 + [-4.0] * 100:
        errors.append(rig.state()[0] - rig.position)
        reached.append(rig.position[0])
        driver.send(driver.encode(np.full(len(robot.joints), speed)))
        rig.clock.sleep(0.025)
    assert max(reached) > math.pi + 0.5
    assert min(reached) < -math.pi - 0.5
    assert np.abs(errors).max() < 0.03


def test_a_change_of_mode_does_not_reach_the_eeprom():
    rig = Rig(one_wheeled("so101"))
    servo = rig.servos[5]
    servo[table.OPERATING_MODE] = servo[table.LOCK] = 0
    rig.arm()
    assert servo.shaft.mode == "velocity"
    servo.reboot()
    assert servo[table.OPERATING_MODE] == 0


@pytest.mark.parametrize("goal_starts_torque", [False, True])
def test_a_restart_is_noticed_even_if_goals_bring_torque_back(so101, goal_starts_torque):
    rig = Rig(so101)
    rig.servos[2].goal_starts_torque = goal_starts_torque
    driver = rig.arm()
    rig.device.brown_out(2)
    driver.send(driver.encode(np.zeros(6)))
    with pytest.raises(Fault, match=r"servo 3 .* restarted"):
        driver.check_health(rig.after(0.01))


@pytest.mark.parametrize(("beyond", "starts"), [(3, True), (40, False)])
def test_a_joint_may_rest_just_beyond_its_stored_limit(so101, beyond, starts):
    rig = Rig(so101)
    limit = math.ceil(2048 + so101.joints[0].upper / TICK)
    rig.servos[0][table.MAX_POSITION] = limit
    world = rig.bench.plant.worlds[0]
    rig.servos[0][table.HOMING_OFFSET] = -100
    bullet.resetJointState(world.body, world.joints[0], (limit + beyond - 2148) * TICK, 0, world.client)
    rig.clock.sleep(0.02)
    if starts:
        rig.arm()
        assert rig.servos[0][table.GOAL_POSITION] == limit
    else:
        with pytest.raises(Refusal, match="inside the limits stored"):
            rig.arm()
        assert not any(shaft.mode for shaft in rig.bench.shafts)


def test_there_is_no_torque_mode():
    with pytest.raises(Refusal, match="has no torque mode"):
        preset("so101", {"mode": "torque"})
