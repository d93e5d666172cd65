"""What a Stable-Baselines3 zip and a VecNormalize pickle hold, read without running code from either."""

import base64
import io
import json
import math
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from controller.policy import MAX_POLICY_MB
from controller.tasks.task import MAX_OBSERVATIONS
from controller.validation import read_limited
from export.inert_pickle import loads, numbers
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array

MAX_MODEL_MB = 4 * MAX_POLICY_MB
"""A zip holds critics and target networks beside the actor."""
MAX_NORMALIZER_MB = 64
ALGORITHMS = {"stable_baselines3.td3.policies": "td3", "stable_baselines3.sac.policies": "sac"}
ACTIVATIONS = {
    "ReLU": "relu",
    "Tanh": "tanh",
    "SiLU": "silu",
    "ELU": "elu",
    "SELU": "selu",
    "LeakyReLU": "leaky_relu",
    "Sigmoid": "sigmoid",
}
FLATTEN = "stable_baselines3.common.torch_layers.FlattenExtractor"
VEC_NORMALIZE = "stable_baselines3.common.vec_env.vec_normalize.VecNormalize"
LAYER = re.compile(r"actor\.(latent_pi\.\d+|mu(\.\d+)?)\.(weight|bias)")


@dataclass(frozen=True)
class Model:
    algorithm: str
    version: str
    steps: int
    layers: list[tuple[Tensor, Tensor]]
    activation: str
    output_clip: float
    observation_bounds: tuple[Array, Array]
    action_bounds: tuple[Array, Array]


@dataclass(frozen=True)
class Normalizer:
    mean: Array
    deviation: Array
    clip: float

    @classmethod
    def identity(cls, size: int) -> "Normalizer":
        return cls(np.zeros(size), np.ones(size), math.inf)


