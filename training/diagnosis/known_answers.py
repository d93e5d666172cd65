"""Environments with one state, whose Q is known exactly."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from firmware_bridge.motors import Array

Step = tuple[Array, float, bool, bool, dict[str, Any]]


class OneStep(gymnasium.Env[Array, Array]):
    """s = 1 and r = -(s - a)^2, after which nothing follows. So Q is r."""

    observation_space = Box(1, 1, (1,))
    action_space = Box(0, 1.5, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        self._steps = 0
        return np.ones(1), {}

    def step(self, action: Array) -> Step:
        return np.ones(1), -float((1 - action[0]) ** 2), True, False, {}


class Endless(OneStep):
    """r = 1 for ever, with a time limit of five steps. So Q is 1 / (1 - gamma)."""

    def step(self, action: Array) -> Step:
        self._steps += 1
        return np.ones(1), 1.0, False, self._steps == 5, {}
