"""An arm on `track`, and a hand-made policy that follows well enough to test what is around it."""

from functools import cache

import numpy as np
import torch

from controller.spaces import Spaces
from controller.tasks import make_task
from export.actor import Actor
from export.onnx_file import Subject, checked_policy
from tests.support import preset

BENT = np.array([0.0, -0.1, 0.0, 0.1, 0.0, 0.4, 0.0])
ROBOT = preset("arm", task={"name": "track"}, safety={"start_pose": BENT.tolist()})
TOOL = make_task(ROBOT).body.first_state(BENT).pose


@cache
def follower():
    """Each joint's speed is what following needs, plus 6 / s of what catching up needs."""
    task = make_task(ROBOT)
    size, scale = len(task.observations), torch.tensor(task.action_high, dtype=torch.float32)
    gains = torch.cat([torch.zeros(7, size - 14), torch.eye(7), 6 * torch.eye(7)], 1) / scale[:, None]
    actor = Actor(
        torch.zeros(size), torch.ones(size), [(gains, torch.zeros(7))], "relu", torch.zeros(7), scale
    )
    subject = Subject(Spaces.of(task), ROBOT, None, {})
    return checked_policy(actor, subject, np.zeros((2, size)))[0]


def circle(seconds, step=0.1):
    """Rows of t, x, y, z at 0.1 m/s, from a little beside the tool."""
    t = np.arange(0, seconds + step / 2, step)
    return np.column_stack([t, TOOL + 0.05 * np.stack([0 * t, np.sin(2 * t) + 0.5, np.cos(2 * t) - 1], -1)])
