"""Transitions to learn from, and the running statistics that normalise them."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from controller.tasks.task import Flags
from export.actor import OBSERVATION_CLIP
from firmware_bridge.motors import Array
from training.priorities import Priorities

LARGEST_REPLAY_BYTES = 2**31


class Columns:
    """One row of replay: reward, discount, 1, observation, action, 1, next observation, next action.

    The ones feed the biases, and the next action is room for the target actor. So every network reads
    its input straight from the sampled rows. In a fleet, that room stores the neighbours' bustle.
    """

    reward, discount = 0, 1

    def __init__(self, observations: int, actions: int) -> None:
        self.observation = slice(3, 3 + observations)
        self.action = slice(self.observation.stop, self.observation.stop + actions)
        self.next_observation = slice(self.action.stop + 1, self.action.stop + 1 + observations)
        self.next_action = slice(self.next_observation.stop, self.next_observation.stop + actions)
        self.ones = [self.observation.start - 1, self.next_observation.start - 1]
        self.width = self.next_action.stop


class Logged(NamedTuple):
    """Rows from a real robot. They never age, and some of them open every batch."""

    rows: Tensor
    per_batch: int
    anchor: float
    """How hard the actor is pulled toward their actions."""


class Normaliser:
    """The mean and deviation of every observation seen so far."""

    def __init__(self, size: int) -> None:
        self.moments = torch.zeros(3, size, dtype=torch.float64)
        self._count, self._mean, self._squares = self.moments.numpy()

    def update(self, observations: Array) -> None:
        self._count += len(observations)
        before = observations - self._mean
        self._mean += before.sum(0) / self._count
        self._squares += (before * (observations - self._mean)).sum(0)

    def scaling(self) -> tuple[Array, Array]:
        """Return the mean and the inverse deviation. An input that never changes is left unscaled."""
        deviation = np.sqrt(np.maximum(self._squares, 0) / np.maximum(self._count, 1))
        varies = deviation > 1e-7 * np.abs(self._mean) + 1e-12
        return self._mean.astype(np.float32), (1 / np.where(varies, deviation, 1)).astype(np.float32)


class Replay:
    """A ring of n-step transitions from `streams` environments that step together."""

    def __init__(self, columns: Columns, capacity: int, streams: int, n_step: int, gamma: float) -> None:
        self.columns, self._streams, self._n_step, self._gamma = columns, streams, n_step, gamma
        capacity = min(capacity, LARGEST_REPLAY_BYTES // (4 * columns.width))
        self._rounds = max(capacity // streams, n_step)
        # NumPy's zeros take no memory until they are written to.
        self._by_round = np.zeros((self._rounds, streams, columns.width), dtype=np.float32)
        self.rows = torch.from_numpy(self._by_round).view(-1, columns.width)
        self._added = 0
        self._episode_steps = np.zeros(streams, dtype=int)
        self.normaliser = Normaliser(columns.observation.stop - columns.observation.start)
        self._scaling = torch.zeros(4, columns.width)
        self._shift, self._scale, self._least, self._most = self._scaling
        self._scale[:], self._least[:], self._most[:] = 1, -torch.inf, torch.inf
        for part in (columns.observation, columns.next_observation):
            self._least[part], self._most[part] = -OBSERVATION_CLIP, OBSERVATION_CLIP
        self.mean, self.inverse_deviation = self._scaling[:2, columns.observation]
        self.priorities: Priorities | None = None
        self.logged = Logged(self.rows[:0], 0, 0.0)

    def __len__(self) -> int:
        return min(self._added, self._rounds) * self._streams

    @property
    def age(self) -> float:
        """The oldest row's age, as a share of the steps so far."""
        return min(self._rounds / max(self._added, 1), 1)

    def add(
        self,
        seen: Array,
        action: Array,
        reward: Array,
        following: Array,
        terminated: Flags,
        ended: Flags,
        bustle: Array | None = None,
    ) -> None:
        """Store one step of every stream, and lengthen the n-step rows that lead up to it.

        An episode that `ended` without being `terminated` keeps its discount, so it still bootstraps.
        """
        columns = self.columns
        newest = self._by_round[self._added % self._rounds]
        newest[:, columns.observation], newest[:, columns.action] = seen, action
        newest[:, columns.reward], newest[:, columns.discount], newest[:, columns.ones] = 0, 1, 1
        discount = self._gamma * ~terminated
        for age in range(self._n_step):
            rows = self._by_round[(self._added - age) % self._rounds]
            open_rows = self._episode_steps >= age
            which = slice(None) if open_rows.all() else open_rows
            rows[which, columns.reward] += rows[which, columns.discount] * reward[which]
            rows[which, columns.discount] *= discount[which]
            rows[which, columns.next_observation] = following[which]
            if bustle is not None:
                rows[which, columns.next_action] = bustle[which, None]
        self._episode_steps = (self._episode_steps + 1) * ~ended
        if self.priorities:
            self.priorities.admit(self._added % self._rounds * self._streams + np.arange(self._streams))
        self._added += 1
        self.normaliser.update(seen)
        self._rescale()

    def sample(
        self, batch: Tensor, generator: torch.Generator, correction: float | None = None
    ) -> Tensor | None:
        """Fill `batch` with rows, their observations normalised.

        They are drawn uniformly or, given a `correction`, by priority. Then their weights are returned.
        """
        weights, own = None, batch
        if count := self.logged.per_batch:
            chosen = torch.randint(len(self.logged.rows), (count,), generator=generator)
            torch.index_select(self.logged.rows, 0, chosen, out=batch[:count])
            own, correction = batch[count:], None
        if correction is None:
            chosen = torch.randint(max(len(self), 1), own.shape[:1], generator=generator)
        else:
            self.priorities = self.priorities or Priorities(len(self.rows), np.ones(len(self)))
            chosen, weights = self.priorities.draw(len(batch), generator, correction)
        torch.index_select(self.rows, 0, chosen, out=own)
        self.normalise(batch)
        return weights

    def observations(self, count: int, random: np.random.Generator) -> Array:
        """Return some raw observations."""
        rows = self.rows[: len(self)] if len(self) else self.logged.rows
        drawn: Array = rows.numpy()[random.integers(len(rows), size=count), self.columns.observation]
        return drawn

    def normalise(self, rows: Tensor) -> Tensor:
        return rows.sub_(self._shift).mul_(self._scale).clamp_(self._least, self._most)

    def state(self) -> dict[str, Any]:
        return {
            "rows": torch.from_numpy(self._by_round[: self._added]),
            "added": self._added,
            "episode_steps": self._episode_steps.tolist(),
            "normaliser": self.normaliser.moments,
            "priorities": self.priorities and self.priorities.state(len(self)),
            "logged": list(self.logged) if self.logged.per_batch else None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._added, self._episode_steps = state["added"], np.array(state["episode_steps"])
        self._by_round[: self._added] = state["rows"].numpy()
        if stored := state.get("logged"):
            self.logged = Logged(stored[0].clone(), *stored[1:])
        if stored := state.get("priorities"):
            self.priorities = Priorities(len(self.rows), stored["values"].numpy(), stored["newcomer"])
        self.take_scaling(state["normaliser"])

    def take_scaling(self, moments: Tensor) -> None:
        self.normaliser.moments.copy_(moments)
        self._rescale()

    def _rescale(self) -> None:
        scaling = self._scaling.numpy()
        scaling[:2, self.columns.observation] = scaling[:2, self.columns.next_observation] = (
            self.normaliser.scaling()
        )
