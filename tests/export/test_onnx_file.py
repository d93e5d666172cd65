import json
import os
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import requires
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import numpy_helper

import kilotick
from controller.spaces import Spaces
from export import onnx_file
from tests.training.envs import Match
from tests.training.test_train import ENVS, SMALL
from training.run_folder import RunFolder


@pytest.fixture(scope="module", params=["relu", "silu"])
def exported(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    settings = SMALL | {"activation": request.param, "actor_lr": 0.01}
    kilotick.train(env=f"{ENVS}:Match", out=folder / "run", steps=600, settings=settings)
    kilotick.export_policy(folder / "run", folder / "out" / "policy.onnx")
    return RunFolder(folder / "run").load("best")[0].actor, folder / "out" / "policy.onnx"


def test_e1_bare_onnxruntime_matches_the_trainer_on_raw_observations(exported):
    actor, path = exported
    observations = Match.observe(*np.random.default_rng(1).uniform(-1.5, 1.5, (2, 500)))
    actions = onnxruntime.InferenceSession(path).run(["action"], {"observation": observations.astype("f4")})[
        0
    ]
    assert np.abs(actions - actor(observations)).max() < 1e-5
    assert (actions >= Match.action_space.low).all() and (actions <= Match.action_space.high).all()
    assert actions.std(0).min() > 0.05


def test_e2_the_file_is_whole_and_of_an_old_enough_version(exported):
    model = onnx.load(exported[1], load_external_data=False)
    assert (model.ir_version, [(o.domain, o.version) for o in model.opset_import]) == (8, [("", 17)])
    assert not any(tensor.external_data for tensor in model.graph.initializer)
    assert [path.name for path in exported[1].parent.iterdir()] == ["policy.onnx"]


def test_e2_the_oldest_admitted_onnxruntime_runs_it(exported):
    oldest = Path(sys.prefix, "oldest")
    if not oldest.exists():
        pytest.skip("`make test` installs the oldest onnxruntime")
    script = "import sys, kilotick, onnxruntime as o; kilotick.Policy(sys.argv[1]); print(o.__version__)"
    environment = os.environ | {"PYTHONPATH": str(oldest)}
    version = subprocess.check_output([sys.executable, "-c", script, exported[1]], env=environment, text=True)
    assert f"onnxruntime>={version.strip()}" in requires("kilotick")


def test_the_learnt_scale_is_exported_exactly(exported):
    actor, path = exported
    model = onnx.load(path)
    scale = next(numpy_helper.to_array(t) for t in model.graph.initializer if t.name == "action_scale")
    assert (
        scale.tolist()
        == actor.action_scale.tolist()
        == json.loads(model.metadata_props[0].value)["action_scale"]
    )
    assert (scale <= [1.5, 0.5]).all() and (scale < [1.5, 0.5]).any()


def test_a_graph_that_differs_from_torch_only_at_extremes_is_caught(exported, monkeypatch):
    subject = onnx_file.Subject(
        Spaces.numbered(3, Match.action_space.low, Match.action_space.high),
        None,
        "",
        {},
    )
    observations = Match.observe(*np.zeros((2, 4)))
    broken = replace(exported[0], layers=[(w * torch.nan, b) for w, b in exported[0].layers])
    with pytest.raises(kilotick.Fault, match="not finite"):
        onnx_file.checked_policy(broken, subject, observations)
    build = onnx_file._network
    monkeypatch.setattr(onnx_file, "_network", lambda actor: build(replace(actor, observation_clip=5.0)))
    with pytest.raises(kilotick.Fault, match="differs from torch"):
        onnx_file.checked_policy(exported[0], subject, observations)
