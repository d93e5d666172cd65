"""Each algorithm's defaults. A plain one is its relative with the error control turned off."""

from collections.abc import Mapping
from typing import Any

from controller.robot import Robot

Changes = Mapping[str, Any]

PLAIN: Mapping[str, Changes] = {
    "sac": {"smoothing_noise": 0.0, "policy_delay": 1, "learn_action_scale": False},
    "ppo": {"critics": 1},
    "dqn": {"critics": 1, "dueling": False},
}
EVERYWHERE: Mapping[str, Changes] = {
    "sac": {"smoothing_noise": 0.1, "smoothing_clip": 0.25},
    "ppo": {"random_steps": 0, "exploration_noise": 0.5, "hidden": (64, 64), "envs": 8, "critic_lr": 3e-3},
    "dqn": {"updates_per_step": 0.5},
}
ON_A_ROBOT: Mapping[str, Changes] = {
    "ppo": {
        "envs": 60,
        "hidden": (64, 64, 64),
        "steps": 1_200_000,
        "lr_decay_steps": 1_200_000,
        "eval_every": 100_000,
        "actor_lr": 1e-3,
    },
    "dqn": {"steps": 300_000, "lr_decay_steps": 300_000, "critic_lr": 2e-3},
}
BASE_COMMANDS = [
    (0, 0),
    *((sign * speed, 0) for sign in (1, -1) for speed in (1, 0.2)),
    *((0, sign * turn) for sign in (1, -1) for turn in (1, 0.2)),
]
"""Stop, then drive or turn, either way, fast or slowly."""


def algorithm_defaults(algorithm: str, robot: Robot | None) -> dict[str, Any]:
    family = algorithm.partition("-")[0]
    values = {**EVERYWHERE.get(family, {}), **(ON_A_ROBOT.get(family, {}) if robot else {})}
    if family == "dqn" and robot and robot.task.name in ("dock", "fleet"):
        values["commands"] = BASE_COMMANDS
    return values | dict(PLAIN.get(algorithm, {}))
