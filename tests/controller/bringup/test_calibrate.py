"""Calibration by hand. The bench is mounted otherwise than the robot file says, and a script moves it."""

import math
import re

import numpy as np
import pytest

from controller.bringup.calibrate import calibrate_by_hand
from controller.bringup.directions import direction
from controller.bringup.mounting import urdf_stops
from controller.loop import Orders
from controller.presets import write_preset
from controller.rewire import rewired
from controller.robot_file import load_robot
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.feetech import table
from sim.bench import Bench
from sim.bullet import bullet
from sim.virtual import VirtualRig
from tests.support import constant_policy, preset

TICK = math.tau / 4096


def mounted(robot, **joints):
    """The real machine. It is not validated, since it may be mounted across the wrap."""
    changed = tuple(joint.model_copy(update=joints.get(joint.name, {})) for joint in robot.joints)
    return robot.model_copy(update={"joints": changed, "randomisation": quiet(robot)})


def quiet(robot):
    return robot.randomisation.model_copy(update={"sensor_noise": 0})


class Hands:
    """An operator who does as told, turning each joint the positive way."""

    def __init__(self, robot, real, answers=(True,), ends=None, pose_error=0.0):
        self.rig, self.robot = VirtualRig(robot, Bench(real)), robot
        self.answers, self.questions, self.pose_error = list(answers), [], pose_error
        self.ends = np.array([*(urdf_stops(robot) | (ends or {})).values()]).T
        self.moves = {name: name for name in robot.joint_names}

    def agrees(self, question):
        self.questions.append(question)
        return self.answers.pop(0)

    def does(self, instruction):
        if "zero pose" in instruction:
            targets = [np.full(len(self.moves), self.pose_error)]
        elif named := re.search(r"only (\w+)", instruction):
            targets = [0.5 * (np.array(self.robot.joint_names) == self.moves[named[1]])]
            targets[0] += self.rig.bench.plant.position[0] * bool(self.robot.base)
        else:
            targets = [*self.ends, np.zeros(len(self.moves))]
        for target in targets:
            for angles in np.linspace(self.rig.bench.plant.position[0].copy(), target, 8):
                self.place(angles)
                yield

    def place(self, angles):
        world = self.rig.bench.plant.worlds[0]
        world.prop_up([True] * len(angles))
        # A sweep of all joints at once would otherwise drive the hand into the floor.
        bullet.resetBasePositionAndOrientation(world.floor, (0, 0, -9), (0, 0, 0, 1), world.client)
        for link, angle in zip(world.joints, angles, strict=True):
            bullet.resetJointState(world.body, link, angle, 0, world.client)
        self.rig.clock.sleep(0.01)

    def calibrate(self, path, **allowed):
        return calibrate_by_hand(self.robot, path, self.rig.links, self, **allowed)

    @property
    def servos(self):
        return self.rig.bench.wires[0].device.servos


@pytest.fixture
def path(tmp_path):
    return tmp_path / "robot.toml"


def comments(path):
    return re.findall("#.*", path.read_text())


@pytest.mark.parametrize(("name", "joint"), [("so101", "elbow_flex"), ("arm", "elbow")])
def test_a_reversed_and_shifted_joint_is_found_and_comments_stay(path, name, joint):
    robot = write_preset(name, path)
    real, before = mounted(robot, **{joint: {"sign": -1, "zero": 2.5}}), comments(path)
    hands = Hands(robot, real, pose_error=0.06)
    hands.calibrate(path)
    after = load_robot(path)
    assert [j.sign for j in after.joints] == [j.sign for j in real.joints]
    assert [j.zero for j in after.joints] == pytest.approx([j.zero for j in real.joints], abs=2 * TICK)
    assert np.array_equal(after.position_limits, robot.position_limits)
    assert all(j.calibrated for j in after.joints)
    assert comments(path) == before
    assert not any(shaft.mode for shaft in hands.rig.bench.shafts)


def test_a_pose_that_the_stops_contradict_is_pointed_out(path):
    robot = write_preset("so101", path)
    found = Hands(robot, mounted(robot), pose_error=0.3).calibrate(path)
    assert "its stops put zero 0.30 rad from the pose" in found[0].notes[0]


def test_a_base_needs_only_its_signs(path):
    robot = write_preset("agv", path)
    wheel = robot.joints[1]
    real = mounted(robot, **{wheel.name: {"sign": -wheel.sign}})
    Hands(robot, real).calibrate(path)
    assert [(j.sign, j.calibrated) for j in load_robot(path).joints] == [(j.sign, True) for j in real.joints]


def test_a_board_that_is_no_servo_calibrates_too(path):
    robot = rewired(write_preset("so101", path), "native")
    found = Hands(robot, mounted(robot, shoulder_lift={"sign": -1, "zero": 2.9})).calibrate(path)
    assert (found[1].sign, found[1].zero) == (-1, pytest.approx(2.9, abs=0.005))


