"""Bases that share a floor in training, and that hear of each other in the loop."""

import runpy
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

import kilotick
from controller.feeds import Reading
from controller.orders import Orders
from controller.tasks import make_task
from sim.fleet import robot_batch
from sim.virtual import VirtualRig
from tests.support import constant_policy, preset
from training.run_folder import RunFolder

FLEET = preset("agv", task={"name": "fleet", "sight": 1.0, "episode_seconds": 2.0})


def test_bases_that_drive_at_each_other_block_each_other_and_the_third_is_clear(monkeypatch):
    starts = np.array([[-0.5, 0, 0], [0.5, 0, np.pi], [0, 1.5, 0]])
    with closing(robot_batch(FLEET, 3, hold=150)) as batch:
        monkeypatch.setattr(batch.task, "draw_layout", lambda random: (starts, starts))
        first = [batch.reset(slot, slot) for slot in range(3)]
        outcome = batch.step(np.array([[0.25, 0], [0.25, 0], [0, 0]]))
        poses = batch.state.pose
    seen = dict(zip(batch.spaces.observations, first[0], strict=True))
    assert [seen[f"neighbour1.{name}"] for name in ("ahead", "left", "turn_cos")] == pytest.approx(
        [0.42, 0, -0.42]
    )
    assert seen["neighbour2.nearness"] == 0
    # The chassis is 0.32 m long, and alone each base would have gone 0.7 m.
    assert poses[1, 0] - poses[0, 0] == pytest.approx(0.32, abs=0.02)
    assert outcome.collided.tolist() == [1, 1, 0] and outcome.success.tolist() == [0, 0, 1]
    assert outcome.reward[0] < -10 and outcome.bustle[0] == pytest.approx(1.1 * 0.25 / 0.35 / 2, rel=0.03)


def test_layouts_keep_starts_and_docks_apart_or_are_refused():
    task = make_task(FLEET)
    for seed in range(20):
        for poses in task.draw_layout(np.random.default_rng(seed)):
            assert np.linalg.norm(poses[:, :2] - np.roll(poses[:, :2], 1, 0), axis=1).min() > 0.82
    with pytest.raises(kilotick.Refusal, match="no room for 16 bases"):
        make_task(preset("agv", task={"name": "fleet", "size": 16}))


def test_a_fleet_resumes_exactly_and_counts_its_collisions(tmp_path):
    settings = {
        "envs": 3,
        "random_steps": 30,
        "hidden": 8,
        "batch_size": 16,
        "episode_seconds": 2,
        "eval_episodes": 2,
        "neighbour_noise": 1,
    }
    for name, legs in (("whole", [60]), ("parts", [45, 60])):
        for steps in legs:
            kilotick.train(FLEET, out=tmp_path / name, steps=steps, settings=settings, resume=True, workers=0)
    whole, parts = (RunFolder(tmp_path / name).load("last")[0] for name in ("whole", "parts"))
    assert torch.equal(whole.replay.rows[:60], parts.replay.rows[:60])
    assert whole.replay.rows[:60, whole.replay.columns.next_action].max() > 0
    assert kilotick.evaluate(kilotick.load_run(tmp_path / "whole"), 4, workers=0).collision_rate == 0
    with pytest.raises(kilotick.Refusal, match="multiple of 3"):
        kilotick.train(FLEET, out=tmp_path / "odd", settings={"envs": 4})


def test_the_loop_sees_the_nearest_of_the_others_and_stops_without_the_feed(tmp_path):
    rig, policy = VirtualRig(FLEET), constant_policy(FLEET, [0.1, 0])
    others = [[2, 0, 0], [0, -0.9, 1], [0, 0.7, 2]]

    def feed(row):
        if row["slot"] < 20:
            rig.loop.pose_feed.give(Reading(np.append(rig.true_pose, others), int(row["time_ns"])))

    run = rig.run(policy, Orders(goal=[1, 0, 0], pose=[0, 0, 0], seconds=2), feed)
    assert run.rows["goal"][5].tolist() == [1, 0, 0, *others[2], *others[1]]
    assert "pose feed went stale" in run.summary.stopped_by
    assert kilotick.replay(log := run.write_log(tmp_path / "log.mcap"), policy).passed
    assert len(kilotick.read_log(log).transitions().reward) > 20


@pytest.mark.real_time
def test_real_motors_get_no_torque_before_the_others_are_known():
    with kilotick.Emulator(FLEET) as motors:
        base = kilotick.Controller(
            constant_policy(FLEET, [0.1, 0]), FLEET, motors.port, pose=[0, 0, 0], log=False
        )
        try:
            with pytest.raises(kilotick.Refusal, match="give others="):
                base.set_pose([0, 0, 0])
            with pytest.raises(kilotick.Refusal, match="must see the others"):
                base.start()
        finally:
            base.stop()


@pytest.mark.real_time
def test_the_example_runs_three_loops(capsys):
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples/fleet.py"))["main"]
    main(constant_policy(FLEET, [0.2, 0]), FLEET, seconds=1)
    assert 0.5 < float(capsys.readouterr().out.split()[-2]) < 1.5
