"""Runs that record for learning: noise on a policy's actions, and the scripted excitation."""

from dataclasses import replace

import numpy as np
import pytest

import kilotick
from controller.admission import checked_robot
from controller.noise import BOUND, SmoothNoise
from controller.orders import Orders
from controller.pilots import Exploration
from controller.tasks import make_task
from sim.bench import Bench
from sim.virtual import VirtualRig
from tests.support import constant_policy, preset


def test_noise_is_bounded_smooth_and_of_unit_deviation():
    noise = SmoothNoise(0, 20, 0.25)
    values = np.array([noise.at(seconds) for seconds in np.arange(0, 100, 0.02)])
    assert np.abs(values).max() <= BOUND and values.std() == pytest.approx(1, abs=0.02)
    assert abs(values.mean()) < 0.04 and np.abs(np.corrcoef(values.T) - np.eye(20)).max() < 0.25
    assert np.diff(values, axis=0).std() < 0.2


def test_a_seed_gives_the_noise_that_stored_logs_were_made_with(agv):
    assert Exploration(make_task(agv), 0.1, 7).disturbed(np.zeros(2), 20) == pytest.approx(
        [0.001801, -0.037071], abs=1e-6
    )


def test_noise_hides_no_infinite_action(agv):
    with np.errstate(invalid="ignore"):
        assert np.isnan(Exploration(make_task(agv), 0.1, 0).disturbed(np.array([np.inf, 0]), 0)[0])


def test_the_log_holds_the_noisy_request_and_replays(agv, tmp_path):
    policy, rig = constant_policy(agv, [0.33, 0.0]), VirtualRig(agv)
    run = rig.run(
        policy,
        Orders(random_goals=True, seconds=6, seed=3, explore=0.2),
        lambda row: row["slot"] == 100 and rig.clock.sleep(0.05),
    )
    log = kilotick.read_log(run.write_log(tmp_path / "noisy.mcap"))
    rows, task = log.ticks[log["acting"] == 1], make_task(agv)
    assert (log.explore, run.summary.missed, run.summary.stopped_by) == (0.2, 2, None)
    assert rows["action"][:, 1].std() / task.action_high[1] == pytest.approx(0.2, rel=0.3)
    assert rows["action"][:, 0].max() == pytest.approx(task.action_high[0])
    followed = np.isclose(task.command(rows["action"]), rows["applied"]).all(-1)
    assert 0.1 < followed.mean() < 1 and np.abs(rows["applied"]).max() <= 7
    assert np.abs(np.diff(rows["applied"], axis=0)).max() <= 20 / 50 + 1e-9
    assert kilotick.replay(log, policy).passed
    assert not kilotick.replay(log, constant_policy(agv, [0.33, 0.01])).passed
    assert not kilotick.replay(replace(log, noise_seed=4), policy).passed


def test_a_plain_run_asks_the_policy_itself(agv, agv_policy):
    assert Orders(random_goals=True).pilot(agv_policy, make_task(agv), int, int) is agv_policy


def test_an_arm_is_excited_gently_without_a_policy(arm, tmp_path):
    run = VirtualRig(arm, Bench(arm, start=np.full(7, 0.3))).run(None, Orders(excite=True, seconds=8, seed=0))
    assert run.summary.stopped_by is None and np.abs(run.rows["position"][52]).max() < 0.05
    assert np.abs(run.rows["applied"]).max() <= 0.4 * 1.5 + 1e-9
    assert (np.ptp(run.rows["position"][52:], axis=0) > 0.15).all()
    assert (np.abs(run.rows["position"]) < 0.6 * arm.position_limits[1]).all()
    log = kilotick.read_log(run.write_log(tmp_path / "excited.mcap"))
    assert log.excite and not len(log.transitions().reward)
    assert kilotick.write_csv(log.name, tmp_path / "excited.csv").ticks == len(log)
    with pytest.raises(kilotick.Refusal, match="used no policy"):
        kilotick.replay(log, constant_policy(arm, [0.0] * 7))


def test_a_base_is_excited_inside_a_small_fence():
    robot = preset("agv", safety={"fence": [[-0.3, -0.3], [0.3, 0.3]]}, task={"fence_margin": 0})
    rig, poses = VirtualRig(robot), []
    run = rig.run(None, Orders(excite=True, seconds=12, seed=0), lambda row: poses.append(rig.true_pose))
    assert run.summary.stopped_by is None and np.abs(poses)[:, :2].max() < 0.3
    assert (np.ptp(poses, axis=0)[[0, 2]] > (0.08, 0.4)).all()


@pytest.mark.parametrize(
    ("orders", "mode", "cause"),
    [
        (Orders(random_goals=True), "position", "give a policy"),
        (Orders(explore=1.5), "position", "0 to 1"),
        (Orders(explore=float("nan")), "position", "0 to 1"),
        (Orders(explore=0.1, waypoints=np.ones((1, 3))), "position", "settling"),
        (Orders(excite=True, goal=[0.3, 0, 0.3]), "position", "not both"),
        (Orders(excite=True, episodes=2), "position", "leave --episodes out"),
        (Orders(excite=True, shadow=True), "position", "leave --shadow out"),
        (Orders(excite=True), "torque", "cannot hold up"),
    ],
)
def test_orders_that_make_no_sense_are_refused(orders, mode, cause):
    with pytest.raises(kilotick.Refusal, match=cause):
        checked_robot(None, preset("arm", {"mode": mode}), orders)
