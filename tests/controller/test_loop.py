"""The production loop on a virtual clock, judged from the emulated robot's side."""

from itertools import count

import numpy as np
import pytest

from controller.latency import COLUMNS, judge
from controller.loop import Loop, Orders, Witness
from controller.realtime import Rights
from kilotick import Ending, Refusal
from sim.batch import RobotBatch
from sim.bench import Bench
from sim.virtual import VirtualRig
from tests.support import constant_policy, preset

ONE_SECOND = Orders(random_goals=True, seed=0, seconds=1)


def test_an_arm_moves_as_it_does_in_training_and_then_holds(arm, arm_policy):
    rig = VirtualRig(arm)
    run = rig.run(arm_policy, ONE_SECOND)
    assert (run.summary.stopped_by, run.summary.missed, run.summary.stale) == (None, 0, 0)
    still = preset("arm", randomisation=dict.fromkeys(arm.randomisation.model_dump(), 0))
    batch = RobotBatch(still, 1)
    batch.task.draw_start = lambda random: np.zeros(7)
    batch.reset(0, 0)
    trained = [batch.step(action[None]).observation[0] for action in run.rows["action"][:49]]
    assert np.abs(run.rows["position"][1:50] - np.array(trained)[:, :7]).max() < 0.01
    rig.clock.sleep(0.5)
    held = rig.bench.plant.truth(0).position
    rig.clock.sleep(5)
    assert np.abs(rig.bench.plant.truth(0).position - held).max() < 0.002
    assert held[0] == pytest.approx(0.6, abs=0.02) and all(
        shaft.mode == "position" for shaft in rig.bench.shafts
    )


def test_a_base_with_a_mirrored_wheel_drives_straight_and_brakes(agv, agv_policy):
    rig = VirtualRig(agv)
    run = rig.run(agv_policy, ONE_SECOND)
    rig.clock.sleep(2)
    assert rig.bench.plant.truth(0).pose == pytest.approx([0.3, 0, 0], abs=0.01)
    assert np.abs(np.diff(run.rows["command"], axis=0)).max() == pytest.approx(20 / 50)
    assert run.rows["ending"][50:].tolist() == [Ending.STOPPED] + [0] * (len(run.rows) - 51)


@pytest.mark.parametrize("mode", ["velocity", "current"])
def test_an_arm_in_another_mode_ends_holding_too(mode):
    robot = preset("arm", {"mode": mode})
    rig = VirtualRig(robot)
    policy = constant_policy(robot, [0.5, -1.2, 0, -1, 0, -0.1, 0])
    for _ in range(2):
        assert rig.run(policy, Orders(random_goals=True, seconds=0.4)).summary.stopped_by is None
        rig.clock.sleep(1)
        held = rig.bench.plant.truth(0).position
        rig.clock.sleep(2)
        assert held[0] > 0.1 and np.abs(rig.bench.plant.truth(0).position - held).max() < 0.02


def test_a_second_run_takes_over_a_holding_arm_without_letting_it_sag(arm, arm_policy):
    rig = VirtualRig(arm)
    rig.run(arm_policy, ONE_SECOND)
    goals = [shaft.goal for shaft in rig.bench.shafts]
    rig.clock.sleep(1)
    rig.run(arm_policy, Orders(seconds=0.5))
    assert [shaft.goal for shaft in rig.bench.shafts] == goals


def test_episodes_follow_one_another_and_a_new_goal_ends_one(arm_policy):
    rig = VirtualRig(preset("arm", task={"episode_seconds": 0.2}))

    def redirect(row):
        if row["slot"] == 14:
            rig.loop.episodes.give(np.array([0.3, 0.0, 0.3]))

    run = rig.run(arm_policy, Orders(random_goals=True, episodes=2), redirect)
    ends = run.rows[run.rows["ending"] > 0]
    assert ends[["slot", "ending"]].tolist() == [(10, 1), (15, 3), (26, 1), (27, 4)]
    assert run.rows["goal"][16].tolist() == [0.3, 0.0, 0.3]
    assert (run.score.episodes, run.score.success_rate) == (2, 0)


