"""Paths, and the task that follows them."""

import numpy as np
import pytest

from controller.log_reader import Log
from controller.orders import Orders
from controller.replay import replay
from controller.rows import Ending
from controller.tasks import make_task
from controller.tasks.path import TimedPath
from firmware_bridge.errors import Refusal
from sim.batch import RobotBatch
from sim.virtual import VirtualRig
from tests.controller.following import BENT, ROBOT, circle, follower
from tests.support import preset

TASK = make_task(ROBOT)
START = TASK.body.first_state(BENT)


def test_a_path_through_points_of_a_circle_is_that_circle():
    times = np.cumsum(np.random.default_rng(0).uniform(0.03, 0.08, 60))
    path = TimedPath(times, np.stack([np.cos(times), np.sin(times), times], axis=-1))
    t = np.linspace(times[1], times[-2], 500)
    exact = np.stack([np.cos(t), np.sin(t), t, -np.sin(t), np.cos(t), np.ones(500)], axis=-1)
    assert np.abs(path.at(t - times[0]) - exact).max() < 2e-3
    assert path.at(99.0) == pytest.approx([*path.points[-1], 0, 0, 0])


def test_a_repeated_point_is_a_pause():
    path = TimedPath(np.arange(4.0), np.array([[0.0] * 3, [1] * 3, [1] * 3, [2] * 3]))
    assert path.at(1.3).tolist() == [1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize("seconds", [1, 5, 60])
def test_random_paths_start_at_the_tool_and_keep_their_speed_inside_the_region(seconds):
    for seed in range(10):
        path = TASK.draw_path(np.random.default_rng(seed), START, seconds, speed=0.1)
        places = path.at(np.arange(0, seconds, 0.01))[:, :3]
        assert places[0] == pytest.approx(START.pose)
        assert np.linalg.norm(np.diff(places, axis=0), axis=-1) / 0.01 == pytest.approx(0.1, rel=0.03)
        radius = np.linalg.norm(places - (0, 0, 0.1), axis=-1)
        assert radius.min() > 0.149 and radius.max() < 0.541 and places[:, 0].min() > -0.001


def test_a_tool_that_fills_no_shell_gets_paths_that_it_can_reach():
    task = make_task(preset("arm", task={"name": "track", "goals_from_poses": True}))
    for seed in range(3):
        path = task.draw_path(np.random.default_rng(seed), START, 3)
        assert path.seconds > 0.5
        task.check_goal(path.at(path.seconds + 1), START)


def test_the_simulated_goal_moves_at_the_velocity_that_it_states():
    batch = RobotBatch(ROBOT, 2, hold=5)
    for slot in range(2):
        batch.reset(slot, slot)
    before = batch.goal.copy()
    batch.step(np.zeros((2, 7)))
    moved = (batch.goal - before)[:, :3]
    assert np.abs(moved).max() > 0.002
    assert moved == pytest.approx((before + batch.goal)[:, 3:] / 2 * 0.1, abs=5e-4)
    batch.close()


def test_a_timed_path_is_followed_from_its_first_point_and_its_log_replays():
    policy, rig, table = follower(), VirtualRig(ROBOT), circle(seconds=2)
    run = rig.run(policy, Orders(path=table))
    assert run.summary.stopped_by is None
    assert (run.score.episodes, run.score.successes) == (1, 1)
    assert run.rows["ending"][run.rows["ending"] > 0].tolist() == [
        Ending.NEW_GOAL,
        Ending.TIME_LIMIT,
        Ending.STOPPED,
    ]
    rows = run.rows[run.rows["episode"] == 1][:100]
    exact = circle(seconds=2, step=0.02)[:100, 1:]
    assert np.abs(rows["goal"][:, :3] - exact).max() < 5e-4
    tools = np.array([rig.bench.truth(int(time)).pose for time in rows["time_ns"]])
    assert np.linalg.norm(tools - exact, axis=-1).max() < 0.01
    log = Log(run.rows, ROBOT, policy.sha256, True, False, 1.0, None, False)
    assert replay(log, policy).passed
    steps = log.transitions()
    assert steps.next_observation == pytest.approx(run.rows["observation"][steps.row + 1], abs=1e-6)


def test_random_paths_are_scored_where_they_end():
    run = VirtualRig(ROBOT).run(follower(), Orders(random_goals=True, seed=0, episodes=1))
    goals = run.rows["goal"][run.rows["acting"] == 1]
    assert np.linalg.norm(goals[-1, :3] - goals[0, :3]) > 0.03
    assert run.score.success_rate == 1


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (circle(2) * (0.5, 1, 1, 1), "moves at 0.2"),
        (
            np.array([[0, 0.2, -0.2, 0.1], [9, 0.0, 0.2, 0.1]]),
            r"s into the path, goal .* outside the trained",
        ),
        (circle(2)[[0, 1, 1, 2]], "must rise"),
        (circle(2)[:1], "at least two"),
    ],
)
def test_a_path_that_training_did_not_cover_is_refused_before_torque(table, cause):
    rig = VirtualRig(ROBOT)
    with pytest.raises(Refusal, match=cause):
        rig.run(follower(), Orders(path=table))
    assert all(shaft.mode is None for shaft in rig.bench.shafts)
