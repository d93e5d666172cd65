"""Gathering experience in a way that can be taken up again in the middle of an episode."""

import os
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from controller.robot import Robot
from controller.urdf import Urdf
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.motors import Array
from sim.batch import Outcome
from sim.environment import GymBatch
from sim.evaluation import TRAINING, episode_seed
from sim.fleet import fleet_size, robot_batch
from sim.physical_urdf import flywheels
from sim.pool import Pool
from training.agent import Agent
from training.settings import Settings

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
MOST_WORKERS = 4
LIGHT_LEARNING = 2e6
OWN_SHARE = 0.25
"""Of the environments, which the learner simulates itself rather than wait for a lone worker."""


def training_pool(subject: Robot | str, settings: Settings, workers: int | None = None) -> Pool:
    if isinstance(subject, str):
        return Pool(partial(GymBatch, subject), settings.envs, workers=0)
    subject = settings.simulated(subject)
    if settings.envs % (size := fleet_size(subject)):
        raise Refusal(f"envs is {settings.envs}, and this fleet needs a multiple of {size}")
    make_batch = partial(
        robot_batch, subject, hold=settings.hold(subject), episode_seconds=settings.episode_seconds
    )
    if workers is not None:
        return Pool(make_batch, settings.envs, workers, size)
    spare_cores = len(os.sched_getaffinity(0)) - 1
    own = OWN_SHARE if spare_cores == 1 and _learner_would_wait(subject, settings) else 0
    return Pool(make_batch, settings.envs, min(spare_cores, MOST_WORKERS), size, own)


def _learner_would_wait(robot: Robot, settings: Settings) -> bool:
    """Contacts and gears make PyBullet's solver iterate, which takes longer than a small network learns."""
    weights = sum(inputs * outputs for inputs, outputs in pairwise((*settings.hidden, settings.hidden[-1])))
    light = weights * settings.batch_size * settings.updates_per_step < LIGHT_LEARNING
    return light and bool(robot.base or flywheels(robot, Urdf(robot.urdf_xml)))


class Collector:
    """An environment cannot be saved, but its episode's seed and the actions since then can.

    An agent whose batches come wholly from logs needs no experience, and its steps only count time.
    """

    def __init__(self, pool: Pool, agent: Agent, state: dict[str, Any] | None = None) -> None:
        self._pool, self._agent = pool, agent
        self._names = list(pool.spaces().observations)
        self._first_seed = episode_seed(TRAINING, agent.settings.seed, 0)
        self._episodes: list[int] = state["episodes"] if state else list(range(pool.count))
        histories = [history.numpy() for history in state["actions"]] if state else [np.zeros(0)] * pool.count
        self._actions = [list(history) for history in histories]
        self._returns = np.array(state["returns"]) if state else np.zeros(pool.count)
        self._observation = pool.begin([self._first_seed + episode for episode in self._episodes], histories)
        self._check("first observation", self._observation)
        self.finished_returns: list[float] = []

    def step(self) -> None:
        """Advance every environment once, and learn while they are busy."""
        pool, agent = self._pool, self._agent
        if agent.replay.logged.per_batch == agent.settings.batch_size:
            agent.learn()
            agent.steps += pool.count
            return
        action = agent.explore(self._observation)
        if not np.isfinite(action).all():
            raise Fault(f"step {agent.steps + 1}: the actor diverged. Lower actor_lr and critic_lr")
        pool.send(action, [self._first_seed + episode + pool.count for episode in self._episodes])
        agent.learn()
        outcome, observation = pool.receive()
        self._check("reward", outcome.reward[:, None])
        self._check("observation", outcome.observation)
        self._check("first observation", observation)
        agent.remember(self._observation, action, outcome)
        self._note(action, outcome)
        self._observation = observation

    def state(self) -> dict[str, Any]:
        actions = [torch.from_numpy(np.array(history)) for history in self._actions]
        return {"episodes": self._episodes, "actions": actions, "returns": self._returns.tolist()}

    def _note(self, action: Array, outcome: Outcome) -> None:
        self._returns += outcome.reward
        for history, taken in zip(self._actions, action, strict=True):
            history.append(taken)
        for slot in np.flatnonzero(outcome.terminated | outcome.truncated).tolist():
            self.finished_returns.append(float(self._returns[slot]))
            self._episodes[slot] += self._pool.count
            self._actions[slot], self._returns[slot] = [], 0

    def _check(self, field: str, values: Array) -> None:
        usable = np.abs(values) < LARGEST_FLOAT32
        if not usable.all():
            slot, column = np.argwhere(~usable)[0]
            name = field if field == "reward" else f"{field} '{self._names[column]}'"
            raise Fault(
                f"step {self._agent.steps + slot + 1}: the environment's {name} is {values[slot, column]}"
            )
