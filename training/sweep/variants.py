"""What a sweep compares: named settings, from a grid, a list, the ladder or the claims."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from controller.robot import Robot
from firmware_bridge.errors import Refusal
from training.settings import Settings, resolve_settings

Changes = Mapping[str, Any]

UNCHANGED = "unchanged"
CLAIMS: Mapping[str, Changes] = {
    "delay 1": {"policy_delay": 1},
    "late prioritised replay": {"prioritise_after": 1 / 3},
    "no smoothing": {"smoothing_noise": 0},
    "shared critic layers": {"shared_critic_layers": True},
    "frozen action scale": {"learn_action_scale": False},
    "undelayed critic targets": {"delay_critic_targets": False},
    "critic weight decay": {"critic_weight_decay": 1e-2},
}
PAPER_SMOOTHING = 0.2


@dataclass(frozen=True)
class Variant:
    name: str
    settings: Settings
    against: str | None
    """The variant that this one is compared with."""
    rung: bool


def plan_variants(
    subject: Robot | str,
    common: Changes,
    vary: Mapping[str, Sequence[Any]],
    named: Mapping[str, Changes],
    ladder: bool,
    claims: bool,
) -> list[Variant]:
    """Resolve and check every variant. The first is what the others are compared with."""
    rungs = _rungs(resolve(subject, common)) if ladder or claims else {}
    listed: list[tuple[str, Changes]] = [(UNCHANGED, {})] if claims else []
    listed += [*rungs.items(), *(CLAIMS.items() if claims else ()), *_grid(vary), *named.items()]
    listed = listed or [(UNCHANGED, {})]
    for name, count in Counter(name for name, _ in listed).items():
        if not (name.strip() and name.isprintable()):
            raise Refusal(f"{name!r} cannot name a variant: give one line of visible text")
        if count > 1:
            raise Refusal(f"the variant '{name}' is given {count} times: give each once")
    below = dict(zip(list(rungs)[1:], rungs, strict=False))
    variants = []
    for index, (name, changes) in enumerate(listed):
        try:
            settings = resolve(subject, {**common, **changes})
        except Refusal as refusal:
            raise Refusal(f"variant '{name}': {refusal}") from None
        against = below.get(name, listed[0][0]) if index else None
        variants.append(Variant(name, settings, against, name in rungs))
    return variants


def resolve(subject: Robot | str, changes: Changes) -> Settings:
    if "seed" in changes:
        raise Refusal("a sweep chooses the seeds itself: leave seed out, and give --seeds")
    return resolve_settings(subject, {**changes, "seed": 0})


def differences(then: Settings, now: Settings) -> list[str]:
    """Spell what would make two runs differ. A recipe's name alone does not."""
    old, new = then.model_dump(exclude={"recipe"}), now.model_dump(exclude={"recipe"})
    return [f"{key} {old[key]}, not {new[key]}" for key in old if old[key] != new[key]]


def _rungs(recipe: Settings) -> dict[str, Changes]:
    """Each mechanism comes back with the recipe's own number, or the paper's where the recipe lacks it."""
    steps: dict[str, Changes] = {
        "DDPG": {"critics": 1, "policy_delay": 1, "smoothing_noise": 0, "early_tau": None},
        "with double Q": {"critics": max(recipe.critics, 2)},
        "with delay": {"policy_delay": max(recipe.policy_delay, 2)},
        "with smoothing": {"smoothing_noise": recipe.smoothing_noise or PAPER_SMOOTHING},
        "with tau schedule": {"early_tau": min(2 * recipe.tau, 1)},
    }
    rungs: dict[str, Changes] = {}
    reached: Changes = {}
    for name, added in steps.items():
        rungs[name] = reached = {**reached, **added}
    return rungs


def _grid(vary: Mapping[str, Sequence[Any]]) -> list[tuple[str, Changes]]:
    for key, values in vary.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise Refusal(f"give a list of values for {key} to vary over, not {values!r}")
        if key == "hidden" and any(isinstance(value, int) for value in values):
            raise Refusal("each value of hidden is a list of widths: write hidden=[64],[64,64]")
    points = [dict(zip(vary, values, strict=True)) for values in product(*vary.values())] if vary else []
    return [(" ".join(f"{key}={_spelt(value)}" for key, value in p.items()), p) for p in points]


def _spelt(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "x".join(map(str, value))
    return str(value).lower() if isinstance(value, bool | None) else str(value)
