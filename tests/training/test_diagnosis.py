"""Faults are put into the learner or its settings, and `selftest` or `diagnose` must name them."""

import html.parser
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import kilotick
from controller.validation import parse_assignments
from tests.support import kilotick_json
from training.board import read_curves
from training.diagnosis.symptoms import Examination
from training.replay import Replay
from training.run_folder import RunFolder

MATCH = f"{Path(__file__).with_name('envs.py')}:Match"
SAMPLES = Path(__file__).parents[1] / "samples" / "format-1"
SMALL = {"hidden": (16, 16), "batch_size": 64, "random_steps": 500, "envs": 10, "exploration_noise": 0.2}


def trained(folder, **settings):
    kilotick.train(env=MATCH, out=folder, steps=2000, settings=SMALL | {"eval_every": 500} | settings)
    return folder


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("healthy"))


def test_selftest_passes():
    result = kilotick_json("selftest")
    assert result["passed"] and result["checks"][0]["error"] < 0.01


def test_selftest_names_each_fault_that_is_put_in(monkeypatch):
    add = Replay.add
    monkeypatch.setattr(torch, "amin", torch.mean)
    monkeypatch.setattr(Replay, "add", lambda *given: add(*given[:5], given[6], given[6]))
    result = kilotick.selftest({"shared_critic_layers": True, "last_layer_range": 0.1})
    assert not result.passed
    assert {check.name for check in result.checks if not check.passed} >= {
        "Q goes on past a time limit",
        "Last layers start small",
        "The critics share no layer",
        "The target takes the lowest critic",
    }


def test_a_healthy_run_has_no_symptom_and_is_not_changed(healthy):
    before = {path: path.read_bytes() for path in healthy.iterdir()}
    result = kilotick.diagnose(healthy, frozen_critic=True)
    assert result.healthy and result.frozen_critic.look_at == "critic"
    assert before == {path: path.read_bytes() for path in healthy.iterdir()}
    assert abs(read_curves(healthy)["eval/true_bias"][1][-1]) < 0.05


@pytest.mark.parametrize(
    ("fault", "symptom"),
    [
        ({"last_layer_range": 1.0}, "The last layer is oversized"),
        ({"shared_critic_layers": True}, "The critics share layers"),
        ({"actor_lr": 0.3, "saturation_penalty": 0, "learn_action_scale": False}, "The actor is saturated"),
    ],
)
def test_diagnose_names_the_symptom_and_its_settings_treat_it(tmp_path, fault, symptom):
    result = kilotick.diagnose(trained(tmp_path / "ill", **fault), frozen_critic=True)
    finding = next(finding for finding in result.findings if finding.symptom == symptom)
    assert (result.frozen_critic.look_at == "actor") == ("saturated" in symptom)
    treated = trained(tmp_path / "treated", **fault | parse_assignments(finding.set))
    assert symptom not in kilotick.diagnose(treated).verdict


@pytest.mark.parametrize(
    ("curves", "symptom", "word"),
    [
        ({"eval/mean_return": [5, 90, 10, *[95] * 7]}, "swings wildly", "critic_lr=0.000333"),
        ({"eval/mean_return": [*range(0, 90, 10), 20]}, "off a cliff", "smoothing_noise=0.3"),
        (
            dict.fromkeys(("train/q", "train/q_size", "eval/true_bias", "eval/true_bias_share"), range(10)),
            "keeps rising",
            "critics=3",
        ),
        ({"train/overestimation_ratio": [0.3] * 10}, "above its own target", "reactions=true"),
        ({"eval/success_rate": [0.1] * 10}, "very slow", "steps=4000"),
        (
            {"train/critic_loss_after_actor": [5] * 10, "train/critic_loss_otherwise": [1] * 10},
            "jumps after actor updates",
            "actor_lr=0.0005",
        ),
    ],
)
def test_each_shape_of_curve_gives_its_symptom_alone(healthy, curves, symptom, word):
    steps = np.arange(200, 2001, 200)
    shaped = {tag: (steps, np.array(values, dtype=float)) for tag, values in curves.items()}
    (finding,) = Examination(RunFolder(healthy).load("last")[0], shaped).findings()
    assert symptom in finding.symptom and word in finding.set


def test_the_report_is_one_page_in_which_names_stay_text(healthy, tmp_path):
    run, name = shutil.copytree(healthy, tmp_path / "run"), "<script>$x^$</script>"
    settings = run / "settings.json"
    settings.write_text(settings.read_text().replace("action[0]", name).replace("observation[1]", name + "1"))
    told = kilotick_json("report", run, "-o", tmp_path / "run.html", "--surface", f"observation[0], {name}1")
    tags, words, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), words.append
    parser.feed((tmp_path / "run.html").read_text())
    assert {told["verdict"], name, name + "1", "True bias", "Q surface", "TD-error variance"} <= set(words)
    assert "script" not in {tag for tag, _ in tags}
    links = [value for _, pairs in tags for key, value in pairs if key.endswith(("href", "src"))]
    assert all(link.startswith(("#", "data:")) for link in links)
    with pytest.raises(kilotick.Refusal, match="no observation 'nothing'"):
        kilotick.write_run_report(run, tmp_path / "run.html", ("observation[0]", "nothing"))