def across_the_wrap(robot, **options):
    """The first joint sweeps through ticks 3500, 4095, 0 and 600."""
    first = robot.joint_names[0]
    real = mounted(robot, **{first: {"zero": 4098 * TICK}})
    return Hands(robot, real, ends={first: (-598 * TICK, 598 * TICK)}, **options)


def test_a_sweep_across_the_wrap_is_recentred_and_no_goal_goes_the_long_way(path):
    hands = across_the_wrap(write_preset("so101", path), answers=[True, True])
    found = hands.calibrate(path)[0]
    assert found.travel / TICK == pytest.approx(1196, abs=1)
    assert "EEPROM" in hands.questions[1]
    hands.servos[0].reboot()
    assert abs(hands.servos[0][table.HOMING_OFFSET]) == pytest.approx(2046, abs=1)
    hands.place([-0.8, 0, 0, 0, 0, 0])
    hands.rig.bench.propped = [True] * 6
    robot = hands.rig.robot = load_robot(path)
    run = hands.rig.run(
        constant_policy(robot, [1, 0, 0, 0, 0, 0]), Orders(random_goals=True, seed=0, seconds=2.5)
    )
    assert run.summary.stopped_by is None
    assert run.rows["velocity"][:, 0].min() > -0.3
    assert hands.rig.bench.plant.position[0, 0] == pytest.approx(found.upper, abs=0.02)
    assert found.upper == pytest.approx(598 * TICK - 0.03, abs=0.005)


@pytest.mark.parametrize(("name", "remedy"), [("so101", "--write-eeprom"), ("arm", "remount the horn")])
def test_a_sweep_across_the_wrap_is_refused_unless_recentring_is_allowed(path, name, remedy):
    hands = across_the_wrap(write_preset(name, path), answers=[False])
    text, eeprom = path.read_text(), [bytes(servo.table[:40]) for servo in hands.servos]
    with pytest.raises(Refusal, match=f"1196 ticks.*{remedy}"):
        hands.calibrate(path, may_release=True)
    assert (path.read_text(), [bytes(servo.table[:40]) for servo in hands.servos]) == (text, eeprom)


def test_limits_stored_in_a_servo_narrow_the_files(path):
    robot = write_preset("so101", path)
    hands = Hands(robot, mounted(robot))
    hands.servos[0][table.MAX_POSITION] = 2700
    assert hands.calibrate(path)[0].upper == pytest.approx(652 * TICK, abs=3 * TICK)


def test_torque_stays_on_until_the_operator_agrees(path):
    robot = write_preset("so101", path)
    hands = Hands(robot, mounted(robot), answers=[False])
    hands.servos[1].write(table.GOAL_POSITION.address, table.GOAL_POSITION.pack(2048))
    with pytest.raises(Refusal, match="--yes"):
        hands.calibrate(path)
    assert hands.rig.bench.shafts[1].mode == "position"


@pytest.mark.parametrize(
    ("moved", "words"), [("elbow_flex", "elbow_flex moved: correct"), ("", "did not move")]
)
def test_swapped_ids_and_loose_horns_are_refused(path, moved, words):
    robot = write_preset("so101", path)
    hands = Hands(robot, mounted(robot))
    hands.moves["shoulder_lift"] = moved
    with pytest.raises(Refusal, match=words):
        hands.calibrate(path)
    assert not any(joint.calibrated for joint in load_robot(path).joints)


def test_a_servo_that_falls_silent_is_named(path):
    robot = write_preset("so101", path)
    hands = Hands(robot, mounted(robot))
    hands.place = lambda angles: hands.rig.bench.wires[0].device.silent.add(3)
    with pytest.raises(Fault, match=r"^servo 4 \(wrist_flex\) stopped answering"):
        hands.calibrate(path)


def test_directions_agree_with_the_right_hand_rule(agv):
    so101 = preset("so101")
    assert [direction(so101, index, np.zeros(6), 1) for index in (0, 2, 4, 5)] == [
        "clockwise as seen from above, so that the tool goes to the robot's right",
        "anticlockwise as seen from the robot's left, so that the tool goes down",
        "clockwise as seen from in front",
        "clockwise as seen from the robot's left",
    ]
    assert direction(so101, 2, np.zeros(6), -1).endswith("tool goes up")
    assert direction(agv, 0, np.zeros(len(agv.joints)), 1).endswith("drives forward")


def test_a_far_first_goal_is_approached_within_the_limits():
    robot = preset("so101")
    rig = VirtualRig(robot, Bench(robot, start=np.array([-1.0, 0, 0, 0, 0, 0])))
    rows = rig.run(
        constant_policy(robot, [9, 0, 0, 0, 0, 0]), Orders(random_goals=True, seed=0, seconds=1.6)
    ).rows
    goals = np.concatenate([[-1.0], rows["command"][:, 0]])
    assert goals[-1] > 1.0
    assert abs(goals[1] - goals[0]) < 0.01
    assert np.abs(np.diff(goals)).max() <= 1.5 * robot.period_s + 1e-6
