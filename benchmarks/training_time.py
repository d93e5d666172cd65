"""Seconds of TD3 until 95 % of 40 fixed goals succeed. Evaluation is left out, and compiling is not."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate

import sbx
import stable_baselines3
import torch

import kilotick
from benchmarks.figures import Figure
from benchmarks.peers import peer_td3
from sim.evaluation import SELECTION, episode_seed, evaluation_pool, play_episodes
from sim.pool import Pool
from training.agent import Agent, learning_mode
from training.collector import Collector, training_pool
from training.settings import Settings, resolve_settings

SEEDS, EPISODES, AIM, CHECK_EVERY = 5, 40, 0.95, 4000
AT_ONCE = 10
"""Episodes after which a policy that can no longer reach the aim is spared the rest."""
TUNED = {
    "arm": {"steps": 96_000, "lr_decay_steps": 80_000},
    "agv": {"steps": 48_000, "lr_decay_steps": 32_000},
}
"""Half an update a step reached the aim on `arm` in no more steps than a whole one, so all get that."""
PEERS = {"SBX": (sbx, 2), "Stable-Baselines3": (stable_baselines3, 4)}


class Over(Exception):
    pass


class Stopwatch:
    def __init__(self, judges: Pool, settings: Settings) -> None:
        self._judges, self._settings, self._since = judges, settings, time.perf_counter()
        self.seconds, self.steps, self.reached = 0.0, 0, False

    def check(self, steps: int, act: Callable) -> bool:
        if steps % CHECK_EVERY < self._settings.envs:
            self.seconds, self.steps = self.seconds + time.perf_counter() - self._since, steps
            self.reached = self._passes(act)
            if self.reached or steps >= self._settings.steps:
                raise Over
            self._since = time.perf_counter()
        return True

    def _passes(self, act: Callable) -> bool:
        def misses(first: int) -> int:
            played = play_episodes(act, self._judges, AT_ONCE, episode_seed(SELECTION, 0, first))
            return AT_ONCE - played.successes.sum()

        so_far = accumulate(map(misses, range(0, EPISODES, AT_ONCE)))
        return all(missed <= round((1 - AIM) * EPISODES) for missed in so_far)


def race(name: str, robot: kilotick.Robot, settings: Settings, judges: Pool) -> Stopwatch:
    """We simulate on one core while the other learns. A peer waits for its steps, so it simulates on all."""
    workers = len(os.sched_getaffinity(0)) if name in PEERS else None
    with training_pool(robot, settings, workers) as pool, suppress(Over):
        if name in PEERS:
            torch.set_num_threads(1)
            model = peer_td3(PEERS[name][0], pool, settings)

            def act(seen):
                return model.predict(model.env.normalize_obs(seen), deterministic=True)[0]

            watch = Stopwatch(judges, settings)
            model.learn(settings.steps, lambda *_: watch.check(model.num_timesteps, act))
        with learning_mode():
            collector = Collector(pool, agent := Agent(pool.spaces(), settings))
            watch = Stopwatch(judges, settings)
            while True:
                collector.step()
                watch.check(agent.steps, lambda seen: agent.actor(seen))
    outcome = "reached" if watch.reached else "fell short"
    print(robot.name, name, settings.seed, outcome, watch.steps, f"{watch.seconds:.0f} s", file=sys.stderr)
    return watch


def measure(seeds: int = SEEDS) -> Iterator[Figure]:
    """A run that never gets there counts the time that it was given, and the table says how many did not."""
    for preset, tuned in TUNED.items():
        robot, watches = kilotick.load_robot(preset), {name: [] for name in ("kilotick", *PEERS)}
        with evaluation_pool(robot, AT_ONCE) as judges:
            for seed in range(seeds):
                for name, runs in watches.items():
                    runs.append(race(name, robot, resolve_settings(robot, tuned | {"seed": seed}), judges))
        seconds = {name: statistics.median(run.seconds for run in runs) for name, runs in watches.items()}
        short = {name: sum(not run.reached for run in runs) for name, runs in watches.items()}
        remarks = {name: f" ({count} fell short)" * bool(count) for name, count in short.items()}
        title = f"Training `{preset}` to 95 %, {seeds} seed{'s' * (seeds > 1)}{remarks['kilotick']}"
        for name, (_, aim) in PEERS.items():
            yield Figure(title, "s", seconds["kilotick"], name + remarks[name], seconds[name], aim)
