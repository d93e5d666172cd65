import pytest

from controller.presets import write_preset
from controller.rewire import Wiring
from controller.robot_check import check_robot
from controller.robot_file import changed, load_robot
from firmware_bridge.errors import Refusal
from tests.support import preset


def test_the_highest_rate_is_the_highest_that_is_not_refused():
    robot = preset("so101", safety={"watchdog_s": 0.2})
    highest = check_robot(robot).max_rate_hz
    assert check_robot(changed(robot, "test", rate_hz=highest)).rate_hz == highest
    with pytest.raises(Refusal, match="does not fit"):
        check_robot(changed(robot, "test", rate_hz=highest + 1))


def test_limits_past_the_urdfs_stops_are_reported():
    assert check_robot(preset("arm")).warnings == []
    assert "elbow: lower and upper pass" in str(check_robot(preset("arm", {"upper": 3.0})).warnings)


@pytest.mark.parametrize(
    ("name", "wiring", "buses", "servo"),
    [
        ("arm", Wiring("native"), 1, "native"),
        ("arm", Wiring("Feetech"), 1, "sts3215"),
        ("arm", Wiring("odrive", brakes=True), 4, "odrive-v3"),
        ("agv", Wiring("zlac8015d"), 1, "zlac8015d"),
        ("so101", Wiring(servo="xm430-w350"), 1, "xm430-w350"),
        ("hub-agv", Wiring("odrive"), 1, "odrive-v3"),
    ],
)
def test_a_preset_is_written_for_another_bus(tmp_path, name, wiring, buses, servo):
    write_preset(name, tmp_path / "robot.toml", wiring=wiring)
    robot, original = load_robot(tmp_path / "robot.toml"), load_robot(name)
    assert (len(robot.buses), {joint.servo for joint in robot.joints}) == (buses, {servo})
    assert all(joint.brake == wiring.brakes for joint in robot.joints)
    assert (robot.task, robot.safety, robot.base) == (original.task, original.safety, original.base)
    assert [(j.name, j.lower, j.sign) for j in robot.joints] == [
        (j.name, j.lower, j.sign) for j in original.joints
    ]
    assert check_robot(robot).max_rate_hz >= robot.rate_hz


def test_init_never_claims_brakes_for_the_user(tmp_path):
    with pytest.raises(Refusal, match="pass --brakes"):
        write_preset("arm", tmp_path / "robot.toml", wiring=Wiring("odrive"))
    assert not list(tmp_path.iterdir())


def test_another_winding_keeps_the_grippers_lower_torque(tmp_path):
    robot = write_preset("so101", tmp_path / "robot.toml", wiring=Wiring(servo="sts3215-7.4v"))
    assert [joint.id for joint in robot.joints] == [1, 2, 3, 4, 5, 6]
    assert [joint.torque_limit for joint in robot.joints[-2:]] == [1.86, 1.4]
