"""Training the actor alone, to tell an actor that cannot climb from a critic that points the wrong way."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from training.agent import Agent

UPDATES, STATES, CANDIDATES = 500, 256, 64
STUCK = 0.25
"""Of the range of Q over actions: an actor that stays this far below the top is not climbing."""


@dataclass(frozen=True)
class FrozenCritic:
    loss_before: float
    loss_after: float
    loss_of_search: float
    """What the best of some random actions in each state would give."""
    look_at: Literal["critic", "actor"]


def freeze_critic(agent: Agent) -> FrozenCritic:
    """This changes the agent's actor."""
    random, spaces = np.random.default_rng(0), agent.spaces
    states = agent.replay.observations(STATES, random)

    def loss() -> float:
        return float(-agent.values(states, agent.actor(states))[0].mean())

    before, pace = loss(), agent.pace._replace(actor_lr=agent.settings.actor_lr)
    for _ in range(UPDATES):
        agent.td3.update_actor_alone(agent.replay, pace)
    tried = random.uniform(spaces.low, spaces.high, (CANDIDATES, STATES, len(spaces.low)))
    values = np.array([agent.values(states, actions)[0] for actions in tried])
    after, search = loss(), float(-values.max(0).mean())
    # The loss of an actor that is already at the top cannot fall, and that is no fault of the actor's.
    stuck = after - search > STUCK * np.ptp(values, axis=0).mean()
    return FrozenCritic(before, after, search, "actor" if stuck else "critic")
