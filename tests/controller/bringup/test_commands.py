"""The three commands as a user types them, against emulated servos on a pseudo-terminal."""

import json

import pytest

from controller.presets import write_preset
from controller.robot_file import load_robot
from kilotick import Controller, Emulator, Refusal
from tests.support import constant_policy, kilotick, kilotick_json

pytestmark = pytest.mark.real_time


@pytest.fixture(scope="module")
def port():
    with Emulator("so101") as emulator:
        yield emulator.port


@pytest.fixture
def path(tmp_path):
    write_preset("so101", tmp_path / "robot.toml")
    return tmp_path / "robot.toml"


def test_scan_finds_the_arm_and_says_so_when_nothing_answers(port, tmp_path):
    (bus,) = kilotick_json("scan", port)["buses"]
    assert (bus["protocol"], bus["baud"]) == ("feetech", 1_000_000)
    assert bus["motors"] == [{"id": i, "model": "sts3215", "volts": 12.0, "celsius": 35} for i in range(1, 7)]
    assert "power" in kilotick("scan", port, "--bus", "feetech", "--baud", 500_000, status=1).stdout
    assert "no such device" in kilotick("scan", tmp_path / "absent", status=2).stderr


def test_doctor_gives_a_rate_no_higher_than_the_wire_allows(port):
    # A busy machine may fairly fail.
    report = kilotick_json("doctor", "so101", "--port", port, status=[0, 1])
    assert report["buses"][0]["round_trip_us"]["p50"] > 860
    assert 0 < report["max_rate_hz"] < 550


def test_run_refuses_unconfirmed_joints_until_an_import_confirms_them(port, path, tmp_path):
    robot = load_robot(path)
    with pytest.raises(Refusal, match="confirmed the sign and zero"):
        Controller(constant_policy(robot, [0] * 6), path, port, random_goals=True, log=False)
    entry = {"drive_mode": 0, "homing_offset": 0, "range_min": 900, "range_max": 3100}
    (source := tmp_path / "arm.json").write_text(
        json.dumps({j.name: entry | {"id": j.id} for j in robot.joints})
    )
    report = kilotick_json("calibrate", path, "--port", port, "--from-lerobot", source)
    assert [joint["name"] for joint in report["joints"]] == robot.joint_names
    assert all(joint.calibrated for joint in load_robot(path).joints)


@pytest.mark.parametrize(
    ("typed", "words"),
    [("", "--yes"), ("y\n\n", "input ended"), ("y\n\n\n\n\n", "did not move with its joint")],
)
def test_calibrate_changes_nothing_unless_somebody_moves_the_arm(port, path, typed, words):
    before = path.read_text()
    assert words in kilotick("calibrate", path, "--port", port, input=typed, status=2).stderr
    assert path.read_text() == before


def test_a_preset_cannot_be_calibrated_in_place(port):
    assert "kilotick init so101" in kilotick("calibrate", "so101", "--port", port, status=2).stderr
