"""A learner with its replay, joined to the units of one task."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from controller.log_reader import Transitions
from controller.spaces import Spaces
from export.actor import Actor
from firmware_bridge.motors import Array
from sim.batch import Outcome
from training.health import Health
from training.network import Network
from training.pace import Pace, pace_at
from training.replay import Logged, Replay
from training.settings import Settings
from training.td3 import TD3


class Heritage(NamedTuple):
    """What a fine-tuned learner had behind it when its own run began."""

    steps: int = 0
    updates: int = 0


class Agent:
    def __init__(self, spaces: Spaces, settings: Settings) -> None:
        self.settings, self.spaces = settings, spaces
        observations, actions = len(spaces.observations), len(spaces.actions)
        self.learner, self.health = TD3(observations, actions, settings), Health()
        self.replay = Replay(
            self.learner.columns, settings.replay_size, settings.envs, settings.n_step, settings.gamma
        )
        self.steps, self.heritage = 0, Heritage()
        self._centre, self._half_range = (spaces.high + spaces.low) / 2, (spaces.high - spaces.low) / 2
        self._units = torch.tensor(np.array([self._centre, self._half_range]), dtype=torch.float32)
        # Acting stays on the processor, wherever the learner is.
        self._acting = Network([observations, *settings.hidden, actions], extra=actions)
        self._layers = [(layer[0, :, 1:], layer[0, :, 0]) for layer in self._acting.layers]
        self._random = np.random.default_rng(settings.seed)
        # Quiet environments show how to settle on a goal, and noisy ones find new ways there.
        levels = (np.arange(settings.envs)[:, None] + 0.5) / settings.envs
        self._noise = 2 * settings.exploration_noise * levels

    @property
    def actor(self) -> Actor:
        """The present policy. Its layers are views, which the next call overwrites."""
        self._acting.parameters.copy_(self.learner.actor.parameters)
        centre, half_range = self._units
        scale = half_range * self._acting.extra
        return Actor(
            self.replay.mean,
            self.replay.inverse_deviation,
            self._layers,
            self.settings.activation,
            centre,
            scale,
        )

    @property
    def pace(self) -> Pace:
        return pace_at(self.settings, self.steps, self.health.alarms)

    def values(self, observation: Array, action: Array) -> Array:
        """Return each critic's Q, as (critics, batch), for raw observations and actions."""
        rows = self.replay.normalise(self._rows(observation, action))
        return self.learner.values(rows).numpy().astype(float)

    def heir(self, settings: Settings, spaces: Spaces) -> "Agent":
        """Return an agent with a copy of this one's networks, optimisers and normaliser, and no replay."""
        heir = Agent(spaces, settings)
        heir.learner.restore(self.learner.state() | {"generator": heir.learner.generator.get_state()})
        heir.replay.take_scaling(self.replay.normaliser.moments)
        heir.heritage = Heritage(self.heritage.steps + self.steps, self.learner.updates)
        return heir

    def keep(self, steps: Transitions, share: float, anchor: float = 0.0) -> None:
        """Draw `share` of every batch from these steps."""
        columns, rows = self.replay.columns, self._rows(steps.observation, steps.action)
        table = rows.numpy()
        table[:, columns.reward], table[:, columns.next_observation] = steps.reward, steps.next_observation
        table[:, columns.discount] = self.settings.gamma * ~steps.terminated
        per_batch = math.ceil(share * self.settings.batch_size)
        self.replay.logged = Logged(rows, per_batch, anchor if per_batch else 0.0)

    def explore(self, observation: Array) -> Array:
        shape = (len(observation), len(self._centre))
        if self.steps < self.settings.random_steps and not self.heritage.updates:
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
        earned = self.heritage.updates + int((self.steps - settings.random_steps) * settings.updates_per_step)
        owed = earned - self.learner.updates
        pace = self.pace
        for _ in range(owed):
            self.learner.update(self.replay, pace)
            self.health.note(self.learner, pace)

    def review(self) -> dict[str, float]:
        """Return the monitors' means since the last review, and let the pace react to them."""
        pace, values = self.pace, self.health.review()
        scales = zip(self.spaces.actions, self.learner.scale.tolist(), strict=True)
        return values | {
            "replay_age": self.replay.age,
            "replay_fill": len(self.replay) / len(self.replay.rows),
            "tau": pace.tau,
            "policy_delay": pace.policy_delay,
            "smoothing_noise": pace.smoothing_noise,
            "actor_lr": pace.actor_lr,
            "action_scale": self.learner.scale.mean().item(),
            **{f"action_scale/{name}": scale for name, scale in scales},
        }

    def state(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "learner": self.learner.state(),
            "replay": self.replay.state(),
            "heritage": list(self.heritage),
            "health": self.health.state(),
            "exploration": self._random.bit_generator.state,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.steps, self.heritage = state["steps"], Heritage(*state.get("heritage", ()))
        self.learner.restore(state["learner"])
        self.replay.restore(state["replay"])
        self.health = Health(**state.get("health", {}))
        self._random.bit_generator.state = state["exploration"]

    def _rows(self, observation: Array, action: Array) -> torch.Tensor:
        columns = self.replay.columns
        rows = np.ones((len(observation), columns.width), dtype=np.float32)
        rows[:, columns.observation], rows[:, columns.action] = observation, self._unit(action)
        return torch.from_numpy(rows)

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
