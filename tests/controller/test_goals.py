"""Waypoints, live streams and pose feeds."""

import time

import numpy as np
import pytest

import kilotick
from controller.feeds import Outbox, Reading
from controller.log_reader import Log
from controller.orders import Orders
from controller.rows import Ending
from sim.virtual import VirtualRig
from tests.controller.following import ROBOT, TOOL, follower
from tests.support import constant_policy, preset

CORNERS = TOOL + np.array([[0, 0.08, 0], [0, 0.08, -0.08], [0, 0, -0.08]])


def test_waypoints_are_visited_in_order_and_then_the_run_ends():
    rig = VirtualRig(ROBOT)
    run = rig.run(follower(), Orders(waypoints=CORNERS))
    arrivals = run.rows["time_ns"][run.rows["ending"] == Ending.ARRIVED]
    assert np.array([rig.bench.truth(int(at)).pose for at in arrivals]) == pytest.approx(CORNERS, abs=0.01)
    assert (run.summary.stopped_by, run.score.episodes, run.score.successes) == (None, 3, 3)


def test_a_missed_waypoint_stops_the_robot():
    robot = preset("arm", task={"episode_seconds": 0.5})
    run = VirtualRig(robot).run(constant_policy(robot, [0] * 7), Orders(waypoints=CORNERS))
    assert run.summary.stopped_by == "waypoint 1 was not reached within 0.5 s"
    assert run.score.success_rate == 0


def test_each_waypoint_of_a_base_is_checked_from_the_one_before(agv, agv_policy):
    onward = np.array([[1.5, 0, 0], [1.9, 1.9, 0]])
    assert VirtualRig(agv).run(agv_policy, Orders(waypoints=onward, seconds=0.1)).summary.stopped_by is None
    with pytest.raises(kilotick.Refusal, match=r"waypoint 2: the goal is 3\.00 m away"):
        VirtualRig(agv).run(agv_policy, Orders(waypoints=np.array([[1.5, 0, 0], [-1.5, 0, 0]])))


@pytest.mark.parametrize("ended_by_goal", [False, True])
def test_a_stream_is_bridged_between_readings_and_must_not_just_cease(ended_by_goal):
    rig, velocity, sent = VirtualRig(ROBOT), np.array([0, 0.1, 0]), []

    def send(row):
        now = rig.clock.now()
        if row["slot"] in range(0, 50, 5):
            sent.append(now)
            rig.loop.episodes.stream(
                Reading(np.append(TOOL + velocity * (now - sent[0]) / 1e9, velocity), now)
            )
        if row["slot"] == 48 and ended_by_goal:
            rig.loop.episodes.give(np.append(TOOL, [0, 0, 0]))

    run = rig.run(follower(), Orders(seconds=2, age_limit_s=0.15), send)
    rows = run.rows[run.rows["acting"] == 1]
    line = TOOL + velocity * (rows["time_ns"][:45, None] - sent[0]) / 1e9
    assert len(line) == 45 and rows["goal"][:45, :3] == pytest.approx(line)
    if ended_by_goal:
        assert run.summary.stopped_by is None and rows["pose"][-1] == pytest.approx(TOOL, abs=0.01)
    else:
        assert "reference stream went stale" in run.summary.stopped_by
        stopped_at = run.rows["time_ns"][run.rows["ending"] == Ending.FAULT][0]
        assert 0.15 < (stopped_at - sent[-1]) / 1e9 <= 0.17


def test_a_late_and_slow_pose_feed_corrects_wheels_that_are_too_large():
    robot = preset("agv", plant={"wheel_radius_scale": 1.2})
    policy, offset, errors = constant_policy(robot, [0.3, 0.2]), np.array([1.0, -1.0, 0.0]), {}
    for pose in (None, offset):
        rig = VirtualRig(robot)

        def send(row, rig=rig):
            if rig.loop.pose_feed and row["slot"] % 5 == 4:
                then = rig.clock.now() - 50_000_000
                rig.loop.pose_feed.give(Reading(rig.bench.truth(then).pose + offset, then))

        run = rig.run(policy, Orders(goal=[1.5, 0, 0], seconds=2, pose=pose), send)
        last = run.rows[run.rows["acting"] == 1][-1]
        true = rig.bench.truth(int(last["time_ns"])).pose + (0 if pose is None else offset)
        errors[pose is not None] = np.linalg.norm((last["pose"] - true)[:2])
    assert errors[False] > 0.07 and errors[True] < 0.015
    assert kilotick.replay(
        Log(run.rows, robot, policy.sha256, True, False, 1.0, None, False, True), policy
    ).passed


def test_a_pose_feed_that_never_starts_stops_the_base(agv, agv_policy):
    run = VirtualRig(agv).run(agv_policy, Orders(goal=[1.5, 0, 0], pose=[0, 0, 0], age_limit_s=0.1))
    assert "pose feed went stale" in run.summary.stopped_by
    assert run.rows["acting"].sum() == 6


def test_a_flood_of_readings_is_thinned_and_its_newest_gets_through():
    sent = []
    outbox = Outbox(lambda kind, reading: sent.append(reading.time_ns), period_s=0.02)
    for now in range(10**9, 11 * 10**8, 10**5):
        outbox.waiting["pose"] = Reading(np.zeros(3), now)
        outbox.flush(now)
    outbox.flush(2 * 10**9)
    assert len(sent) == 11 and sent[-1] == now


@pytest.mark.real_time
def test_a_controller_feeds_the_loop_and_may_be_stopped_again_and_again(tmp_path):
    robot = preset("agv", rate_hz=10)
    policy, log = constant_policy(robot, [0.0, 0.0]), tmp_path / "fed.mcap"
    with kilotick.Emulator(robot) as motors:
        with pytest.raises(kilotick.Refusal, match="not both"):
            kilotick.Controller(policy, robot, motors, goal=[1, 0, 0], waypoints=[[1, 0, 0]])
        unused = kilotick.Controller(policy, robot, motors, log=False)
        for _ in range(2):
            unused.stop()
            with pytest.raises(kilotick.Refusal, match="a stop is final"), unused:
                pass
        base = kilotick.Controller(policy, robot, motors, pose=(1, 1, 0), age_limit_s=1.5, log=log)
        with base, base:
            with pytest.raises(kilotick.Refusal, match="fence"):
                base.set_reference((9, 0, 0))
            with pytest.raises(kilotick.Refusal, match="a pose is 3 finite numbers"):
                base.set_pose((0, np.nan, 0))
            while base.status.goal is None or base.status.state.pose[1] > 0.6:
                base.set_pose((1, 0.5, 0))
                base.set_reference((0.5, 0.5, 0))
                time.sleep(0.001)
            base.set_goal((0, 0, 0))
            assert "pose feed went stale" in base.result().stopped_by
        base.stop()
        with pytest.raises(kilotick.Fault, match="went stale"):
            base.set_pose((1, 0.5, 0))
    logged = kilotick.read_log(log)
    assert logged.pose_feed and kilotick.replay(logged, policy).passed
    assert np.unique(logged["goal"][logged["acting"] == 1], axis=0).tolist() == [[0, 0, 0], [0.5, 0.5, 0]]
