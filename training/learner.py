"""What the training loop asks of any algorithm. Inside a learner, actions lie in [-1, 1]."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from controller.spaces import Spaces
from export.actor import Actor
from firmware_bridge.motors import Array
from training.network import Network
from training.pace import Pace
from training.replay import Columns, Replay
from training.settings import Settings

SMALLEST_SCALE = 0.01


class Learner(ABC):
    """The public tensors describe the latest update, with the batch along their last axis."""

    ignored: ClassVar[frozenset[str]] = frozenset()
    """Settings that `diagnose` must not advise."""

    actor: Network
    critics: Network
    scale: Tensor
    """Each action's learnable scale, as a share of its half-range."""
    errors: Tensor
    target: Tensor

    def __init__(self, spaces: Spaces, settings: Settings) -> None:
        self.spaces, self.settings = spaces, settings
        self.generator = torch.Generator().manual_seed(settings.seed)
        self.updates = self.actor_updates = 0
        self.columns = columns = Columns(len(spaces.observations), len(spaces.actions))
        # Rows are drawn on the processor. There, these two are one tensor.
        self._drawn_rows = torch.zeros(settings.batch_size, columns.width)
        self.batch = self._drawn_rows.to(settings.device)
        self._reward, self.discount = self.batch.T[columns.reward, None], self.batch.T[columns.discount, None]
        self._centre, self._half_range = torch.tensor(np.array([spaces.centre, spaces.half_range])).float()
        # Quiet environments show how to settle on a goal, and noisy ones find new ways there.
        self._noise_levels = (2 * np.arange(settings.envs)[:, None] + 1) / settings.envs
        self._noise_levels *= settings.exploration_noise

    def new_replay(self) -> Replay:
        settings = self.settings
        return Replay(self.columns, settings.replay_size, settings.envs, settings.n_step, settings.gamma)

    def earned(self, steps: int) -> int:
        """Return how many updates so many steps pay for."""
        return int((steps - self.settings.random_steps) * self.settings.updates_per_step)

    def policy(self, replay: Replay) -> Actor:
        """Return the present policy, on the processor. Its layers may be views, which go on learning."""
        *hidden, (weight, bias) = self.actor.affine_maps()
        layers = [*hidden, (weight[: len(self.scale)], bias[: len(self.scale)])]
        scale = self._half_range * self.scale.cpu()
        return Actor(
            replay.mean, replay.inverse_deviation, layers, self.settings.activation, self._centre, scale
        )

    def random_actions(self, count: int, random: np.random.Generator) -> Array:
        return random.uniform(-1, 1, (count, len(self.scale)))

    @abstractmethod
    def explore(self, replay: Replay, observation: Array, random: np.random.Generator) -> Array:
        """Return an action for each environment. The caller clips it."""

    @abstractmethod
    def update(self, replay: Replay, pace: Pace) -> None: ...

    @abstractmethod
    def values(self, rows: Tensor) -> Tensor:
        """Return each critic's value, as (critics, rows), for normalised rows of replay."""

    def readings(self, pace: Pace) -> dict[str, Any]:
        """Return the monitors that only this algorithm has."""
        return {}

    def state(self) -> dict[str, Any]:
        counters = {"updates": self.updates, "actor_updates": self.actor_updates}
        return self._tensors() | counters | {"generator": self.generator.get_state()}

    def restore(self, state: dict[str, Any]) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(state[name])
        self.updates, self.actor_updates = state["updates"], state["actor_updates"]
        self.generator.set_state(state["generator"])

    @abstractmethod
    def _tensors(self) -> dict[str, Tensor]:
        """Return all that a snapshot must hold."""

    def _network(self, inputs: int, outputs: int, members: int = 1, extra: int = 0) -> Network:
        settings = self.settings
        network = Network([inputs, *settings.hidden, outputs], members, extra, settings.device)
        network.initialise(settings.last_layer_range, self.generator)
        return network

    def _draw(self, replay: Replay, correction: float | None = None) -> Tensor | None:
        """Fill `batch`. Return the rows' weights if they were drawn by priority."""
        weights = replay.sample(self._drawn_rows, self.generator, correction)
        if not self.batch.is_cpu:
            self.batch.copy_(self._drawn_rows)
        return weights

    def _squared_error_slope(self, replay: Replay, weights: Tensor | None, out: Tensor) -> Tensor:
        """Give the slope of each critic's mean of `errors` squared, and renew the rows' priorities."""
        torch.mul(self.errors, 2 / self.settings.batch_size, out=out)
        if replay.priorities and weights is not None:
            out.mul_(weights.to(out.device))
            replay.priorities.rate(self.errors.abs().amax((0, 1)).cpu().numpy())
        return out
