import numpy as np
import pytest

from controller.policy_description import check_match
from controller.robot_file import changed, load_robot
from controller.tasks import as_trained, make_task
from firmware_bridge.errors import Refusal
from tests.support import constant_policy, preset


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


def returns_along(task, poses, goal):
    states = task.body.first_state(poses[:-1]), task.body.first_state(poses[1:])
    return task.reward(states[0], np.zeros(poses[1:].shape), states[1], goal)


def test_the_posture_cost_pays_for_unwinding_an_arm_that_is_bent_over_its_back():
    wound, upright = np.array([1.87, -0.95, -1.03, -1.6, 0, 0.8]), np.array([-0.8, -0.5, 0.3, 0.5, 0, 0.8])
    plain, led = (make_task(preset("so101", task={"posture_cost": cost})) for cost in (0, 1))
    goal, way = plain.body.chain.tool(upright), np.linspace(wound, upright, 30)
    assert returns_along(plain, way, goal).cumsum().min() < -1, "the tool must first move away"
    assert returns_along(led, way, goal).min() > 0
    arrived = upright + np.linspace(0, 0.01, 3)[:, None]
    assert returns_along(led, arrived, goal) == pytest.approx(returns_along(plain, arrived, goal))


@pytest.mark.parametrize("name", ["reach", "track"])
def test_limits_that_are_narrowed_after_training_leave_the_policys_inputs_alone(name):
    trained = preset("so101", task={"name": name})
    description = constant_policy(trained, [0] * 6).description
    joints = [joint.model_dump() | {"upper": joint.upper - 0.2} for joint in trained.joints]
    narrowed = changed(trained, "test", joints=joints)
    with pytest.raises(Refusal, match="check vectors"):
        check_match(description, narrowed)
    running = load_robot(narrowed, trained_on=trained)
    check_match(description, changed(running, "a log's copy"))
    assert running.joints == narrowed.joints
    assert as_trained(trained, trained) is trained
