"""Gymnasium in both directions: a robot as an environment, and any environment as a batch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from controller.robot import Robot
from controller.robot_file import load_robot, with_plant
from controller.spaces import Spaces
from controller.tasks.task import MAX_OBSERVATIONS
from controller.user_code import load_class
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array
from sim.batch import Outcome, RobotBatch
from sim.fleet import fleet_size

LONGEST_EPISODE = 10_000
"""Steps after which an environment without a time limit of its own is cut off."""


class RobotEnv(gymnasium.Env[Array, Array]):
    """One step is one tick. Actions are in the task's own units, and pass through the guard."""

    def __init__(self, robot: Robot) -> None:
        if fleet_size(robot) > 1:
            raise Refusal("a Gymnasium environment has one agent, and this robot's task is a fleet's")
        self.batch = RobotBatch(robot, 1)
        spaces = self.batch.spaces
        self.observation_space = Box(-np.inf, np.inf, (len(spaces.observations),), np.float32)
        self.action_space = Box(spaces.low.astype(np.float32), spaces.high.astype(np.float32))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        observation = self.batch.reset(0, int(self.np_random.integers(2**63)))
        return observation.astype(np.float32), {"is_success": False, "goal": self.batch.goal[0].copy()}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, *_ = self.batch.step(
            np.asarray(action, dtype=float)[None]
        )
        info = {"is_success": self.batch.succeeded(0)}
        return (
            observation[0].astype(np.float32),
            float(reward[0]),
            bool(terminated[0]),
            bool(truncated[0]),
            info,
        )

    def close(self) -> None:
        self.batch.close()


def make_env(robot: Robot | str | Path, plant: Mapping[str, Any] | None = None) -> RobotEnv:
    """Return a robot's task as a Gymnasium environment. `info["is_success"]` is the simulator's truth."""
    return RobotEnv(with_plant(load_robot(robot), plant))


class GymBatch:
    def __init__(self, reference: str, count: int) -> None:
        self.count = count
        self._envs = [_make(reference) for _ in range(count)]
        seen, done = self._envs[0].observation_space, self._envs[0].action_space
        self._discrete = isinstance(done, Discrete)
        if isinstance(done, Discrete):
            done = Box(int(done.start), int(done.start + done.n) - 1, (), np.int64)
        if not (isinstance(seen, Box) and isinstance(done, Box)):
            raise Refusal(f"{reference} must have Box spaces, or Discrete actions, and has {seen} and {done}")
        if not (done.is_bounded() and (done.low < done.high).all()):
            raise Refusal(f"each action of {reference} needs a finite low below a finite high, not {done}")
        if seen.low.size > MAX_OBSERVATIONS:
            raise Refusal(
                f"{reference} has {seen.low.size} observations, and the limit is {MAX_OBSERVATIONS}"
            )
        self._action_space = done
        self.spaces = Spaces.numbered(
            seen.low.size, done.low.ravel().astype(float), done.high.ravel().astype(float), self._discrete
        )

    def reset(self, slot: int, seed: int) -> Array:
        return np.array(self._envs[slot].reset(seed=seed)[0], dtype=float).ravel()

    def step(self, actions: Array) -> Outcome:
        space = self._action_space
        actions = np.rint(actions) if self._discrete else actions
        shaped = actions.reshape(-1, *space.shape).astype(space.dtype).clip(space.low, space.high)
        steps = [env.step(action) for env, action in zip(self._envs, shaped, strict=True)]
        observation, reward, terminated, truncated, infos = zip(*steps, strict=True)
        return Outcome(
            np.array(observation, dtype=float).reshape(self.count, -1),
            np.array(reward, dtype=float).reshape(self.count),
            np.array(terminated, dtype=bool),
            np.array(truncated, dtype=bool),
            np.array([info.get("is_success", np.nan) for info in infos], dtype=float),
        )

    def close(self) -> None:
        for env in self._envs:
            env.close()


def _make(reference: str) -> gymnasium.Env[Any, Any]:
    env: gymnasium.Env[Any, Any]
    if ".py:" in reference:
        env = load_class(reference)()
        if not isinstance(env, gymnasium.Env):
            raise Refusal(f"{reference} must be a subclass of gymnasium.Env")
    else:
        try:
            env = gymnasium.make(reference, disable_env_checker=True)
        except (gymnasium.error.Error, ImportError) as error:
            raise Refusal(f"cannot make the environment {reference}: {error}") from None
    if env.spec and env.spec.max_episode_steps:
        return env
    return gymnasium.wrappers.TimeLimit(env, LONGEST_EPISODE)
