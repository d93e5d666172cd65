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
    "ppo": {"random_steps": 0, "exploration_noise": 0.5},
}
ON_GYMNASIUM: Mapping[str, Changes] = {
    "ppo": {
        **{"envs": 8, "hidden": (64, 64), "batch_size": 128, "epochs": 20, "exploration_noise": 1.0},
        **{"gamma": 0.95, "actor_lr": 2e-3, "critic_lr": 1e-2, "saturation_penalty": 0.01},
        **{"steps": 100_000, "lr_decay_steps": 100_000},
    },
    "dqn": {
        **{"envs": 8, "hidden": (64, 64), "batch_size": 128, "updates_per_step": 0.25},
        **{"gamma": 0.99, "n_step": 8, "tau": 0.02, "critic_lr": 4e-3},
    },
}
ON_A_ROBOT: Mapping[str, Changes] = {
    "ppo": {
        "envs": 40,
        "hidden": (64, 64, 64),
        "steps": 240_000,
        "lr_decay_steps": 240_000,
        "eval_every": 40_000,
        "actor_lr": 1e-3,
        "critic_lr": 3e-3,
    },
    "dqn": {"steps": 160_000, "lr_decay_steps": 160_000, "critic_lr": 2e-3},
}
BASE_COMMANDS = [
    (0, 0),
    *((sign * speed, 0) for sign in (1, -1) for speed in (1, 0.2)),
    *((0, sign * turn) for sign in (1, -1) for turn in (1, 0.2)),
]
"""Stop, then drive or turn, either way, fast or slowly."""


def family_of(algorithm: str) -> str:
    """Return the plain form's name, which a relative shares its learner with."""
    return algorithm.partition("-")[0]


def algorithm_defaults(algorithm: str, robot: Robot | None) -> dict[str, Any]:
    family = family_of(algorithm)
    values = {**EVERYWHERE.get(family, {}), **(ON_A_ROBOT if robot else ON_GYMNASIUM).get(family, {})}
    if robot and robot.task.name == "fleet":
        # The task knows how many bases there are, and how long they take to learn.
        values = {
            key: value for key, value in values.items() if key not in ("envs", "steps", "lr_decay_steps")
        }
    if family == "dqn" and robot and robot.task.name in ("dock", "fleet"):
        values["commands"] = BASE_COMMANDS
    return values | dict(PLAIN.get(algorithm, {}))
