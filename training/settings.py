"""Every number that training uses. docs/training.md explains each."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, field_validator

from controller.robot import Robot
from controller.tasks import make_task
from controller.validation import AnyCase, NonNegative, Positive, Table, validate
from export.actor import Activation

Count = Annotated[int, Field(gt=0)]

ROBOT_DEFAULTS: Mapping[str, Any] = {
    "envs": 20,
    "updates_per_step": 0.5,
    "hidden": (64, 64, 64),
    "actor_lr": 2e-3,
    "critic_lr": 4e-3,
    "tau": 0.02,
    "smoothing_noise": 0.1,
    "smoothing_clip": 0.25,
    "exploration_noise": 0.25,
    "random_steps": 2000,
    "eval_every": 20_000,
    "eval_episodes": 40,
}


class Settings(Table):
    steps: Count = 50_000
    seed: int = Field(0, ge=0)

    envs: int = Field(1, gt=0, le=256)
    random_steps: int = Field(1000, ge=0)
    exploration_noise: NonNegative = 0.1
    updates_per_step: Positive = 1.0
    replay_size: Count = 1_000_000
    n_step: int = Field(3, gt=0, le=64)
    decision_seconds: Positive | None = None
    episode_seconds: Positive | None = None

    hidden: tuple[Annotated[int, Field(gt=0, le=4096)], ...] = Field((128, 128), min_length=1, max_length=8)
    activation: Annotated[Activation, AnyCase] = "silu"
    last_layer_range: NonNegative = 3e-3
    learn_action_scale: bool = True
    critics: int = Field(2, gt=0, le=32)

    batch_size: int = Field(256, gt=0, le=65_536)
    gamma: float = Field(0.98, ge=0, le=1)
    tau: float = Field(0.005, gt=0, le=1)
    policy_delay: Count = 2
    smoothing_noise: NonNegative = 0.2
    smoothing_clip: NonNegative = 0.5
    actor_lr: Positive = 1e-3
    critic_lr: Positive = 1e-3
    lr_decay_steps: Count | None = None
    saturation_penalty: NonNegative = 1e-4

    eval_every: Count = 5000
    eval_episodes: Count = 10

    @field_validator("hidden", mode="before")
    @classmethod
    def _as_people_write_it(cls, hidden: object) -> object:
        if isinstance(hidden, str | int):
            return str(hidden).strip("()").replace("-", ",").replace("x", ",").split(",")
        return hidden


def resolve_settings(subject: Robot | str, overrides: Mapping[str, Any]) -> Settings:
    """Later wins: the defaults, the task's, the robot file's [training] table, then `overrides`."""
    values: dict[str, Any] = {}
    if isinstance(subject, Robot):
        values = {**ROBOT_DEFAULTS, **make_task(subject).training, **subject.training}
    return validate(Settings, values | dict(overrides), "training settings")
