"""Checks of the installed learner against answers that are known exactly."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from firmware_bridge.errors import Refusal
from training.agent import Agent, learning_mode
from training.board import Curves, read_curves
from training.diagnosis import known_answers
from training.diagnosis.symptoms import LARGEST_LAST_LAYER, hidden_layer_distance
from training.run_folder import RunFolder
from training.settings import layered
from training.trainer import train

GAMMA = 0.9
QUICK: Mapping[str, Any] = {
    "envs": 20,
    "hidden": (32, 32),
    "batch_size": 64,
    "random_steps": 500,
    "exploration_noise": 1.0,
    "gamma": GAMMA,
    "n_step": 1,
    "tau": 0.1,
    "actor_lr": 3e-3,
    "critic_lr": 1e-2,
    "eval_episodes": 1,
}
STATE = np.ones((1, 1))


@dataclass(frozen=True)
class Check:
    name: str
    error: float
    limit: float
    passed: bool
    if_failed: str


@dataclass(frozen=True)
class SelfTest:
    passed: bool
    checks: list[Check]


def selftest(settings: Mapping[str, Any] | None = None) -> SelfTest:
    """Train on two tiny problems through the whole of `train`. `settings` go on top of the test's own."""
    if layered(settings or {}).algorithm != "td3":
        raise Refusal("the known answers are TD3's: leave algorithm out")
    one_step, curves = _trained("OneStep", 3000, settings or {})
    endless, _ = _trained("Endless", 1500, settings or {})
    actions = np.linspace(one_step.spaces.low, one_step.spaces.high, 61)
    with learning_mode():
        measured = [
            (
                "Q equals -(s - a)^2",
                np.abs(one_step.values(np.ones_like(actions), actions) + (1 - actions.T) ** 2).max(),
                0.01,
                "the critics do not fit even a parabola",
            ),
            (
                "The actor finds a = s",
                abs(one_step.actor(STATE).item() - 1),
                0.05,
                "the actor is saturated, or does not climb Q",
            ),
            (
                "Q goes on past a time limit",
                np.abs(endless.values(STATE, STATE) * (1 - endless.settings.gamma) - 1).max(),
                0.05,
                "a time limit is taken as a termination",
            ),
            (
                "Last layers start small",
                curves["train/first_last_layer"][1][0],
                LARGEST_LAST_LAYER,
                "last_layer_range is too large",
            ),
            (
                "The critics share no layer",
                float(hidden_layer_distance(one_step) == 0),
                0,
                "a hidden layer is the same in two critics",
            ),
            (
                "The target takes the lowest critic",
                _distance_from_minimum(endless),
                1e-5,
                "the critics are combined in some other way",
            ),
        ]
    checks = [Check(name, float(e), limit, bool(e <= limit), meaning) for name, e, limit, meaning in measured]
    return SelfTest(all(check.passed for check in checks), checks)


def _trained(env: str, steps: int, settings: Mapping[str, Any]) -> tuple[Agent, Curves]:
    chosen = {**QUICK, "steps": steps, "lr_decay_steps": steps, **settings}
    with tempfile.TemporaryDirectory() as run:
        train(env=f"{known_answers.__file__}:{env}", out=run, settings=chosen)
        return RunFolder(run).load("last")[0], read_curves(run)


def _distance_from_minimum(agent: Agent) -> float:
    """Make each target critic a known constant, and see which one an update believes."""
    learner, errors = agent.td3, []
    last_layer = learner.target_critics.layers[-1]
    for lowest in range(len(last_layer)):
        last_layer.zero_()
        last_layer[:, 0, 0] = 4
        last_layer[lowest, 0, 0] = 2
        learner.update(agent.replay, agent.pace)
        expected = learner.batch[:, learner.columns.reward] + 2 * learner.discount
        errors.append((learner.target - expected).abs().max().item())
    return max(errors)
