import base64
import io
import json
import pickle
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict
from stable_baselines3 import DDPG, PPO, SAC, TD3
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

import kilotick
from controller.loop import Orders
from controller.policy_description import check_match
from export.sb3_files import ACTIVATIONS
from kilotick import Policy, Refusal, export_policy
from sim.virtual import VirtualRig
from tests.support import preset

CENTRE, SPREAD = np.array([1000.3, -2.0, 0.0, 7.0]), np.array([0.05, 3.0, 1.0, 0.0])


class Noise(gymnasium.Env):
    action_space = Box(np.float32([-1 / 3, 2.0]), np.float32([3.0, 2.5]))

    def __init__(self, observation_space=None):
        self.observation_space = observation_space or Box(-np.inf, np.inf, (4,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(CENTRE, SPREAD).astype("f4"), {}

    def step(self, action):
        return self.reset()[0], float(action[0]), False, False, {}


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


class LeavesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def build(algorithm=TD3, env=None, policy="MlpPolicy", use_sde=False, **options):
    settings = {"use_sde": True} if use_sde else {}
    settings |= {} if algorithm is PPO else {"buffer_size": 200, "learning_starts": 95, "batch_size": 8}
    return algorithm(
        policy, env or Noise(), policy_kwargs={"net_arch": [16, 8]} | options, seed=0, **settings
    )


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, change(content) if member == name else content)


@pytest.fixture
def export(tmp_path):
    def export(model, normalizer=None, **options):
        model.save(tmp_path / "model.zip")
        if normalizer:
            normalizer.save(options.setdefault("normalizer", tmp_path / "normalizer.pkl"))
        return export_policy(tmp_path / "model.zip", tmp_path / "policy.onnx", **options).policy

    return export


@pytest.fixture
def saved(tmp_path):
    env = VecNormalize(DummyVecEnv([Noise]))
    build(env=env).save(tmp_path / "model.zip")
    env.save(tmp_path / "normalizer.pkl")
    return tmp_path / "model.zip", tmp_path / "normalizer.pkl", tmp_path / "policy.onnx"


def bare(path, observations):
    return onnxruntime.InferenceSession(path).run(["action"], {"observation": observations})[0]


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        *[(TD3, {"activation_fn": getattr(nn, name)}) for name in ACTIVATIONS],
        (TD3, {"net_arch": {"pi": [6] * 6, "qf": [4]}, "activation_fn": nn.Tanh}),
        (DDPG, {}),
        (SAC, {}),
        (SAC, {"activation_fn": nn.Tanh}),
        (SAC, {"net_arch": []}),
        (SAC, {"use_sde": True}),
        (SAC, {"use_sde": True, "clip_mean": 0.3}),
        (SAC, {"use_sde": True, "clip_mean": 0.0}),
    ],
)
def test_it_acts_as_predict_does(export, algorithm, options):
    model = build(algorithm, **options)
    observations = np.random.default_rng(0).normal(0, 15, (500, 4)).astype("f4")
    path, predicted = export(model), model.predict(observations, deterministic=True)[0]
    assert bare(path, observations) == pytest.approx(predicted, abs=1e-5)
    assert np.ptp(predicted, axis=0).min() > 1e-3
    description = Policy(path).description
    assert description.provenance["algorithm"] == algorithm.__name__.lower()
    assert description.action_low == Noise.action_space.low.tolist()


@pytest.mark.parametrize("algorithm", [TD3, SAC])
@pytest.mark.parametrize(
    "settings", [{"clip_obs": 1.5}, {"clip_obs": np.float64(50), "epsilon": 0.01}, {"norm_obs": False}]
)
def test_the_normalizer_keeps_its_own_clip_and_epsilon(export, algorithm, settings):
    env = VecNormalize(DummyVecEnv([Noise]), **settings)
    model = build(algorithm, env, activation_fn=nn.Tanh).learn(100)
    observations = np.random.default_rng(0).normal(CENTRE, 8 * SPREAD, (500, 4)).astype("f4")
    predicted = model.predict(env.normalize_obs(observations), deterministic=True)[0]
    assert bare(export(model, env), observations) == pytest.approx(predicted, abs=2e-5)


def test_a_mean_that_float32_cannot_hold_costs_no_accuracy(export):
    env = VecNormalize(DummyVecEnv([Noise]))
    env.obs_rms.mean, env.obs_rms.var = CENTRE, np.full(4, 1e-4)
    model = build(env=env)
    observations = np.random.default_rng(0).normal(CENTRE, 0.01, (100, 4)).astype("f4")
    predicted = model.predict(env.normalize_obs(observations))[0]
    assert bare(export(model, env), observations) == pytest.approx(predicted, abs=1e-5)