def read_model(path: Path) -> Model:
    content = read_limited(path, MAX_MODEL_MB, "Stable-Baselines3 zip")
    with _refusing(path, "a zip from Stable-Baselines3's model.save"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        if any(member.file_size > MAX_MODEL_MB * 2**20 for member in archive.infolist()):
            raise Refusal(f"{path} unpacks to more than the limit of {MAX_MODEL_MB} MB")
        data = json.loads(archive.read("data"))
        algorithm, options = _algorithm(path, data), data["policy_kwargs"]
        observation_bounds, action_bounds = (_bounds(path, data, kind) for kind in ("observation", "action"))
        _check_spaces(path, observation_bounds[0].size, *action_bounds)
        extractor = _class_name(options.get("features_extractor_class", FLATTEN))
        if extractor != FLATTEN:
            raise Refusal(f"{path} uses the features extractor {extractor}: only MlpPolicy's can be exported")
        weights = torch.load(io.BytesIO(archive.read("policy.pth")), "cpu", weights_only=True)
        layers = _layers(path, weights)
        if (layers[0][0].shape[1], len(layers[-1][1])) != (observation_bounds[0].size, action_bounds[0].size):
            raise Refusal(f"{path} has an actor that does not fit its own spaces: save the model again")
        # State-dependent exploration bounds SAC's mean, and that bound also holds without noise.
        clip_mean = float(options.get("clip_mean", 2.0)) if options.get("use_sde") else 0
        return Model(
            algorithm=algorithm,
            version=archive.read("_stable_baselines3_version").decode().strip(),
            steps=int(data["num_timesteps"]),
            layers=layers,
            activation=_activation(path, options),
            output_clip=clip_mean if clip_mean > 0 else math.inf,
            observation_bounds=observation_bounds,
            action_bounds=action_bounds,
        )


def read_normalizer(path: Path, size: int) -> Normalizer:
    content = read_limited(path, MAX_NORMALIZER_MB, "normalizer")
    with _refusing(path, "a file from VecNormalize.save"):
        saved = loads(content)
        if saved.origin != VEC_NORMALIZE:
            raise Refusal(f"{path} holds a {saved.origin}: give a file from VecNormalize.save")
        state = saved.state
        if not state["norm_obs"]:
            return Normalizer.identity(size)
        if isinstance(state["obs_rms"], dict):
            raise Refusal(f"{path} normalises Dict observations: give the file saved with this model")
        mean, variance = (numbers(state["obs_rms"].state[key]) for key in ("mean", "var"))
        variance, clip = variance + numbers(state["epsilon"]), numbers(state["clip_obs"]).item()
        if len(mean) != size:
            raise Refusal(
                f"{path} normalises {len(mean)} observations, and the model takes {size}: "
                "give the file saved with this model"
            )
        if not (np.isfinite([mean, variance]).all() and (variance > 0).all() and clip > 0):
            raise Refusal(f"{path} needs a finite mean, and a variance and clip_obs above 0: train again")
        return Normalizer(mean, np.sqrt(variance), clip)


@contextmanager
def _refusing(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except Exception:  # A damaged zip, pickle or tensor file can raise nearly anything.
        raise Refusal(f"{path} is cut short, damaged or not {kind}: copy or save it again") from None


def _algorithm(path: Path, data: dict[str, Any]) -> str:
    module = data["policy_class"]["__module__"]
    if module not in ALGORITHMS:
        whose = " (PPO or A2C)" * (module == "stable_baselines3.common.policies")
        raise Refusal(
            f"{path} has a policy class from {module}{whose}: "
            "only the MlpPolicy of TD3, DDPG and SAC can be exported"
        )
    # DDPG is saved as a TD3 that neither delays nor smooths.
    plain = (data.get("policy_delay"), data.get("target_noise_clip")) == (1, 0)
    return "ddpg" if plain else ALGORITHMS[module]


def _bounds(path: Path, data: dict[str, Any], kind: str) -> tuple[Array, Array]:
    """The JSON beside the pickle has the bounds too, but rounded, and with long arrays abridged."""
    space = loads(base64.b64decode(data[f"{kind}_space"][":serialized:"]))
    name = space.origin.rpartition(".")[2]
    if name != "Box":
        raise Refusal(f"{path} has a {name} {kind} space, and only Box can be exported: flatten it and train")
    if len(space.state["_shape"]) == 3 and space.state["dtype"].arguments[0] == "u1":
        raise Refusal(f"{path} takes images, and only a vector of measurements can be exported")
    return numbers(space.state["low"]), numbers(space.state["high"])


def _check_spaces(path: Path, observations: int, low: Array, high: Array) -> None:
    if observations > MAX_OBSERVATIONS:
        raise Refusal(f"{path} has {observations} observations, and the limit is {MAX_OBSERVATIONS}")
    if not (np.isfinite([low, high]).all() and (low < high).all()):
        raise Refusal(f"each action of {path} needs a finite low below a finite high, not {low} to {high}")


def _activation(path: Path, options: dict[str, Any]) -> str:
    known = {f"torch.nn.modules.activation.{name}": ours for name, ours in ACTIVATIONS.items()}
    name = _class_name(options.get("activation_fn", "torch.nn.modules.activation.ReLU"))
    if name not in known:
        raise Refusal(f"{path} uses the activation {name}: train with one of {', '.join(ACTIVATIONS)}")
    return known[name]


def _class_name(text: str) -> str:
    return text.removeprefix("<class '").removesuffix("'>")


def _layers(path: Path, weights: dict[str, Tensor]) -> list[tuple[Tensor, Tensor]]:
    """A state dictionary lists the layers in the order in which they run."""
    names = [name for name in weights if name.startswith("actor.") and not name.startswith("actor.log_std")]
    for name in names:
        if not LAYER.fullmatch(name) or (name.endswith("weight") and weights[name].dim() != 2):
            raise Refusal(f"{path} has {name} in its actor, and only linear layers can be exported")
    return [
        (weights[name].float(), weights[name.removesuffix("weight") + "bias"].float())
        for name in names
        if name.endswith("weight")
    ]
