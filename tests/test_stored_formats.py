"""What a release has stored opens, whole, in every later one."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import kilotick
from controller.policy_description import check_match

SAMPLES = sorted(Path(__file__).with_name("samples").glob("format-*/*"))
pytestmark = pytest.mark.parametrize("folder", SAMPLES, ids=lambda path: f"{path.parent.name}-{path.name}")


def test_the_policy_still_fits_its_robot_file(folder):
    robot, policy = kilotick.load_robot(folder / "robot.toml"), kilotick.Policy(folder / "policy.onnx")
    check_match(policy.description, robot)
    assert policy.description.robot == robot


def test_the_log_opens_and_replays(folder):
    log = kilotick.read_log(folder / "log.mcap")
    assert not log.damaged and len(log) == log.summary["ticks"] and len(log.transitions().reward) > 5
    assert kilotick.replay(log, folder / "policy.onnx").passed


def test_the_run_exports_the_same_policy_and_resumes(folder, tmp_path):
    run, policy = shutil.copytree(folder / "run", tmp_path / "run"), kilotick.Policy(folder / "policy.onnx")
    observations = policy.description.check_observations
    assert np.allclose(kilotick.load_run(run)(observations), policy(observations), atol=1e-6)
    assert kilotick.train(out=run, resume=True, steps=60).steps == 60