def test_the_rounding_of_a_wide_network_with_large_weights_is_no_fault(export):
    model = build(net_arch=[400, 300])
    for weights in model.actor.parameters():
        weights.data *= 10
    observations = np.random.default_rng(0).normal(0, 1, (500, 4)).astype("f4")
    assert bare(export(model), observations) == pytest.approx(model.predict(observations)[0], abs=1e-3)


def test_a_model_trained_on_make_env_drives_the_emulated_robot(export):
    robot = preset("agv")
    model = build(SAC, kilotick.make_env(robot))
    policy = Policy(export(model, robot=robot))
    check_match(policy.description, robot)
    run = VirtualRig(robot).run(policy, Orders(random_goals=True, seed=0, seconds=0.5))
    rows = run.rows[run.rows["acting"] == 1]
    assert run.summary.stopped_by is None and len(rows) == 25
    assert rows["action"] == pytest.approx(
        model.predict(rows["observation"], deterministic=True)[0], abs=1e-5
    )


def test_another_robot_or_other_bounds_are_refused(export):
    with pytest.raises(Refusal, match="4 observations and 2 actions, and agv has 13 and 2"):
        export(build(), robot="agv")
    rescaled = gymnasium.wrappers.RescaleAction(kilotick.make_env("agv"), np.float32(-1), np.float32(1))
    with pytest.raises(Refusal, match="forward_speed runs from -1 to 1"):
        export(build(env=rescaled), robot="agv")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"algorithm": PPO}, "PPO or A2C"),
        ({"activation_fn": nn.Mish}, "activation .*Mish"),
        ({"activation_fn": partial(nn.LeakyReLU, 0.3)}, "activation functools.partial"),
        ({"features_extractor_class": Doubling}, "features extractor .*Doubling"),
        ({"env": Noise(Dict(a=Box(0, 1))), "policy": "MultiInputPolicy"}, "Dict observation space"),
        ({"env": Noise(Box(0, 255, (1, 4, 4), np.uint8))}, "takes images"),
        ({"env": Noise(Box(0, 1, (4097,)))}, "limit is 4096"),
    ],
)
def test_what_cannot_be_represented_is_refused_by_name(export, tmp_path, options, cause):
    with pytest.raises(Refusal, match=cause):
        export(build(**options))
    assert not (tmp_path / "policy.onnx").exists()


def test_a_layer_added_by_hand_is_refused(export):
    model = build()
    model.actor.mu.insert(1, nn.LayerNorm(16))
    with pytest.raises(Refusal, match=r"actor\.mu\.1\.weight"):
        export(model)


def test_another_models_normalizer_is_refused(export):
    with pytest.raises(Refusal, match="normalises 3 observations, and the model takes 4"):
        export(build(), VecNormalize(DummyVecEnv([lambda: Noise(Box(0, 1, (3,)))])))


def test_cut_or_swapped_files_are_refused(saved):
    model, normalizer, out = saved
    with pytest.raises(Refusal, match="not a zip from"):
        export_policy(normalizer, out)
    with pytest.raises(Refusal, match="not a file from VecNormalize"):
        export_policy(model, out, normalizer=model)
    with pytest.raises(Refusal, match="are for a Stable-Baselines3 zip"):
        export_policy(model.parent, out, normalizer=normalizer)
    for path in (normalizer, model):
        content = path.read_bytes()
        for length in range(0, len(content), len(content) // 10):
            path.write_bytes(content[:length])
            with pytest.raises(Refusal, match=f"{path.name} is cut short"):
                export_policy(model, out, normalizer=normalizer)


@pytest.mark.parametrize("place", ["normalizer", "action_space", "policy.pth"])
def test_no_code_in_either_file_runs(saved, tmp_path, place):
    (model, normalizer, out), code = saved, LeavesAFile(tmp_path / "ran")
    if place == "normalizer":
        normalizer.write_bytes(pickle.dumps(code))
    elif place == "policy.pth":
        torch.save(code, tensors := io.BytesIO())
        rewrite(model, place, lambda _: tensors.getvalue())
    else:
        entry = {place: {":serialized:": base64.b64encode(pickle.dumps(code)).decode()}}
        rewrite(model, "data", lambda content: json.dumps(json.loads(content) | entry))
    with pytest.raises(Refusal):
        export_policy(model, out, normalizer=normalizer)
    assert not code.path.exists()
    pickle.loads(pickle.dumps(code))
    assert code.path.exists()


def test_the_command_needs_no_stable_baselines3(saved):
    model, normalizer, out = saved
    script = "import sys; sys.modules['stable_baselines3'] = None; from kilotick.cli import main; main()"
    words = ["export", model, "--normalizer", normalizer, "-o", out]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, check=True)
    assert "add --robot" in done.stdout and "--normalizer" not in done.stdout
    with pytest.raises(Refusal, match="pass --env"):
        kilotick.evaluate(out)
    assert Policy(out).description.provenance["normalizer"]
