"""From a Stable-Baselines3 model to a policy that acts as its `predict(deterministic=True)` does."""

from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from controller.policy import Policy
from controller.robot import Robot
from controller.robot_file import load_robot
from controller.spaces import Spaces
from controller.tasks import Task, make_task
from export.actor import Actor
from export.onnx_file import COMPARED, Subject, checked_policy
from export.sb3_files import Model, Normalizer, read_model, read_normalizer
from firmware_bridge.errors import Refusal

TOLERANCE = 1e-3
"""Of each action's half-range. In a wide network with large weights, rounding alone passes 1e-4."""


def convert_sb3(
    path: Path, robot: Robot | str | Path | None, normalizer: str | Path | None
) -> tuple[Policy, float]:
    """Return the policy, and its largest difference from torch."""
    model = read_model(path)
    size, (low, high) = model.observation_bounds[0].size, model.action_bounds
    scaling = read_normalizer(Path(normalizer), size) if normalizer else Normalizer.identity(size)
    task = make_task(load_robot(robot)) if robot else None
    if task:
        _check_fit(path, model, task)
    subject = Subject(
        spaces=replace(Spaces.of(task), low=low, high=high) if task else Spaces.numbered(size, low, high),
        robot=task.robot if task else None,
        env=None,
        provenance={
            "kilotick": version("kilotick"),
            "stable_baselines3": model.version,
            "algorithm": model.algorithm,
            "steps": model.steps,
            "normalizer": bool(normalizer),
        },
    )
    likely = np.random.default_rng(0).normal(scaling.mean, scaling.deviation, (COMPARED, size))
    observations = likely.clip(*model.observation_bounds).astype(np.float32)
    return checked_policy(_actor(model, scaling), subject, observations, TOLERANCE)


def _actor(model: Model, scaling: Normalizer) -> Actor:
    low, high = model.action_bounds
    mean, inverse_deviation, centre, half_range = (
        torch.tensor(values, dtype=torch.float32)
        for values in (scaling.mean, 1 / scaling.deviation, (high + low) / 2, (high - low) / 2)
    )
    # VecNormalize works in float64. What float32 loses of a large mean goes into the first bias.
    lost = torch.tensor((scaling.mean - mean.numpy()) / scaling.deviation, dtype=torch.float32)
    (weight, bias), *rest = model.layers
    layers = [(weight, bias - weight @ lost), *rest]
    return Actor(
        mean, inverse_deviation, layers, model.activation, centre, half_range, scaling.clip, model.output_clip
    )


def _check_fit(path: Path, model: Model, task: Task) -> None:
    remedy = "give the robot file that it was trained with, through kilotick.make_env"
    sizes = (model.observation_bounds[0].size, model.action_bounds[0].size)
    if sizes != (len(task.observations), len(task.actions)):
        raise Refusal(
            f"{path} has {sizes[0]} observations and {sizes[1]} actions, and {task.robot.name} has "
            f"{len(task.observations)} and {len(task.actions)}: {remedy}"
        )
    for name, *bounds in zip(
        task.actions, *model.action_bounds, task.action_low, task.action_high, strict=True
    ):
        if not np.allclose(bounds[:2], bounds[2:]):
            theirs, ours = ("{:g} to {:g}".format(*pair) for pair in (bounds[:2], bounds[2:]))
            raise Refusal(
                f"{name} runs from {theirs} in {path}, and from {ours} on {task.robot.name}: "
                f"{remedy} and with no wrapper that rescales actions"
            )
