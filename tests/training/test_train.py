import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import kilotick
from tests.support import command, kilotick_json, preset
from tests.training.envs import Match
from training.board import read_curves
from training.run_folder import RunFolder

ENVS = Path(__file__).with_name("envs.py")
SMALL = {"hidden": (32, 32), "batch_size": 64, "random_steps": 200, "eval_episodes": 2}


def same(left, right):
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(same(left[key], right[key]) for key in left)
    if isinstance(left, list):
        return len(left) == len(right) and all(map(same, left, right))
    return torch.equal(left, right) if isinstance(left, torch.Tensor) else left == right


def last_snapshot(run):
    state = torch.load(run / "last.pt", weights_only=True)
    return {key: state[key] for key in ("agent", "collector")}


def test_t1_learns_from_badly_scaled_inputs_and_lopsided_bounds(tmp_path):
    kilotick.train(env=f"{ENVS}:Match", out=tmp_path, steps=3000, settings=SMALL | {"exploration_noise": 0.3})
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 100))
    assert np.abs(kilotick.load_run(tmp_path)(Match.observe(x, y)) - Match.best(x, y)).mean() < 0.06


def test_t1_a_nan_reward_stops_training_and_keeps_a_good_snapshot(tmp_path):
    with pytest.raises(kilotick.Fault, match="step 500: the environment's reward is nan"):
        kilotick.train(env=f"{ENVS}:Poisoned", out=tmp_path, steps=1000, settings=SMALL)
    agent, _ = RunFolder(tmp_path).load("last")
    assert agent.steps == 499
    assert agent.replay.rows.isfinite().all() and agent.learner.critics.parameters.isfinite().all()


@pytest.mark.parametrize(("env", "value"), [("Constant", 10.0), ("Mortal", 1 / (1 - 0.9 * 0.8))])
def test_t2_only_a_termination_stops_the_bootstrap(tmp_path, env, value):
    settings = SMALL | {"gamma": 0.9, "tau": 0.1, "n_step": 1, "batch_size": 256, "lr_decay_steps": 2000}
    kilotick.train(env=f"{ENVS}:{env}", out=tmp_path, steps=2000, settings=settings)
    agent, _ = RunFolder(tmp_path).load("last")
    assert agent.values(np.ones((1, 1)), np.zeros((1, 1))) == pytest.approx(value, abs=0.25)


@pytest.mark.parametrize("subject", [{"env": "Pendulum-v1"}, {"robot": "agv", "workers": 0}])
def test_t3_a_resumed_run_equals_an_unbroken_one(tmp_path, subject):
    settings = SMALL | {"envs": 4, "eval_episodes": 1, "updates_per_step": 0.25, "random_steps": 600}
    kilotick.train(**subject, out=tmp_path / "whole", steps=2000, seed=3, settings=settings)
    kilotick.train(**subject, out=tmp_path / "halves", steps=1000, seed=3, settings=settings)
    assert kilotick_json("train", "-o", tmp_path / "halves", "--resume", "--steps", 2000)["steps"] == 2000
    assert same(last_snapshot(tmp_path / "whole"), last_snapshot(tmp_path / "halves"))


