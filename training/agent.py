"""A learner with its replay, joined to the units of one task."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from controller.log_reader import Transitions
from controller.spaces import Spaces
from export.actor import Actor
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array
from sim.batch import Outcome
from training.algorithms import family_of
from training.dqn import DQN
from training.health import Health
from training.learner import Learner
from training.pace import Pace, pace_at
from training.ppo import PPO
from training.replay import Logged
from training.sac import SAC
from training.settings import Settings
from training.td3 import TD3

LEARNERS: dict[str, Callable[[Spaces, Settings], Learner]] = {"td3": TD3, "sac": SAC, "ppo": PPO, "dqn": DQN}
PRODUCTS_A_THREAD, MOST_THREADS = 2**23, 4


class Heritage(NamedTuple):
    """What a fine-tuned learner had behind it when its own run began."""

    steps: int = 0
    updates: int = 0


class Agent:
    def __init__(self, spaces: Spaces, settings: Settings) -> None:
        self.settings, self.spaces = settings, spaces
        family = family_of(settings.algorithm)
        if spaces.discrete and family != "dqn":
            raise Refusal(
                f"{settings.algorithm} needs Box actions, and these are Discrete: use --algorithm dqn-twin"
            )
        self.learner, self.health = LEARNERS[family](spaces, settings), Health()
        self.replay = self.learner.new_replay()
        self.steps, self.heritage = 0, Heritage()
        self._random = np.random.default_rng(settings.seed)

    @property
    def actor(self) -> Actor:
        return self.learner.policy(self.replay)

    @property
    def td3(self) -> TD3:
        """The learner, for work that needs an actor which climbs a Q."""
        if not isinstance(self.learner, TD3):
            raise Refusal(f"this works on TD3 and SAC, and the run's algorithm is {self.settings.algorithm}")
        return self.learner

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
        if self.steps < self.settings.random_steps and not self.heritage.updates:
            unit = self.learner.random_actions(len(observation), self._random)
        else:
            unit = self.learner.explore(self.replay, observation, self._random)
        return self.spaces.centre + self.spaces.half_range * np.minimum(np.maximum(unit, -1), 1)

    def remember(self, observation: Array, action: Array, outcome: Outcome) -> None:
        step = observation, self.spaces.unit(action), outcome.reward, outcome.observation
        self.replay.add(*step, outcome.terminated, outcome.terminated | outcome.truncated, outcome.bustle)
        self.steps += len(observation)

    def learn(self) -> None:
        """Make the updates that the steps so far have earned."""
        owed = self.heritage.updates + self.learner.earned(self.steps) - self.learner.updates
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
        rows[:, columns.observation], rows[:, columns.action] = observation, self.spaces.unit(action)
        rows[:, columns.next_action] = 0
        return torch.from_numpy(rows)


def product_threads(settings: Settings, free_cores: int) -> int:
    largest = max((inputs * outputs for inputs, outputs in pairwise(settings.hidden)), default=0)
    return max(1, min(free_cores, largest * settings.batch_size // PRODUCTS_A_THREAD, MOST_THREADS))


@contextmanager
def learning_mode(product_threads: int = 1) -> Iterator[None]:
    """No autograd, and no denormals, which are slow. Only a large matrix product gains from threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        with threadpool_limits(product_threads, user_api="blas"), torch.inference_mode():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
