"""Whether a fine-tuned policy may replace the old one. Two witnesses must both say that it is better."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from controller.paired import paired_interval
from controller.robot import Robot
from controller.tasks import make_task
from sim.evaluation import SELECTION, SLOTS, Played, episode_seed, play_episodes
from sim.pool import Pool
from training.agent import Agent
from training.finetuning.experience import Experience

JUDGED_SECONDS = 1000
"""Of simulated robot time, for each policy."""
FITTING_UPDATES = 1500
FITTING_TAU, FITTING_RATE = 0.05, 1e-3
SCORED_STATES = 8192
AGREED = "the fitted simulator and the held-out logs both find it better"


@dataclass(frozen=True)
class Standing:
    mean_return: float
    success_rate: float | None
    """Both in the fitted simulator."""
    logged_value: float
    """The discounted return to expect from late in the held-out episodes, going by the logs."""


@dataclass(frozen=True)
class Verdict:
    accepted: bool
    reason: str
    before: Standing | None = None
    after: Standing | None = None


def episodes_in(seconds: float, robot: Robot) -> int:
    return SLOTS * max(1, round(seconds / make_task(robot).settings.episode_seconds / SLOTS))


def judge(
    old: Agent, candidates: Sequence[Agent], fitted: Robot, pool: Pool, logs: Experience
) -> tuple[Verdict, Agent]:
    """Return the best candidate that passes, or else the best."""
    first_seed, gamma = (
        episode_seed(SELECTION, candidates[0].settings.seed, 2**30),
        candidates[0].settings.gamma,
    )

    def examine(agent: Agent) -> tuple[Played, Standing]:
        played = play_episodes(agent.actor, pool, episodes_in(JUDGED_SECONDS, fitted), first_seed)
        score = played.summary()
        return played, Standing(score.mean_return, score.success_rate, logged_value(agent, logs, gamma))

    (old_played, before), rulings = examine(old), []
    for agent in candidates:
        played, after = examine(agent)
        doubters = ["the fitted simulator"] * (not _clearly_better(old_played, played))
        doubters += ["the held-out logs"] * (not after.logged_value > before.logged_value)
        reason = f"the new policy is not better according to {' and '.join(doubters)}"
        reason += ": a longer log may settle it" * (doubters == ["the held-out logs"])
        verdict = Verdict(not doubters, reason if doubters else AGREED, before, after)
        rulings.append(((not doubters, after.success_rate or 0, after.mean_return), verdict, agent))
    return max(rulings, key=lambda ruling: ruling[0])[1:]


def logged_value(agent: Agent, logs: Experience, gamma: float) -> float:
    """Fitted Q evaluation: with the policy frozen, its critics learn on nothing but the held-out steps."""
    judge = agent.heir(
        agent.settings.model_copy(update={"delay_critic_targets": False, "critic_delay": 1, "gamma": gamma}),
        agent.spaces,
    )
    judge.td3.aim_at_policy()
    judge.keep(logs.held_out, 1)
    frozen = judge.pace._replace(policy_delay=2**62, smoothing_noise=0, tau=FITTING_TAU)
    for update in range(FITTING_UPDATES):
        judge.learner.update(
            judge.replay, frozen._replace(critic_lr=FITTING_RATE * (1 - update / FITTING_UPDATES))
        )
    states = logs.late_states[:: -(-len(logs.late_states) // SCORED_STATES)]
    return float(judge.values(states, judge.actor(states)).min(0).mean())


def _clearly_better(old: Played, new: Played) -> bool:
    """No fewer successes, and a gain in success or in return that chance does not explain."""
    success, earned = (
        paired_interval(np.nan_to_num(before), np.nan_to_num(after))
        for before, after in ((old.successes, new.successes), (old.returns, new.returns))
    )
    return success.mean >= 0 and (success.low > 0 or earned.low > 0)
