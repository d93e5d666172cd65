"""Recording and comparing from the command line, against emulated motors in real time."""

import pytest

from kilotick import Ending, load_robot, read_log
from tests.support import kilotick, kilotick_json

pytestmark = pytest.mark.real_time


def test_excite_needs_no_policy_and_its_log_does_not_tell_the_emulators_plant(tmp_path):
    plant = ("--plant", "gain=0.8765", "--plant", "joint_gain={left_wheel=0.9}")
    kilotick("run", "--excite", "--robot", "agv", "--emulate", *plant, "--seconds", 0.5, cwd=tmp_path)
    (path,) = tmp_path.iterdir()
    log = read_log(path)
    assert log.excite and log["applied"].any() and Ending.STOPPED in log["ending"]
    assert log.robot == load_robot("agv") and "8765" not in str(log.summary)


def test_compare_asks_before_torque_and_then_alternates_on_the_port(folder, emulator, tmp_path):
    robot = tmp_path / "brief.toml"
    text = (folder / "robot.toml").read_text().replace("seconds = 0.5", "seconds = 0.2")
    robot.write_text(text.replace("[safety]", "[safety]\nwatchdog_s = 1.0"))
    words = ("compare", *[folder / "policy.onnx"] * 2, "--robot", robot, "--port", emulator.port)
    assert "answer y" in kilotick(*words, status=2, cwd=tmp_path).stderr
    assert not emulator.trace().powered.any()
    result = kilotick_json(*words, "--episodes", 2, input="y\n", cwd=tmp_path)
    assert (result["where"], result["episodes"], result["stopped_by"]) == ("robot", 2, None)
    assert (read_log(result["log"])["ending"] == Ending.TIME_LIMIT).sum() == 5
