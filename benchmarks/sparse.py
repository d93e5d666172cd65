"""An environment with a sparse reward: `--env benchmarks/sparse.py:SparsePendulum`."""

import math

import gymnasium


class SparsePendulum(gymnasium.Wrapper):
    """Pays 1 for each step within 0.2 rad of upright, and nothing else."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("Pendulum-v1", disable_env_checker=True))

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(observation[0] > math.cos(0.2)), *rest
