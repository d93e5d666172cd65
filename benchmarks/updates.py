"""TD3 updates a second at equal work: ReLU, two critics, batch 256, delay 2, 23 inputs and 7 actions."""

import statistics
import time
from collections.abc import Callable

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.logger import Logger

import kilotick
from training.agent import learning_mode
from training.pace import Alarms, pace_at
from training.replay import Replay
from training.settings import Settings
from training.td3 import TD3

ROWS, ROUNDS, UPDATES = 20_000, 5, 200


def ours(hidden: tuple[int, ...], data: tuple) -> Callable[[], None]:
    settings = Settings(hidden=hidden, activation="relu", n_step=1)
    pace = pace_at(settings, 0, Alarms())
    with learning_mode():
        learner = TD3(data[0].shape[1], data[1].shape[1], settings)
        replay = Replay(learner.columns, ROWS, ROWS, 1, settings.gamma)
        replay.add(*data, np.zeros(ROWS, bool), np.zeros(ROWS, bool))

    def update() -> None:
        with learning_mode():
            for _ in range(UPDATES):
                learner.update(replay, pace)

    return update


def peer(hidden: tuple[int, ...], data: tuple, threads: int) -> Callable[[], None]:
    options = {"buffer_size": ROWS, "batch_size": 256, "policy_kwargs": {"net_arch": list(hidden)}}
    model = stable_baselines3.TD3("MlpPolicy", kilotick.make_env("arm"), device="cpu", **options)
    model.set_logger(Logger(None, []))
    buffer = model.replay_buffer
    for column, values in zip(
        (buffer.observations, buffer.actions, buffer.rewards, buffer.next_observations), data, strict=True
    ):
        column[:, 0] = values
    buffer.full = True

    def update() -> None:
        torch.set_num_threads(threads)
        model.train(UPDATES, 256)

    return update


def measure(hidden: tuple[int, ...]) -> dict[str, float]:
    """The contenders take turns, and the peer gets the better of one and two threads."""
    random = np.random.default_rng(0)
    data = tuple(random.uniform(-1, 1, shape) for shape in ((ROWS, 23), (ROWS, 7), ROWS, (ROWS, 23)))
    contenders = [ours(hidden, data), peer(hidden, data, 1), peer(hidden, data, 2)]
    rates: list[list[float]] = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for update, rate in zip(contenders, rates, strict=True):
            started = time.perf_counter()
            update()
            rate.append(UPDATES / (time.perf_counter() - started))
    first, *others = map(statistics.median, rates)
    return {"kilotick": first, "stable-baselines3": max(others)}
