import numpy as np
import pytest

from controller.robot_file import load_robot
from controller.tasks import make_task


@pytest.fixture(scope="module")
def task():
    return make_task(load_robot("so101"))


def test_zero_is_the_upright_arm_pointing_forward_and_signs_are_the_real_arms(task):
    tool = task.body.chain.tool
    assert tool(np.zeros(6)) == pytest.approx([0.3914, 0, 0.2265], abs=5e-4)
    moved = tool(0.1 * np.eye(6)) - tool(np.zeros(6))
    assert moved[0, 1] < 0, "shoulder_pan turns to the right"
    assert (moved[1:4, 2] < 0).all(), "the three pitch joints lower the hand"


def test_every_goal_can_be_reached_above_the_floor(task):
    random, tool = np.random.default_rng(0), task.body.chain.tool
    lower, upper = task.robot.position_limits
    state = task.body.first_state(np.zeros(6))
    goals = np.array([task.draw_goal(random, state) for _ in range(300)])[:, None]
    poses = random.uniform(lower, upper, (5000, 6))
    angles = poses[np.linalg.norm(tool(poses) - goals, axis=-1).argsort()[:, :6]]
    for _ in range(25):
        slopes = (tool(angles[..., None, :] + 1e-5 * np.eye(6)) - tool(angles)[..., None, :]) / 1e-5
        damped = slopes.swapaxes(-1, -2) @ slopes + 1e-4 * np.eye(3)
        step = slopes @ np.linalg.solve(damped, (goals - tool(angles))[..., None])
        angles = np.clip(angles + step[..., 0], lower, upper)
    arrived = np.linalg.norm(tool(angles) - goals, axis=-1) < 1e-3
    assert (arrived & (task.body.clearances(angles, angles, np.zeros(3)).min(-1) > 0)).any(-1).all()