def test_shadow_changes_no_register(arm, arm_policy):
    rig = VirtualRig(arm)
    servos = rig.bench.wires[0].device.servos
    before = [bytes(servo.table[:120]) for servo in servos]
    run = rig.run(arm_policy, Orders(random_goals=True, seconds=1, shadow=True))
    assert [bytes(servo.table[:120]) for servo in servos] == before
    assert len(run.rows) == 50 and run.rows["action"].all()


def test_l1_a_stall_is_skipped_counted_and_fails_the_verdict():
    robot = preset("arm", rate_hz=200)
    rig, policy = VirtualRig(robot), constant_policy(robot, [0.2] + [0] * 6)
    run = rig.run(
        policy,
        Orders(random_goals=True, seconds=5.2),
        lambda row: row["slot"] == 100 and rig.clock.sleep(0.03),
    )
    rows, times = run.rows, run.rows["time_ns"] - run.rows["time_ns"][0]
    assert (run.summary.missed, run.summary.stopped_by) == (5, None)
    assert rows["slot"][100:103].tolist() == [100, 106, 107]
    assert np.diff(times).min() > 4e6 and times[-1] == rows["slot"][-1] * 5_000_000
    assert np.diff(rows["command"][:, 0]).max() == pytest.approx(0.2 / 200)
    report = judge({name: rows[name] for name in COLUMNS}, 200, 1000, Rights(False, None, False))
    assert not report.passed and report.missed == 5
    assert len(report.failures) == 1 and "gap of 30." in report.failures[0]


def test_a_bad_pose_or_a_slow_adapter_is_refused_before_torque(arm, arm_policy):
    rig = VirtualRig(arm, Bench(arm, start=np.array([0, 0, 0, -1.25, 0, 0, 0])))
    with pytest.raises(Refusal, match=r"elbow: position -1.25 rad is outside \[-1.10, 1.10\]"):
        rig.run(arm_policy, ONE_SECOND)
    slow = VirtualRig(arm)
    slow.bench.wires[0].adapter_delay_s = 0.016
    with pytest.raises(Refusal, match="50 Hz cannot be met: a tick needs 32"):
        slow.run(arm_policy, ONE_SECOND)
    assert all(rig.bench.propped + slow.bench.propped)


def test_the_time_spent_arming_does_not_count_as_blind():
    robot = preset("arm", rate_hz=1000)
    rig = VirtualRig(robot)
    wire = rig.bench.wires[0]

    class Deafening(Witness):
        def armed(self):
            rig.clock.sleep(0.03)
            wire.on_reply = lambda data: b""
            rig.clock.after(0.005, lambda: setattr(wire, "on_reply", bytes))

    loop = Loop(robot, constant_policy(robot, [0] * 7), rig.links, rig.clock, Orders(seconds=0.05))
    loop.connect()
    summary = loop.run(Deafening())
    assert summary.stale >= 4 and summary.stopped_by is None


def deafened(stall_s, stalls, deaf_s):
    """Lose all replies for `deaf_s` from slot 20 of a 1 kHz run, while the host stalls on its first ticks."""
    robot = preset("arm", rate_hz=1000)
    rig, rows = VirtualRig(robot), count()
    wire = rig.bench.wires[0]

    def disturb(_):
        if (number := next(rows) - 20) == 0:
            wire.on_reply = lambda data: b""
            rig.clock.after(deaf_s, lambda: setattr(wire, "on_reply", bytes))
        if 0 <= number < stalls:
            rig.clock.sleep(stall_s)

    return rig.run(constant_policy(robot, [0] * 7), Orders(seconds=0.4), disturb)


def test_a_few_replies_lost_after_a_pause_of_the_host_are_no_fault():
    summary = deafened(stall_s=0.018, stalls=1, deaf_s=0.024).summary
    assert summary.stale >= 5 and summary.stopped_by is None


@pytest.mark.parametrize(("stalls", "within_s"), [(0, 0.021), (10, 0.125)])
def test_a_host_that_keeps_stalling_is_blind_no_longer_than_the_watchdog_waits(stalls, within_s):
    run = deafened(stall_s=0.03, stalls=stalls, deaf_s=0.35)
    stopped_at = run.rows["time_ns"][run.rows["ending"] == Ending.FAULT][0]
    assert "no valid reply" in run.summary.stopped_by
    assert 0.019 <= (stopped_at - run.rows["time_ns"][20]) / 1e9 <= within_s