def test_ctrl_c_loses_nothing(tmp_path):
    words = ("train", "--env", "Pendulum-v1", "-o", tmp_path / "cut", "--steps", 10**6, "--set", "hidden=8")
    with subprocess.Popen(command(*words), stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not list(tmp_path.glob("cut/events*")):
            time.sleep(0.05)
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert "--resume" in process.communicate()[0] and process.returncode == 130
    steps = last_snapshot(tmp_path / "cut")["agent"]["steps"] + 300
    kilotick.train(out=tmp_path / "cut", steps=steps, resume=True)
    kilotick.train(env="Pendulum-v1", out=tmp_path / "whole", steps=steps, settings={"hidden": 8})
    assert same(last_snapshot(tmp_path / "whole"), last_snapshot(tmp_path / "cut"))


def test_a_run_killed_in_the_middle_of_a_snapshot_resumes(tmp_path):
    settings = SMALL | {
        "recipe": "guarded",
        "hidden": 8,
        "eval_every": 150,
        "eval_episodes": 1,
        "steps": 1500,
    }
    script = f"""
import os, pathlib, signal, torch, kilotick, training.trainer
training.trainer.SNAPSHOT_EVERY_S, replace = 0.05, pathlib.Path.replace
def die(partial, path):
    if path.name == "last.pt" and torch.load(partial)["agent"]["steps"] > 900:
        os.truncate(partial, 1000)
        os.kill(os.getpid(), signal.SIGKILL)
    replace(partial, path)
pathlib.Path.replace = die
kilotick.train(env="Pendulum-v1", out={str(tmp_path / "cut")!r}, settings={settings!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    for name, resume in (("cut", True), ("whole", False)):
        kilotick.train(env="Pendulum-v1", out=tmp_path / name, settings=settings, resume=resume)
    assert same(last_snapshot(tmp_path / "whole"), last_snapshot(tmp_path / "cut"))
    cut, whole = (read_curves(tmp_path / name)["train/q"] for name in ("cut", "whole"))
    assert np.array_equal(cut, whole) and not list(tmp_path.glob("cut/.*"))


def test_pendulum_is_learnt_and_the_best_snapshot_is_kept(tmp_path):
    result = kilotick.train(env="Pendulum-v1", out=tmp_path, steps=8000, settings={"eval_every": 2000})
    curve = EventAccumulator(str(tmp_path)).Reload().Scalars("eval/mean_return")
    best = max(curve, key=lambda point: point.value)
    assert [point.step for point in curve] == [2000, 4000, 6000, 8000]
    assert result.mean_return == pytest.approx(best.value) and result.success_rate is None
    assert RunFolder(tmp_path).load("best")[0].steps == best.step
    assert kilotick.evaluate(kilotick.load_run(tmp_path), 20).mean_return > -300
    assert kilotick.diagnose(tmp_path).healthy


@pytest.fixture
def run(tmp_path):
    kilotick.train(env=f"{ENVS}:Constant", out=tmp_path / "run", steps=10, settings=SMALL)
    return tmp_path / "run"


def test_a_run_is_never_overwritten_or_reshaped(run):
    with pytest.raises(kilotick.Refusal, match="already holds a run"):
        kilotick.train(env="Pendulum-v1", out=run)
    with pytest.raises(kilotick.Refusal, match=r"hidden is .* cannot change"):
        kilotick.train(env=f"{ENVS}:Constant", out=run, resume=True, settings={"hidden": 8})
    with pytest.raises(kilotick.Refusal, match="other observations"):
        kilotick.train(env="Pendulum-v1", out=run, resume=True)


def test_no_code_is_loaded_on_a_files_word(run, tmp_path):
    with pytest.raises(kilotick.Refusal, match="pass --env"):
        kilotick.evaluate(kilotick.load_run(run))
    assert kilotick.evaluate(kilotick.load_run(run), 3, env=f"{ENVS}:Constant").mean_return == 5

    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"format": 1, "agent": Payload()}, run / "best.pt", pickle_module=pickle)
    with pytest.raises(kilotick.Refusal, match="more than data"):
        kilotick.load_run(run)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"env": "FrozenLake-v1"}, "Box spaces"),
        ({"env": "Pendulm-v1"}, "cannot make"),
        ({"env": f"{ENVS}:Mach"}, "did you mean 'Match'"),
        ({"env": "Pendulum-v1", "settings": {"gama": 0.9}}, "did you mean 'gamma'"),
        ({"env": "Pendulum-v1", "steps": 0}, "steps"),
        ({"env": "Pendulum-v1", "recipe": "papr"}, "'paper'"),
        ({"env": "Pendulum-v1", "settings": {"device": "cuda:99"}}, "no device cuda:99"),
        ({}, "give a robot"),
    ],
)
def test_bad_requests_are_refused(tmp_path, options, cause):
    with pytest.raises(kilotick.Refusal, match=cause):
        kilotick.train(out=tmp_path / "run", **options)


def test_a_fast_robot_trains_as_a_slow_one_does_and_keeps_its_own_rate(tmp_path):
    settings = {"envs": 2, "random_steps": 20, "hidden": 8, "batch_size": 8, "eval_episodes": 1}
    policies = []
    for rate in (50, 1000):
        kilotick.train(
            preset("arm", rate_hz=rate), out=tmp_path / str(rate), steps=60, settings=settings, workers=0
        )
        policies.append(kilotick.load_run(tmp_path / str(rate)))
    slow, fast = (policy.description for policy in policies)
    assert fast.robot.rate_hz == 1000 and fast.check_actions == slow.check_actions


def test_the_learners_own_share_of_the_simulation_changes_no_result(monkeypatch, tmp_path):
    settings = SMALL | {"envs": 8, "random_steps": 200, "eval_episodes": 1, "episode_seconds": 1}
    robot = preset("agv", task={"episode_seconds": 0.2})
    kilotick.train(robot, out=tmp_path / "alone", steps=400, settings=settings, workers=0)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1})
    kilotick.train(robot, out=tmp_path / "shared", steps=400, settings=settings)
    assert same(last_snapshot(tmp_path / "alone"), last_snapshot(tmp_path / "shared"))


def test_products_that_two_threads_share_give_the_same_networks(monkeypatch, tmp_path):
    settings = {"hidden": (256, 256), "random_steps": 290, "eval_episodes": 1}
    for cores in (1, 2):
        monkeypatch.setattr("os.sched_getaffinity", lambda _, cores=cores: set(range(cores)))
        kilotick.train(env="Pendulum-v1", out=tmp_path / str(cores), steps=300, settings=settings)
    one, two = (last_snapshot(tmp_path / cores)["agent"]["learner"]["critics"] for cores in "12")
    assert (one - two).abs().mean() < 1e-6
