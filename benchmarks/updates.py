"""The time of a TD3 update at equal work: ReLU, two critics, batch 256, delay 2, 23 inputs and 7 actions."""

import os
from collections.abc import Callable, Iterator

import numpy as np
import sbx
import stable_baselines3
import torch
from stable_baselines3.common.logger import Logger

import kilotick
from benchmarks.figures import Figure, seconds_in_turn
from controller.spaces import Spaces
from training.agent import learning_mode, product_threads
from training.pace import Alarms, pace_at
from training.replay import Replay
from training.settings import Settings
from training.td3 import TD3

ROWS, ROUNDS, UPDATES = 20_000, 5, 128


def ours(hidden: tuple[int, ...], data: tuple) -> Callable[[], None]:
    settings = Settings(hidden=hidden, activation="relu", n_step=1)
    pace = pace_at(settings, 0, Alarms())
    with learning_mode():
        learner = TD3(Spaces.numbered(23, -np.ones(7), np.ones(7)), settings)
        replay = Replay(learner.columns, ROWS, ROWS, 1, settings.gamma)
        replay.add(*data, np.zeros(ROWS, bool), np.zeros(ROWS, bool))

    def update() -> None:
        with learning_mode(product_threads(settings, len(os.sched_getaffinity(0)))):
            for _ in range(UPDATES):
                learner.update(replay, pace)

    return update


def peer(library, hidden: tuple[int, ...], data: tuple, threads: int, a_call: int) -> Callable[[], None]:
    options = {"buffer_size": ROWS, "batch_size": 256, "policy_kwargs": {"net_arch": list(hidden)}}
    model = library.TD3("MlpPolicy", kilotick.make_env("arm"), device="cpu", **options)
    model.set_logger(Logger(None, []))
    buffer = model.replay_buffer
    for column, values in zip(
        (buffer.observations, buffer.actions, buffer.rewards, buffer.next_observations), data, strict=True
    ):
        column[:, 0] = values
    buffer.full = True

    def update() -> None:
        torch.set_num_threads(threads)
        for _ in range(UPDATES // a_call):
            model.train(a_call, 256)

    return update


def measure() -> Iterator[Figure]:
    """Stable-Baselines3 gets the better of one and two threads, and SBX of 32 and 128 updates a call."""
    random = np.random.default_rng(0)
    data = tuple(random.uniform(-1, 1, shape) for shape in ((ROWS, 23), (ROWS, 7), ROWS, (ROWS, 23)))
    for hidden in ((64, 64), (256, 256)):
        contenders = {"kilotick": ours(hidden, data)}
        contenders |= {
            f"Stable-Baselines3 {n}": peer(stable_baselines3, hidden, data, n, UPDATES) for n in (1, 2)
        }
        contenders |= {f"SBX {n}": peer(sbx, hidden, data, 1, n) for n in (32, UPDATES)}
        costs = {name: s / UPDATES * 1e6 for name, s in seconds_in_turn(contenders, ROUNDS).items()}
        for name, aim in (("SBX", 1), ("Stable-Baselines3", 3)):
            best = min(cost for key, cost in costs.items() if key.startswith(name))
            yield Figure(f"TD3 update, {hidden[0]}-{hidden[1]}", "µs", costs["kilotick"], name, best, aim)
