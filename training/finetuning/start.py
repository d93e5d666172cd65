"""Where fine-tuning starts from: settings that suit the fitted plant, and an actor whose gain suits it."""

from collections.abc import Mapping
from typing import Any

from controller.robot import Robot
from firmware_bridge.errors import Refusal
from sim.evaluation import SELECTION, episode_seed, play_episodes
from sim.pool import Pool
from training.agent import Agent
from training.finetuning.gate import episodes_in
from training.settings import Settings, layered

STEPS, OFFLINE_STEPS = 8000, 2000
ACTOR_RATE_SHARE, CRITIC_RATE_SHARE = 0.15, 0.5
"""A trained actor is precise, and the noise of larger steps undoes more than they teach."""
DELAY_MARGIN = 1.25
GAINS = (0.7, 0.55, 0.42, 0.32, 1.4)
GOOD_ENOUGH = 0.95
SECONDS_A_GAIN = 200
INHERITED = ("algorithm", "recipe", "hidden", "activation", "critics", "shared_critic_layers")


def continued(old: Settings, fitted: Robot, offline: bool, overrides: Mapping[str, Any]) -> Settings:
    """Return the old run's settings, changed for a short run on the fitted robot."""
    # An action must outlast the delay, or what is still on its way to the motors is hidden from the critic.
    step_s = old.hold(fitted) * fitted.period_s
    longer_s = max(step_s, DELAY_MARGIN * fitted.plant.delay_ms / 1000)
    steps = overrides.get("steps", OFFLINE_STEPS if offline else STEPS)
    changes = {
        "steps": steps,
        "lr_decay_steps": steps,
        "eval_every": steps,
        "eval_episodes": 10,
        "decision_seconds": longer_s,
        "gamma": old.gamma ** (longer_s / step_s),
        "actor_lr": ACTOR_RATE_SHARE * old.actor_lr,
        "critic_lr": CRITIC_RATE_SHARE * old.critic_lr,
        "exploration_noise": 0.6 * old.exploration_noise,
        "updates_per_step": 2,
        "random_steps": 0 if offline else 1000,
        "early_tau": None,
        "undelayed_until": 0,
        "prioritise_after": None,
    }
    settings = layered(old.model_dump() | changes | dict(overrides))
    for key in INHERITED:
        if getattr(settings, key) != getattr(old, key):
            raise Refusal(f"{key} is {getattr(old, key)} in the old run, and fine-tuning cannot change it")
    if settings.prioritise_after is not None:
        raise Refusal("fine-tuning draws its batches evenly: leave prioritise_after out")
    return settings


def retune(agent: Agent, fitted: Robot, pool: Pool) -> float:
    """Multiply the actor's last layer by whichever gain does best in the fitted simulator, and return it.

    Inside tanh this calms the policy near its goal and leaves its top speed. A late or lively plant
    needs mostly that, and gradient steps take minutes to find it.
    """
    learner, first_seed = agent.td3, episode_seed(SELECTION, agent.settings.seed, 2**29)
    means = slice(len(learner.scale))
    trained = (last := learner.actor.layers[-1][:, means]).clone()

    def merit(gain: float) -> tuple[float, float]:
        last.copy_(gain * trained)
        score = play_episodes(agent.actor, pool, episodes_in(SECONDS_A_GAIN, fitted), first_seed).summary()
        return score.success_rate or 0, score.mean_return

    # A gain that the simulator does not need may be one that the real robot misses.
    merits = {1.0: merit(1.0)}
    if merits[1.0][0] < GOOD_ENOUGH:
        merits |= {gain: merit(gain) for gain in GAINS}
    best = max(merits, key=merits.__getitem__)
    # The target goes first, since SAC's is the actor itself.
    learner.target_actor.layers[-1][:, means].mul_(best)
    last.copy_(best * trained)
    return best
