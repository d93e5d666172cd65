"""One call of a policy on one observation, in a hot loop on one thread."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import stable_baselines3
import torch

import kilotick
from benchmarks.figures import Figure, seconds_in_turn
from controller.policy import INPUT, open_session

CALLS, ROUNDS = 1000, 9


def repeated(call: Callable[[], object]) -> Callable[[], None]:
    def work() -> None:
        for _ in range(CALLS):
            call()

    return work


def measure() -> Iterator[Figure]:
    """All three run the same network. onnxruntime is handed its input ready in a dictionary."""
    torch.set_num_threads(1)
    for width in (64, 256):
        model = stable_baselines3.TD3(
            "MlpPolicy", kilotick.make_env("arm"), buffer_size=1, policy_kwargs={"net_arch": [width] * 2}
        )
        with tempfile.TemporaryDirectory() as folder:
            model.save(zipped := Path(folder, "model.zip"))
            policy = kilotick.Policy(
                kilotick.export_policy(zipped, Path(folder, "p.onnx"), robot="arm").policy
            )
        seen = np.random.default_rng(0).normal(size=len(policy.observation)).astype(np.float32)
        calls = {
            "kilotick": partial(policy, seen),
            "onnxruntime's `run`": partial(open_session(policy.content, "").run, None, {INPUT: seen[None]}),
            "Stable-Baselines3": partial(model.predict, seen, deterministic=True),
        }
        times = seconds_in_turn({name: repeated(call) for name, call in calls.items()}, ROUNDS)
        ours, *costs = (seconds / CALLS * 1e6 for seconds in times.values())
        for name, cost, aim in zip(list(calls)[1:], costs, (1, 12), strict=True):
            yield Figure(f"`Policy` call, {width}-{width}", "µs", ours, name, cost, aim)
