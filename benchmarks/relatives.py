"""Plain SAC, PPO and DQN against Stable-Baselines3's, at equal steps: python -m benchmarks.relatives [SEEDS]

Ours have their defaults. The peer has the settings that RL Baselines3 Zoo gives for each environment.
"""

import statistics
import sys
import tempfile
import time
from functools import partial

import stable_baselines3
import torch
from stable_baselines3.common.env_util import make_vec_env

import kilotick
from benchmarks.figures import markdown
from sim.evaluation import TEST, episode_seed, evaluation_pool, play_episodes

EPISODES = 40
RACES = {"sac": ("Pendulum-v1", 6000), "ppo": ("Pendulum-v1", 100_000), "dqn": ("CartPole-v1", 50_000)}
ZOO = {
    "sac": {"learning_rate": 1e-3},
    "ppo": {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4},
    "dqn": {
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "target_update_interval": 10,
        "train_freq": 256,
        "gradient_steps": 128,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
        "policy_kwargs": {"net_arch": [256, 256]},
    },
}


def ours(algorithm: str, env: str, steps: int, seed: int):
    with tempfile.TemporaryDirectory() as run:
        settings = {"eval_every": steps, "eval_episodes": 1}
        kilotick.train(env=env, out=run, algorithm=algorithm, steps=steps, seed=seed, settings=settings)
        return kilotick.load_run(run, "last")


def theirs(algorithm: str, env: str, steps: int, seed: int):
    torch.set_num_threads(1)
    envs = make_vec_env(env, 4 if algorithm == "ppo" else 1)
    model = getattr(stable_baselines3, algorithm.upper())("MlpPolicy", envs, seed=seed, **ZOO[algorithm])
    predict = partial(model.learn(steps).predict, deterministic=True)
    return lambda seen: predict(seen)[0].reshape(len(seen), -1)


def score(train, algorithm: str, env: str, steps: int, seed: int) -> tuple[float, float]:
    """Return the last policy's mean return on common episodes, and the processor's seconds in training."""
    started = time.process_time()
    policy = train(algorithm, env, steps, seed)
    seconds = time.process_time() - started
    with evaluation_pool(env, EPISODES) as pool:
        return play_episodes(policy, pool, EPISODES, episode_seed(TEST, 0, 0)).returns.mean(), seconds


if __name__ == "__main__":
    rows = [("Algorithm", "Environment", "Steps", "Our returns", "Seconds", "Their returns", "Seconds")]
    for name, race in RACES.items():
        seeds = range(int(sys.argv[1]) if sys.argv[1:] else 3)
        cells = []
        for runs in zip(
            *([score(train, name, *race, seed) for train in (ours, theirs)] for seed in seeds), strict=True
        ):
            returns, seconds = zip(*runs, strict=True)
            cells += [", ".join(f"{value:.0f}" for value in returns), f"{statistics.median(seconds):.1f}"]
        rows.append((f"`{name}`", race[0], f"{race[1]:,}", *cells))
    print(markdown(*rows))
