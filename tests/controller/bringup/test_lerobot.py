import json
import math

import numpy as np
import pytest

from controller.bringup.calibrate import calibrate_from_lerobot
from controller.presets import write_preset
from controller.robot_file import load_robot
from firmware_bridge.errors import Refusal
from firmware_bridge.feetech import table
from tests.firmware_bridge.servo_support import Rig

TICK = math.tau / 4096
KEYS = ("id", "drive_mode", "homing_offset", "range_min", "range_max")
ARM = {
    "shoulder_pan": (1, 0, -709, 750, 3250),
    "shoulder_lift": (2, 0, 310, 900, 3200),
    "elbow_flex": (3, 1, 1200, 880, 3080),
    "wrist_flex": (4, 0, -45, 1100, 3000),
    "wrist_roll": (5, 0, 2047, 0, 4095),
    "gripper": (6, 0, 18, 2030, 3480),
}


class Import:
    """An arm that LeRobot has calibrated, and its files."""

    def __init__(self, folder):
        self.path, self.source = folder / "robot.toml", folder / "follower.json"
        self.robot = write_preset("so101", self.path)
        self.entries = {name: dict(zip(KEYS, values, strict=True)) for name, values in ARM.items()}
        self.rig = Rig(self.robot)
        for servo, (*_, offset, low, high) in zip(self.rig.servos, ARM.values(), strict=True):
            servo[table.HOMING_OFFSET], servo[table.MIN_POSITION], servo[table.MAX_POSITION] = (
                offset,
                low,
                high,
            )

    def __call__(self, connected=True):
        self.source.write_text(self.entries if isinstance(self.entries, str) else json.dumps(self.entries))
        calibrate_from_lerobot(self.robot, self.path, self.source, self.rig.links * connected)
        return load_robot(self.path)


@pytest.fixture
def imported(tmp_path):
    return Import(tmp_path)


def test_zero_is_mid_range_but_the_gripper_counts_from_closed(imported):
    before = [bytes(servo.table[:56]) for servo in imported.rig.servos]
    robot = imported()
    zeros = [joint.zero / TICK for joint in robot.joints]
    assert zeros == pytest.approx([2000, 2050, 1980, 2050, 2047.5, 2030 + 0.175 / TICK], abs=0.01)
    assert [joint.sign for joint in robot.joints] == [1, 1, -1, 1, 1, 1]
    assert all(joint.calibrated for joint in robot.joints)
    assert [bytes(servo.table[:56]) for servo in imported.rig.servos] == before


def test_limits_are_the_narrower_of_both_and_the_servos_accept_them(imported):
    robot = imported()
    assert robot.joints[3].upper == pytest.approx(950 * TICK - 0.03, abs=0.002)
    assert (robot.joints[4].lower, robot.joints[4].upper) == (-2.7, 2.7)
    driver = type(imported.rig.driver)(imported.rig.link, robot.motors_on(robot.buses[0]))
    driver.connect()
    imported.rig.bench.shafts[0].position = (2000 - 709) * TICK
    driver.request()
    assert driver.decode(driver.receive(imported.rig.after(0.01)))[0, 0] == pytest.approx(0, abs=1e-5)


def test_without_the_servos_no_joint_is_confirmed(imported):
    robot = imported(connected=False)
    assert robot.joints[0].zero == pytest.approx(2000 * TICK)
    assert not np.any([joint.calibrated for joint in robot.joints])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"homing_offset": 19}, "homing offset 18, and .* says 19"),
        ({"id": 7}, "has id 7"),
        ({"range_min": 3480}, "empty range"),
        ({"range_max": 5000}, "range_max"),
        ({"range_max": "3480"}, "range_max"),
        ({"range_min": 0, "range_max": 4095}, "where the gripper closes"),
    ],
)
def test_a_wrong_entry_is_refused_and_changes_nothing(imported, change, words):
    imported.entries["gripper"] |= change
    before = imported.path.read_text()
    with pytest.raises(Refusal, match=words):
        imported()
    assert imported.path.read_text() == before


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{", "not valid JSON"),
        ("[1]", "not a LeRobot"),
        ('{"pan": {}}', "no motor"),
        ('{"shoulder_pan": 3}', "pan"),
    ],
)
def test_another_kind_of_file_is_refused(imported, content, words):
    imported.entries = content
    with pytest.raises(Refusal, match=words):
        imported()


def test_a_urdf_whose_zero_is_not_mid_range_is_refused(imported):
    old = imported.robot.urdf_xml.replace('lower="-1.745" upper="1.745"', 'lower="-3.316" upper="0.175"')
    imported.robot = imported.robot.model_copy(update={"urdf_xml": old})
    with pytest.raises(Refusal, match="shoulder_lift at -90 degrees"):
        imported()
