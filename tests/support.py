"""Robots, policies and command lines for tests."""

import json
import subprocess
import sys

import numpy as np
import torch

from controller.robot_file import changed, load_robot
from controller.spaces import Spaces
from controller.tasks import make_task
from export.actor import Actor
from export.onnx_file import Subject, checked_policy


def preset(name, joints=None, **changes):
    """A preset with confirmed joints. `joints` is set on every joint, and a dict is merged into its table."""
    robot = load_robot(name)
    data = robot.model_dump()
    merged = {
        key: (data[key] or {}) | value if isinstance(value, dict) else value for key, value in changes.items()
    }
    merged["joints"] = [joint | {"calibrated": True} | (joints or {}) for joint in data["joints"]]
    return changed(robot, "test", **merged)


def constant_policy(robot, action):
    """A real policy file whose action is the same whatever it sees."""
    task = make_task(robot)
    size = len(task.observations)
    scale = torch.tensor(task.action_high, dtype=torch.float32)
    bias = torch.atanh((torch.tensor(action, dtype=torch.float32) / scale).clamp(-0.9999, 0.9999))
    layers = [(torch.zeros(4, size), torch.zeros(4)), (torch.zeros(len(scale), 4), bias)]
    actor = Actor(torch.zeros(size), torch.ones(size), layers, "relu", torch.zeros(len(scale)), scale)
    subject = Subject(Spaces.of(task), robot, None, {})
    return checked_policy(actor, subject, np.zeros((2, size)))[0]


def command(*words):
    return [sys.executable, "-P", "-m", "kilotick", *map(str, words)]


def kilotick(*words, status=0, **options):
    """Run the command line, check its exit status, and return the finished process."""
    options.setdefault("input", "")
    done = subprocess.run(
        command(*words), capture_output=True, text=True, timeout=240, check=False, **options
    )
    assert done.returncode in np.atleast_1d(status), done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def kilotick_json(*words, **options):
    return json.loads(kilotick(*words, "--json", **options).stdout)
