"""The numbers that change during a run: by schedule, and in reaction to the health monitors."""

from typing import NamedTuple

from training.settings import Settings

FINAL_RATE_SHARE = 0.1
FIRST_CORRECTION = 0.4
DELAY_WHILE_OSCILLATING = 3
CONSERVATIVE_NOISE = 1.2
DECAY_WHILE_SATURATED = 0.01


class Alarms(NamedTuple):
    overestimating: bool = False
    oscillating: bool = False
    saturated: bool = False


class Pace(NamedTuple):
    actor_lr: float
    critic_lr: float
    actor_weight_decay: float
    tau: float
    policy_delay: int
    smoothing_noise: float
    priority_correction: float | None
    """None while replay is uniform."""


def pace_at(settings: Settings, steps: int, alarms: Alarms) -> Pace:
    overestimating, oscillating, saturated = alarms if settings.reactions else Alarms()
    progress = steps / settings.steps
    # Early on, Q is still far from its target whatever the learner's health.
    overestimating &= progress > 0.5
    decayed = steps / settings.lr_decay_steps if settings.lr_decay_steps else 0
    rate_share = max(min(2 * (1 - decayed), 1), FINAL_RATE_SHARE)
    delay = 1 if progress < settings.undelayed_until else settings.policy_delay
    if oscillating and progress >= settings.undelayed_until:
        delay = max(delay, DELAY_WHILE_OSCILLATING)
    correction = None
    if (start := settings.prioritise_after) is not None and start <= progress < 1:
        correction = FIRST_CORRECTION + (1 - FIRST_CORRECTION) * (progress - start) / (1 - start)
    return Pace(
        actor_lr=settings.actor_lr * rate_share / (2 if saturated else 1),
        critic_lr=settings.critic_lr * rate_share,
        actor_weight_decay=max(settings.actor_weight_decay, DECAY_WHILE_SATURATED * saturated),
        tau=settings.early_tau if settings.early_tau and steps < settings.early_tau_steps else settings.tau,
        policy_delay=delay * (2 if overestimating else 1),
        smoothing_noise=settings.smoothing_noise * (CONSERVATIVE_NOISE if overestimating else 1),
        priority_correction=correction,
    )
