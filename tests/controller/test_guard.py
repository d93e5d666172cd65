import numpy as np
import pytest

from controller.body import make_body
from controller.guard import Guard
from kilotick import Fault
from sim.batch import RobotBatch
from tests.support import preset


def wild_requests(seed, ticks, shape):
    """Steady pushes, flips on every tick, and absurd sizes."""
    random = np.random.default_rng(seed)
    for _ in range(ticks // 100):
        push = random.choice([-1e30, -2, 0.3, 2, 1e30], shape)
        flips = random.random(shape) < 0.2
        for tick in range(100):
            yield np.where(flips & (tick % 2 == 1), -push, push)


@pytest.mark.parametrize("rate", [10, 50, 1000])
def test_goals_keep_to_position_speed_and_acceleration_limits(rate):
    robot = preset("arm", rate_hz=rate)
    body = make_body(robot)
    lower, upper = robot.position_limits
    state = body.first_state(np.outer(np.linspace(-0.99, 0.99, 8), upper))
    guard, goals = Guard(robot, body, state), [state.position] * 2
    for request in wild_requests(rate, 1500, (8, 7)):
        applied = guard.limit(request)
        goals.append(guard.command(applied))
        guard.commit(applied, body.first_state(goals[-1]))
    assert (goals >= lower - 1e-9).all() and (goals <= upper + 1e-9).all()
    assert np.isclose(goals, upper, atol=1e-3).any()
    assert np.abs(np.diff(goals, axis=0)).max() * rate == pytest.approx(1.5)
    assert np.abs(np.diff(goals, 2, axis=0)).max() * rate**2 == pytest.approx(10, rel=1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_non_finite_request_is_a_fault_that_names_the_joint(arm, bad):
    body = make_body(arm)
    with pytest.raises(Fault, match="elbow"):
        Guard(arm, body, body.first_state(np.zeros(7))).limit(np.array([0, 0, 0, bad, 0, 0, 0]))


def test_wheels_brake_in_proportion(agv):
    body = make_body(agv)
    state = body.first_state(np.zeros(2))
    guard, speeds = Guard(agv, body, state), []
    guard.commit(np.array([6.0, 3.0]), state)
    while guard.applied.any():
        guard.commit(guard.braking(), state)
        speeds.append(guard.applied)
    assert len(speeds) == pytest.approx(6 / 20 * 50, abs=1)
    assert all(left == pytest.approx(2 * right) for left, right in speeds)


def true_states(robot, actions, count=4):
    batch = RobotBatch(robot, count, episode_seconds=1e6)
    for slot in range(count):
        batch.reset(slot, slot)
    states = []
    for action in actions:
        batch.step(np.broadcast_to(action, (count, len(batch.spaces.low))))
        states += [batch.plant.truth(slot) for slot in range(count)]
    batch.close()
    return states


@pytest.mark.parametrize("mode", ["position", "velocity"])
def test_the_simulated_tool_stays_off_the_floor_and_the_joints_in_range(mode):
    robot = preset("arm", {"mode": mode})
    states = true_states(robot, wild_requests(1, 800, (4, 7)))
    assert 0 < min(state.pose[2] for state in states) < 0.04
    assert np.abs([state.position / robot.position_limits[1] for state in states]).max() < 1.05


def test_the_simulated_tool_stays_in_its_workspace():
    robot = preset("arm", safety={"workspace": [[-0.1, -0.3, 0.05], [0.45, 0.3, 0.6]]})
    tools = np.array([state.pose for state in true_states(robot, wild_requests(2, 600, (4, 7)))])
    assert (tools > [-0.12, -0.32, 0.02]).all() and (tools < [0.48, 0.32, 0.62]).all()
    assert np.abs(tools[:, 1]).max() > 0.28


def test_full_torque_fades_near_the_speed_and_position_limits():
    robot = preset(
        "arm", {"mode": "torque"}, rate_hz=200, plant={"delay_ms": 0}, randomisation={"delay_ms": 0}
    )
    states = true_states(robot, [np.array([10.6, 0, 0, 0, 0, 0, 0])] * 600, count=1)
    assert 1.2 < max(state.velocity[0] for state in states) < 1.25 * 1.5
    assert 1.8 < max(state.position[0] for state in states) < 1.93


def test_a_base_at_full_speed_stops_at_its_fence(agv):
    states = true_states(agv, [np.array([1.0, 0.0])] * 600, count=1)
    assert 2.45 < max(state.pose[0] for state in states) < 2.51
