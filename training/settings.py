"""Every number that training uses. docs/training.md explains each."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from controller.robot import Robot
from controller.tasks import TASKS, make_task
from controller.validation import AnyCase, NonNegative, Positive, Table, validate
from export.actor import Activation
from training.algorithms import algorithm_defaults

Count = Annotated[int, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
OrNone = BeforeValidator(lambda value: None if str(value).strip().lower() == "none" else value)
Recipe = Literal["fast", "paper", "guarded", "ddpg"]
Algorithm = Literal["td3", "sac-td3", "sac", "ppo-twin", "ppo", "dqn-twin", "dqn"]
Command = tuple[Annotated[float, Field(ge=-1, le=1)], ...]

FAST_HZ, SIMULATION_HZ = 100, 50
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
PAPER: Mapping[str, Any] = {
    "hidden": (256, 256),
    "activation": "relu",
    "learn_action_scale": False,
    "updates_per_step": 1.0,
    "n_step": 1,
    "gamma": 0.99,
    "tau": 0.005,
    "exploration_noise": 0.1,
    "smoothing_noise": 0.2,
    "smoothing_clip": 0.5,
    "actor_lr": 3e-4,
    "critic_lr": 3e-4,
    "lr_decay_steps": None,
    "saturation_penalty": 0.0,
}
RECIPES: Mapping[str, Mapping[str, Any]] = {
    "fast": {},
    "paper": PAPER,
    "guarded": {
        **PAPER,
        "learn_action_scale": True,
        "actor_lr": 1e-4,
        "critic_weight_decay": 1e-2,
        "early_tau": 0.01,
        "undelayed_until": 0.2,
        "prioritise_after": 1 / 3,
        "reactions": True,
    },
    "ddpg": {**PAPER, "critics": 1, "policy_delay": 1, "smoothing_noise": 0.0},
}


class Settings(Table):
    """A stored run lacks the keys that came after it, so a new key's default must change nothing."""

    algorithm: Annotated[Algorithm, AnyCase] = "td3"
    recipe: Annotated[Recipe, AnyCase] = "fast"
    device: Annotated[str, AnyCase, Field(pattern=r"^(cpu|cuda(:\d+)?)$")] = "cpu"
    steps: Count = 50_000
    seed: int = Field(0, ge=0)

    envs: int = Field(1, gt=0, le=256)
    random_steps: int = Field(1000, ge=0)
    exploration_noise: NonNegative = 0.1
    updates_per_step: Positive = 1.0
    replay_size: Count = 1_000_000
    prioritise_after: Annotated[Share | None, OrNone] = None
    n_step: int = Field(3, gt=0, le=64)
    decision_seconds: Annotated[Positive | None, OrNone] = None
    episode_seconds: Annotated[Positive | None, OrNone] = None
    simulation_hz: Annotated[Annotated[float, Field(ge=2)] | None, OrNone] = None

    hidden: tuple[Annotated[int, Field(gt=0, le=4096)], ...] = Field((128, 128), min_length=1, max_length=8)
    activation: Annotated[Activation, AnyCase] = "silu"
    last_layer_range: NonNegative = 3e-3
    learn_action_scale: bool = True
    critics: int = Field(2, gt=0, le=32)
    shared_critic_layers: bool = False

    batch_size: int = Field(256, gt=0, le=65_536)
    gamma: float = Field(0.98, ge=0, le=1)
    tau: float = Field(0.005, gt=0, le=1)
    early_tau: Annotated[Annotated[Share, Field(gt=0)] | None, OrNone] = None
    early_tau_steps: Count = 10_000
    policy_delay: Count = 2
    critic_delay: Count = 1
    undelayed_until: Share = 0.0
    delay_critic_targets: bool = True
    smoothing_noise: NonNegative = 0.2
    smoothing_clip: NonNegative = 0.5
    neighbour_noise: NonNegative = 0.0
    actor_lr: Positive = 1e-3
    critic_lr: Positive = 1e-3
    lr_decay_steps: Annotated[Count | None, OrNone] = None
    actor_weight_decay: NonNegative = 0.0
    critic_weight_decay: NonNegative = 0.0
    saturation_penalty: NonNegative = 1e-4
    reactions: bool = False

    target_entropy: float = Field(-1.0, ge=-10, lt=0.69)
    rollout_steps: int = Field(2048, gt=0, le=65_536)
    epochs: Count = 10
    gae_lambda: Share = 0.95
    ratio_clip: Positive = 0.2
    dueling: bool = True
    commands: Annotated[
        Annotated[tuple[Command, ...], Field(min_length=2, max_length=256)] | None, OrNone
    ] = None

    eval_every: Count = 5000
    eval_episodes: Count = 10

    @field_validator("hidden", mode="before")
    @classmethod
    def _as_people_write_it(cls, hidden: object) -> object:
        if isinstance(hidden, str | int):
            return str(hidden).strip("()").replace("-", ",").replace("x", ",").split(",")
        return hidden

    def hold(self, robot: Robot | None) -> int:
        """Return the ticks that one step lasts."""
        return max(1, round((self.decision_seconds or 0) * robot.rate_hz)) if robot else 1

    def simulated(self, robot: Robot) -> Robot:
        """Return the robot at the rate at which training ticks it."""
        return robot.model_copy(update={"rate_hz": min(self.simulation_hz or robot.rate_hz, robot.rate_hz)})


def resolve_settings(subject: Robot | str, overrides: Mapping[str, Any]) -> Settings:
    """Later wins: the defaults, the task's, the algorithm's, the robot file's, then `overrides`."""
    layers = [overrides] if isinstance(subject, str) else [subject.training, overrides]
    named = {key: value for layer in layers for key, value in layer.items() if key == "algorithm"}
    algorithm = validate(Settings, named, "training settings").algorithm
    if isinstance(subject, str):
        return layered(algorithm_defaults(algorithm, None), *layers)
    defaults = {**ROBOT_DEFAULTS, **make_task(subject).training, **algorithm_defaults(algorithm, subject)}
    if subject.rate_hz > FAST_HZ and subject.task.name in TASKS and not subject.in_mode("torque").any():
        # These tasks' actions are speeds, which mean the same at any rate.
        defaults["simulation_hz"] = SIMULATION_HZ
    return layered(defaults, *layers)


def layered(defaults: Mapping[str, Any], *layers: Mapping[str, Any]) -> Settings:
    """The last recipe named is spelt out just before the layer that names it."""
    values = dict(defaults)
    chooser = max((index for index, layer in enumerate(layers) if "recipe" in layer), default=None)
    for index, layer in enumerate(layers):
        if index == chooser:
            values |= RECIPES[validate(Settings, {"recipe": layer["recipe"]}, "training settings").recipe]
        values |= layer
    return validate(Settings, values, "training settings")
