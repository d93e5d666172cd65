"""What can go wrong in a run, how its curves show it, and the settings that treat it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from firmware_bridge.motors import Array
from training.agent import Agent
from training.board import Curves
from training.health import ALARMING_RATIO, SATURATED

LARGEST_LAST_LAYER = 0.03
ALARMING_BIAS = 0.25
ALARMING_FALL = 0.5
"""Of the returns' range, or of the best return's size if that is more."""
ALARMING_LOSS_JUMP = 2
POOR_SUCCESS = 0.5
COLLAPSED_SCALE = 0.05


@dataclass(frozen=True)
class Finding:
    symptom: str
    evidence: str
    advice: str
    set: list[str]
    """The KEY=VALUE words to give `train --set`."""


def _finding(symptom: str, evidence: str, advice: str, **settings: Any) -> Finding:
    words = [
        f"{key}={v:.3g}" if isinstance(v, float) else f"{key}={v}".lower() for key, v in settings.items()
    ]
    return Finding(symptom, evidence, advice, words)


def hidden_layer_distance(agent: Agent) -> float:
    """Return the least mean difference between two critics' weights in any hidden layer."""
    pairs = (pair for layer in agent.learner.critics.layers[:-1] for pair in combinations(layer, 2))
    return min(((first - second).abs().mean().item() for first, second in pairs), default=np.inf)


