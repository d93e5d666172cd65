"""Fine-tuning a base that has learnt nothing yet, on logs from the emulator."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import kilotick
from controller.orders import Orders
from controller.robot_file import with_plant
from sim.bench import Bench
from sim.evaluation import SLOTS, evaluation_pool
from sim.identify import fit, rollouts
from sim.virtual import VirtualRig
from tests.controller.following import ROBOT as TRACKER
from tests.support import kilotick_json, preset
from training.agent import Agent, learning_mode
from training.finetuning import experience, gate, start
from training.run_folder import RunFolder
from training.settings import Settings

ROBOT = preset("agv", task={"episode_seconds": 2})
PLANT = {"delay_ms": 50, "gain": 1.3}
SMALL = {"hidden": (16, 16), "batch_size": 64, "envs": 4, "eval_episodes": 1, "episode_seconds": 2}
QUICK = {"random_steps": 40, "eval_episodes": 1, "actor_lr": 1e-3}


@pytest.fixture(autouse=True)
def less_work(monkeypatch):
    for module, name, value in (
        (fit, "STEPS", 0),
        (fit, "SLOTS", 4),
        (rollouts, "SLOTS", 4),
        (gate, "JUDGED_SECONDS", 0),
        (gate, "FITTING_UPDATES", 300),
        (start, "GAINS", ()),
    ):
        monkeypatch.setattr(module, name, value)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    kilotick.train(ROBOT, out=folder, steps=300, settings=SMALL | {"random_steps": 280}, workers=0)
    return folder


def recorded(run, seconds, explore):
    rig = VirtualRig(ROBOT, Bench(with_plant(ROBOT, PLANT)))
    return rig.run(
        kilotick.load_run(run), Orders(random_goals=True, seed=0, seconds=seconds, explore=explore)
    )


@pytest.fixture(scope="module")
def explored(run):
    return recorded(run, 60, 0.4)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def same_policy(first, second):
    return kilotick.load_run(first).sha256 == kilotick.load_run(second).sha256


@pytest.mark.parametrize("way", [{}, {"offline": True}])
def test_a_better_policy_is_accepted_and_the_old_run_is_untouched(run, explored, tmp_path, way):
    log, before = explored.write_log(tmp_path / "torn.mcap"), contents(run)
    log.write_bytes(log.read_bytes()[:-9000])
    options = {"steps": 600, "anchor": 0.1, "settings": QUICK, "workers": 0}
    result = kilotick.finetune(run, log, tmp_path / "new", **options, **way)
    assert result.accepted and result.damaged_logs == [str(log)] and contents(run) == before
    assert json.loads((tmp_path / "new" / "finetune.json").read_text())["accepted"]
    fitted = RunFolder(tmp_path / "new").description().robot.plant
    assert fitted.model_dump(include=set(PLANT)) == pytest.approx(PLANT, rel=0.1)
    assert bool(len(RunFolder(tmp_path / "new").load("best")[0].replay)) != bool(way)
    on_the_true_plant = kilotick.compare(run, tmp_path / "new", 20, plant=PLANT, workers=0)
    assert on_the_true_plant.mean_return.difference.low > 0
    assert kilotick.train(out=tmp_path / "new", resume=True, steps=620, workers=0).steps == 620


def test_a_policy_that_is_no_better_is_set_aside(run, explored, tmp_path):
    log = explored.write_log(tmp_path / "log.mcap")
    result = kilotick.finetune(run, [log], tmp_path / "new", steps=8, workers=0)
    assert not result.accepted and "not better according to the fitted simulator" in result.reason
    assert same_policy(run, tmp_path / "new") and not same_policy(run, tmp_path / "new" / "rejected")
    assert {path.name for path in tmp_path.iterdir()} == {"log.mcap", "new"}


@pytest.mark.parametrize("columns", [["action"], ["action", "last_applied", "applied", "command"]])
def test_t4_shuffled_actions_are_named_and_the_old_policy_stays(run, explored, tmp_path, columns):
    rows, order = explored.rows.copy(), np.random.default_rng(0).permutation(len(explored.rows))
    for column in columns:
        rows[column] = rows[column][order]
    logs = [
        explored.write_log(tmp_path / "good.mcap"),
        replace(explored, rows=rows).write_log(tmp_path / "bad.mcap"),
    ]
    result = kilotick.finetune(run, logs, tmp_path / "new")
    assert not result.accepted and "bad.mcap" in result.reason and "shuffled" in result.reason
    assert same_policy(run, tmp_path / "new")


def test_t4_a_log_without_exploration_is_named_and_the_old_policy_stays(run, tmp_path):
    log = recorded(run, 5, 0).write_log(tmp_path / "log.mcap")
    assert "no exploration" in kilotick_json("finetune", run, log, "-o", tmp_path / "new", status=1)["reason"]
    assert same_policy(run, tmp_path / "new")


def test_bad_requests_are_refused_and_nothing_is_written(run, explored, arm, arm_policy, tmp_path):
    log = explored.write_log(tmp_path / "log.mcap")
    foreign = (
        VirtualRig(arm)
        .run(arm_policy, Orders(random_goals=True, seconds=0.2))
        .write_log(tmp_path / "arm.mcap")
    )
    for logs, out, options, cause in (
        ([log, foreign], tmp_path / "new", {}, "arm.mcap is another robot's"),
        ([], tmp_path / "new", {}, "at least one log"),
        (log, run / "inside", {}, "never changed"),
        (log, tmp_path, {}, "in use"),
        (log, tmp_path / "new", {"settings": {"hidden": 8}}, "cannot change it"),
        (log, tmp_path / "new", {"logged_share": 2}, "from 0 to 1"),
    ):
        with pytest.raises(kilotick.Refusal, match=cause):
            kilotick.finetune(run, logs, out, **options)
    assert {path.name for path in tmp_path.iterdir()} == {"log.mcap", "arm.mcap"}


def test_held_out_episodes_are_never_learnt_from_and_long_logs_are_thinned(explored, tmp_path, monkeypatch):
    log = kilotick.read_log(explored.write_log(tmp_path / "log.mcap"))
    monkeypatch.setattr(experience, "MOST_STEPS", 500)
    halves = experience.gather([log], 10, np.random.default_rng(0))[:2]
    learning, held_out = (set(log["episode"][half.row]) for half in halves)
    assert held_out and not learning & held_out and len(learning) > 3 * len(held_out)
    assert 350 < sum(len(half.row) for half in halves) <= 550


def test_diagnose_holds_q_against_the_returns_in_a_log(run, explored, tmp_path):
    """A critic that promises 5 everywhere is wrong by 5 about a robot that only wanders."""
    folder = RunFolder(shutil.copytree(run, tmp_path / "run"))
    agent, state = folder.load("best")
    agent.learner.critics.layers[-1].zero_()[..., 0] = 5
    folder.save(state | {"agent": agent.state()}, best=True)
    result = kilotick.diagnose(folder.path, [explored.write_log(tmp_path / "log.mcap")])
    assert result.logs.predicted == pytest.approx(5) and abs(result.logs.followed) < 0.5
    assert "earns less than the critic expects" in result.verdict


def test_the_gain_that_steadies_a_late_arm_is_found(monkeypatch):
    """Proportional control behind a delay d is unstable above a gain of pi / (2 d), which is 7.9 here."""
    monkeypatch.setattr(start, "GAINS", (0.7, 0.2, 1.4))
    monkeypatch.setattr(start, "SECONDS_A_GAIN", 0)
    robot = with_plant(TRACKER, {"delay_ms": 200})
    with evaluation_pool(robot, SLOTS, 0) as pool, learning_mode():
        agent = Agent(pool.spaces(), Settings(hidden=(14,), activation="relu"))
        first, last = (layer[0].zero_()[:, 1:] for layer in agent.learner.actor.layers)
        for joint, limit in enumerate(agent.spaces.high):
            first[2 * joint : 2 * joint + 2, joint - 7] = last.new_tensor([1, -1])
            last[joint, 2 * joint : 2 * joint + 2] = last.new_tensor([15, -15]) / limit
        assert start.retune(agent, robot, pool) == 0.2
        assert last[0, 0].item() == pytest.approx(3 / agent.spaces.high[0])
