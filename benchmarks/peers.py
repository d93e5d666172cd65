"""Stable-Baselines3 and SBX on our own simulator, with all that their interfaces can take of our settings."""

import numpy as np
import stable_baselines3
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.noise import NormalActionNoise, VectorizedActionNoise
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sim.evaluation import TRAINING, episode_seed
from sim.pool import Pool
from training.pace import Alarms, pace_at
from training.settings import Settings


class PoolEnv(VecEnv):
    """The batched simulator that our trainer uses, which is several times faster than `make_env`."""

    def __init__(self, pool: Pool, seed: int) -> None:
        self._pool, spaces = pool, pool.spaces()
        self._seeds_now = episode_seed(TRAINING, seed, 0) + np.arange(pool.count)
        seen = Box(-np.inf, np.inf, (len(spaces.observations),))
        super().__init__(pool.count, seen, Box(spaces.low.astype(np.float32), spaces.high.astype(np.float32)))

    def reset(self):
        return self._pool.begin(self._seeds_now.tolist())

    def step_async(self, actions) -> None:
        self._pool.send(actions.astype(float), (self._seeds_now + self.num_envs).tolist())

    def step_wait(self):
        outcome, following = self._pool.receive()
        self._seeds_now += self.num_envs * (ended := outcome.terminated | outcome.truncated)
        infos = [
            {"terminal_observation": last, "TimeLimit.truncated": cut} if over else {}
            for last, cut, over in zip(outcome.observation, outcome.truncated, ended, strict=True)
        ]
        return following, outcome.reward, ended, infos

    def get_attr(self, attr_name, indices=None):
        return [None] * self.num_envs

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [False] * self.num_envs

    def close(self, *_) -> None:
        """The pool's owner closes it."""

    set_attr = env_method = close


def peer_td3(library, pool: Pool, settings: Settings):
    env = VecNormalize(PoolEnv(pool, settings.seed), norm_reward=False)
    actions = len(env.action_space.low)
    noise = VectorizedActionNoise(NormalActionNoise(np.zeros(actions), np.ones(actions)), pool.count)
    for level, each in zip((2 * np.arange(pool.count) + 1) / pool.count, noise.noises, strict=True):
        each._sigma = np.full(actions, level * settings.exploration_noise)
    if library is stable_baselines3:
        activation, rates = torch.nn.SiLU, {}
    else:
        from flax.linen import silu as activation

        rates = {"qf_learning_rate": settings.critic_lr}
    return library.TD3(
        "MlpPolicy",
        env,
        learning_rate=lambda left: pace_at(settings, round((1 - left) * settings.steps), Alarms()).actor_lr,
        buffer_size=settings.steps,
        learning_starts=settings.random_steps,
        batch_size=settings.batch_size,
        tau=settings.tau,
        gamma=settings.gamma,
        gradient_steps=round(settings.updates_per_step * pool.count),
        n_steps=settings.n_step,
        action_noise=noise,
        target_policy_noise=settings.smoothing_noise,
        target_noise_clip=settings.smoothing_clip,
        policy_kwargs={"net_arch": list(settings.hidden), "activation_fn": activation},
        seed=settings.seed,
        device="cpu",
        **rates,
    )
