"""The hub-agv preset is a plant on which docking can be learned."""

import numpy as np
import pytest

from controller.body import relative_pose
from controller.robot_file import load_robot
from sim.batch import RobotBatch
from tests.sim.importer.urdfs import drive

COUNT = 4


@pytest.fixture
def batch():
    batch = RobotBatch(load_robot("hub-agv"), COUNT, hold=5)
    for slot in range(COUNT):
        batch.reset(slot, seed=slot)
    yield batch
    batch.close()


def test_odometry_stays_true_under_random_actions(batch):
    random = np.random.default_rng(0)
    for _ in range(20):
        actions = random.uniform(batch.spaces.low, batch.spaces.high, (COUNT, 2))
        for _ in range(5):
            batch.step(actions)
        assert np.abs(batch.plant.velocity - batch.state.applied).max() < 1.5
    truth = np.array([batch.plant.truth(slot).pose for slot in range(COUNT)])
    assert np.abs(relative_pose(batch.state.pose, truth)).max() < 0.01


def test_whole_rpm_commands_are_fine_enough_to_dock(batch):
    """Face the goal, drive to it, and turn on the spot."""
    arrived = np.zeros(COUNT, dtype=bool)
    for _ in range(200):
        ahead, left, turn = relative_pose(batch.goal, batch.state.pose).T
        arrived |= np.hypot(ahead, left) < 0.015
        bearing = np.arctan(left / ahead)
        speed = 1.2 * ahead * (np.abs(bearing) < 0.3) * ~arrived
        actions = np.stack([speed, 2 * np.where(arrived, turn * (np.abs(turn) > 0.03), bearing)], axis=-1)
        batch.step(np.clip(actions, batch.spaces.low, batch.spaces.high))
    assert [batch.succeeded(slot) for slot in range(COUNT)] == [True] * COUNT


def test_a_step_in_speed_settles_without_ringing():
    speeds = [drive(load_robot("hub-agv"), "velocity", [0.3, 0.3], s).velocity[0] for s in (0.4, 0.44, 0.48)]
    assert speeds == pytest.approx([0.3] * 3, abs=0.01)
