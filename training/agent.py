"""A learner with its replay, joined to the units of one task."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from export.actor import Actor
from firmware_bridge.motors import Array
from sim.batch import Outcome, Spaces
from training.replay import Replay
from training.settings import Settings
from training.td3 import TD3

FINAL_RATE_SHARE = 0.1


class Agent:
    def __init__(self, spaces: Spaces, settings: Settings) -> None:
        self.settings = settings
        self.learner = TD3(len(spaces.observations), len(spaces.actions), settings)
        self.replay = Replay(
            self.learner.columns, settings.replay_size, settings.envs, settings.n_step, settings.gamma
        )
        self.steps = 0
        self._centre, self._half_range = (spaces.high + spaces.low) / 2, (spaces.high - spaces.low) / 2
        self._units = torch.tensor(np.array([self._centre, self._half_range]), dtype=torch.float32)
        self._layers = [(layer[0, :, 1:], layer[0, :, 0]) for layer in self.learner.actor.layers]
        self._random = np.random.default_rng(settings.seed)
        # Quiet environments show how to settle on a goal, and noisy ones find new ways there.
        levels = (np.arange(settings.envs)[:, None] + 0.5) / settings.envs
        self._noise = 2 * settings.exploration_noise * levels

    @property
    def actor(self) -> Actor:
        """The present policy. Its layers are views that change as learning goes on."""
        centre, half_range = self._units
        scale = half_range * self.learner.scale
        return Actor(
            self.replay.mean,
            self.replay.inverse_deviation,
            self._layers,
            self.settings.activation,
            centre,
            scale,
        )

    def explore(self, observation: Array) -> Array:
        shape = (len(observation), len(self._centre))
        if self.steps < self.settings.random_steps:
            unit = self._random.uniform(-1, 1, shape)
        else:
            unit = self._unit(self.actor(observation)) + self._noise * self._random.standard_normal(shape)
        return self._centre + self._half_range * np.minimum(np.maximum(unit, -1), 1)

    def remember(self, observation: Array, action: Array, outcome: Outcome) -> None:
        ended = outcome.terminated | outcome.truncated
        self.replay.add(
            observation, self._unit(action), outcome.reward, outcome.observation, outcome.terminated, ended
        )
        self.steps += len(observation)

    def learn(self) -> None:
        """Make the updates that the steps so far have earned."""
        settings = self.settings
        owed = int((self.steps - settings.random_steps) * settings.updates_per_step) - self.learner.updates
        progress = self.steps / settings.lr_decay_steps if settings.lr_decay_steps else 0
        for _ in range(owed):
            self.learner.update(self.replay, max(min(2 * (1 - progress), 1), FINAL_RATE_SHARE))

    def state(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "learner": self.learner.state(),
            "replay": self.replay.state(),
            "exploration": self._random.bit_generator.state,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self.learner.restore(state["learner"])
        self.replay.restore(state["replay"])
        self._random.bit_generator.state = state["exploration"]

    def _unit(self, action: Array) -> Array:
        return (action - self._centre) / self._half_range


@contextmanager
def learning_mode() -> Iterator[None]:
    """One thread, since more slow small networks down; no autograd; no denormals, which are slow too."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        with threadpool_limits(1, user_api="blas"), torch.inference_mode():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