class Examination:
    """A monitor that a run did not record reads as NaN, which raises no symptom."""

    def __init__(self, agent: Agent, curves: Curves) -> None:
        self._agent, self._settings, self._curves = agent, agent.settings, curves
        self._steps, self._returns = curves.get("eval/mean_return", (np.zeros(0), np.zeros(0)))
        self._scale = max(np.ptp(self._returns), abs(self._returns.max())) if len(self._returns) else np.nan

    def findings(self) -> list[Finding]:
        """Causes come before the symptoms that they may explain."""
        checks = (self._start, self._critics, self._actor, self._optimism, self._cliff, self._slowness)
        ignored = self._agent.learner.ignored
        return [
            replace(finding, set=[word for word in finding.set if word.partition("=")[0] not in ignored])
            for check in checks
            for finding in check()
        ]

    def _part(self, tag: str, start: float = 0, stop: float = 1) -> Array:
        steps, values = self._curves.get(tag, (np.zeros(0), np.zeros(0)))
        part: Array = values[(steps > start * self._agent.steps) & (steps <= stop * self._agent.steps)]
        return part

    def _typical(self, tag: str, start: float = 0.75, stop: float = 1) -> float:
        return float(np.median(part)) if len(part := self._part(tag, start, stop)) else np.nan

    def _start(self) -> Iterator[Finding]:
        early = self._part("eval/mean_return", 0, 1 / 3)
        fall = (np.maximum.accumulate(early) - early).max(initial=0)
        weight, q = (self._typical(f"train/first_{name}", 0) for name in ("last_layer", "q_size"))
        first = f"The last layers started with weights up to {weight:.2g}, and the first |Q| was {q:.2g}."
        if weight > LARGEST_LAST_LAYER:
            advice = "Start small, so that the actor does not chase random values."
            yield _finding("The last layer is oversized", first, advice, last_layer_range=3e-3)
        if fall > ALARMING_FALL * self._scale:
            yield _finding(
                "The return swings wildly at the start",
                f"It fell by {fall:.3g} within the first third. {first}",
                "Let the critics learn more slowly.",
                critic_lr=self._settings.critic_lr / 3,
            )

    def _critics(self) -> Iterator[Finding]:
        if hidden_layer_distance(self._agent) == 0:
            yield _finding(
                "The critics share layers",
                f"A hidden layer is the same in both, and they differ by "
                f"{self._typical('train/critic_gap'):.2g} where |Q| is {self._typical('train/q_size'):.2g}.",
                "Critics that err alike cannot check each other.",
                shared_critic_layers=False,
            )
        after, otherwise = (
            self._typical(f"train/critic_loss_{w}", 0.5) for w in ("after_actor", "otherwise")
        )
        if after > ALARMING_LOSS_JUMP * otherwise:
            yield _finding(
                "The critic's loss jumps after actor updates",
                f"It is {after:.2g} just after one, and {otherwise:.2g} otherwise.",
                "Move the actor in smaller steps.",
                actor_lr=self._settings.actor_lr / 2,
                actor_weight_decay=0.01,
            )

    def _actor(self) -> Iterator[Finding]:
        if (saturation := self._typical("train/saturation")) > SATURATED:
            yield _finding(
                "The actor is saturated",
                f"Mean |tanh| is {saturation:.3f} over the last quarter, and the actor's gradient has norm "
                f"{self._typical('train/actor_gradient_norm'):.2g}.",
                "At its bounds the actor cannot learn. Ignore this only if full effort is always right.",
                actor_lr=self._settings.actor_lr / 2,
                actor_weight_decay=0.01,
            )
        scales = dict(zip(self._agent.spaces.actions, self._agent.learner.scale.tolist(), strict=True))
        if scales[name := min(scales, key=scales.__getitem__)] < COLLAPSED_SCALE:
            yield _finding(
                "An action's scale has collapsed",
                f"{name} can use only {scales[name]:.1%} of its range.",
                "The reward may charge more for this action than it pays. If not, freeze the scale.",
                learn_action_scale=False,
            )

    def _optimism(self) -> Iterator[Finding]:
        before, now = self._typical("train/q", 0.4, 0.6), self._typical("train/q", 0.8)
        bias, size = self._typical("eval/true_bias_share", 0.8), self._typical("train/q_size", 0.8)
        # Where the real return is near zero, the smallest error is a large share of it.
        if (
            now > before
            and bias > ALARMING_BIAS
            and self._typical("eval/true_bias", 0.8) > ALARMING_BIAS * size
        ):
            gap = self._typical("train/critic_gap")
            yield _finding(
                "Q keeps rising, and the return does not follow",
                f"Q went from {before:.3g} to {now:.3g} in the second half, "
                f"and is {bias:.0%} above the real return. "
                + ("There is one critic." if np.isnan(gap) else f"The critics differ by {gap:.2g}."),
                "Take the minimum of more critics. `kilotick selftest` confirms that it is the minimum.",
                critics=self._settings.critics + 1,
            )
        if (ratio := self._typical("train/overestimation_ratio")) > ALARMING_RATIO:
            yield _finding(
                "Q stays above its own target",
                f"The overestimation ratio is {ratio:.2f} over the last quarter.",
                "Conservative mode doubles the delay and adds smoothing noise until it recovers.",
                reactions=True,
            )

    def _cliff(self) -> Iterator[Finding]:
        if len(self._returns) < 3:
            return
        best = self._returns.argmax()
        if self._returns[best] - self._returns[-1] > ALARMING_FALL * self._scale:
            yield _finding(
                "The return fell off a cliff",
                f"It was {self._returns[best]:.3g} at step {self._steps[best]:,} "
                f"and is {self._returns[-1]:.3g} now. "
                f"{self._typical('train/target_clipping'):.0%} of target actions lie at a bound.",
                "`eval` and `export` already use the best snapshot. Smooth the target more.",
                smoothing_noise=max(0.3, 1.5 * self._settings.smoothing_noise),
                smoothing_clip=max(0.7, 1.4 * self._settings.smoothing_clip),
            )

    def _slowness(self) -> Iterator[Finding]:
        successes, returns = self._part("eval/success_rate"), self._part("train/episode_return")
        if len(successes):
            slow, state = successes.max() < POOR_SUCCESS, f"The best success rate is {successes.max():.0%}."
        elif len(returns) >= 4:
            late = returns[-max(len(returns) // 4, 2) :]
            slow = late.mean() - returns[0] <= late.std()
            state = f"Training episodes returned {returns[0]:.3g} at first, and {late.mean():.3g} now."
        else:
            return
        if slow:
            rate, fill = (
                self._typical("train/actor_updates_per_second"),
                self._typical("train/replay_fill", 0.9),
            )
            steps = {"steps": 2 * self._settings.steps}
            steps |= {"lr_decay_steps": steps["steps"]} if self._settings.lr_decay_steps else {}
            yield _finding(
                "Learning is very slow",
                f"{state} The actor has had {self._agent.learner.actor_updates:,} updates, "
                f"{rate:,.0f} a second, and the replay is {fill:.0%} full.",
                "Train for longer, update the actor more often at first, and replay what surprises.",
                **steps,
                undelayed_until=0.2,
                prioritise_after=1 / 3,
            )
