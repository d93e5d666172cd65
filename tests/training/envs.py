"""Small environments whose right answers are known."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Match(gymnasium.Env):
    """One step. The best action is a known function of an awkwardly scaled float64 observation."""

    observation_space = Box(-np.inf, np.inf, (3,), np.float64)
    action_space = Box(np.array([1.0, -3.0]), np.array([4.0, -2.0]), dtype=np.float64)

    @staticmethod
    def observe(x, y):
        return np.stack([x * 10_000, y + 500, np.full_like(x, 7.0)], axis=-1)

    @staticmethod
    def best(x, y):
        return np.stack([2.5 + 0.75 * x, -2.5 + 0.25 * y], axis=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.y = self.np_random.uniform(-1, 1, 2)
        return self.observe(self.x, self.y), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = -np.square((action - self.best(self.x, self.y)) / [1.5, 0.5]).sum()
        return self.observe(self.x, self.y), reward, True, False, {}


class Constant(gymnasium.Env):
    observation_space = Box(-1, 1, (1,))
    action_space = Box(-1, 1, (1,))
    terminates = False

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        over = self.steps == 5
        return np.ones(1, np.float32), 1.0, over and self.terminates, over and not self.terminates, {}


class Mortal(Constant):
    terminates = True


class Poisoned(Constant):
    total = 0

    def step(self, action):
        self.total += 1
        observation, reward, *rest = super().step(action)
        return observation, np.nan if self.total == 500 else reward, *rest


class Sort(gymnasium.Env):
    """One step. The best action is the whole number nearest to the observation."""

    observation_space = Box(2.5, 6.5, (1,))
    action_space = Discrete(4, start=3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.uniform(2.5, 6.5, 1)
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.seen, -abs(self.seen[0] - action), True, False, {}
