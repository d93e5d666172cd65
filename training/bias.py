"""What the critic predicts, against the discounted return that really followed."""

from dataclasses import dataclass

import numpy as np

from controller.log_reader import Transitions
from controller.tasks.task import Flags
from firmware_bridge.motors import Array
from sim.batch import Outcome
from training.agent import Agent
from training.decisions import decisions
from training.health import NEAR_ZERO

UNSEEN = 0.05
"""The share of a return that may lie beyond the end of its episode."""
LARGEST_UNSEEN = 0.8
"""In an episode too short for that, the first state still counts, up to this share."""
RECORDED_NUMBERS = 2**22


@dataclass(frozen=True)
class Bias:
    states: int
    predicted: float
    followed: float
    share: float
    """The difference of those two means, over the mean size of the returns. Positive is optimistic."""
    correlation: float | None


class Rollouts:
    """Keeps each slot's first episode of an evaluation, up to a bounded size."""

    def __init__(self) -> None:
        self._steps: list[tuple[Array | Flags, ...]] = []

    def note(self, observation: Array, action: Array, outcome: Outcome, first: Flags) -> None:
        if first.any() and len(self._steps) * observation.size < RECORDED_NUMBERS:
            self._steps.append(
                (observation, action, outcome.reward, outcome.observation, outcome.terminated, first)
            )

    def ticks(self) -> Transitions:
        *fields, kept = (np.stack(field, axis=1) for field in zip(*self._steps, strict=True))
        observation, action, reward, following, terminated = (field[kept] for field in fields)
        slot, row = np.nonzero(kept)
        last = np.diff(slot, append=-1) != 0
        return Transitions(observation, action, reward, following, terminated, last & ~terminated, row)


def true_bias(agent: Agent, ticks: Transitions, hold: int) -> Bias | None:
    """Return None where no episode is long enough to say."""
    return summarise(*predicted_and_followed(agent, ticks, hold))


def predicted_and_followed(agent: Agent, ticks: Transitions, hold: int) -> tuple[Array, Array]:
    """Return the first critic's Q and the real return, for the states whose return was seen nearly whole."""
    steps, gamma = decisions(ticks, hold), agent.settings.gamma
    if not len(steps.reward):
        return np.zeros(0), np.zeros(0)
    ends = np.flatnonzero(steps.terminated | steps.truncated)
    beyond = agent.values(steps.next_observation[ends], agent.actor(steps.next_observation[ends]))[0]
    beyond *= ~steps.terminated[ends]
    episode = np.searchsorted(ends, index := np.arange(len(steps.reward)))
    unseen = gamma ** (ends[episode] - index + 1.0) * ~steps.terminated[ends][episode]
    seen, total = [], 0.0
    for reward, last in zip(steps.reward[::-1].tolist(), np.isin(index, ends)[::-1].tolist(), strict=True):
        seen.append(total := reward + (0 if last else gamma * total))
    chosen = (unseen <= UNSEEN) | ((np.diff(episode, prepend=-1) != 0) & (unseen <= LARGEST_UNSEEN))
    if not chosen.any():
        return np.zeros(0), np.zeros(0)
    predicted = agent.values(steps.observation[chosen], steps.action[chosen])[0]
    # The critic's word stands in for the unseen part, and is taken to be as biased as its first word.
    error = (predicted - (seen[::-1] + unseen * beyond[episode])[chosen]) / (1 - unseen[chosen])
    return predicted, predicted - error


def summarise(predicted: Array, followed: Array) -> Bias | None:
    if not len(predicted):
        return None
    varies = min(predicted.std(), followed.std()) > 1e-9
    return Bias(
        states=len(predicted),
        predicted=float(predicted.mean()),
        followed=float(followed.mean()),
        share=float((predicted - followed).mean() / max(np.abs(followed).mean(), NEAR_ZERO)),
        correlation=float(np.corrcoef(predicted, followed)[0, 1]) if varies else None,
    )
