"""Logs as steps to learn from, with some episodes held out, and what makes a log unfit for it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from controller.log_reader import Log, Transitions
from controller.tasks import make_task
from firmware_bridge.motors import Array
from training.decisions import decisions
from training.logged import pieces

MOST_STEPS = 200_000
"""Longer logs are thinned to about this, evenly."""
MOST_OFFSETS = 5
HELD_OUT_EVERY = 5
CHECKED_ROWS = 20_000
LONGEST_LAG_S = 0.5
LEAST_AGREEMENT, LEAST_CORRELATION = 0.75, 0.25


class Experience(NamedTuple):
    learning: Transitions
    held_out: Transitions
    late_states: Array
    """The held-out observations from the second half of each episode, where success is decided."""


def gather(logs: Sequence[Log], hold: int, random: np.random.Generator) -> Experience | None:
    """Every fifth episode is held out. Return None if either part would be empty."""
    offsets = range(0, hold, -(-hold // MOST_OFFSETS))
    share = MOST_STEPS / max(sum(map(len, logs)) * len(offsets) / hold, 1)
    parts, late_states, episodes_before = [], [], 0
    for log in logs:
        for ticks in pieces(log):
            for steps in (decisions(ticks, hold, offset) for offset in offsets):
                kept = random.random(len(steps.row)) < share
                episode = log["episode"][steps.row]
                held = (episodes_before + episode) % HELD_OUT_EVERY == 1
                middle = (episode.searchsorted(episode) + episode.searchsorted(episode, "right")) // 2
                late_states.append(steps.observation[kept & held & (np.arange(len(episode)) >= middle)])
                parts.append([[field[kept & chosen] for field in steps] for chosen in (~held, held)])
        episodes_before += int(log["episode"][-1]) + 1 if len(log) else 0
    split = [Transitions(*map(np.concatenate, zip(*half, strict=True))) for half in zip(*parts, strict=True)]
    if not (split and len(split[0].row) and any(map(len, late_states))):
        return None
    return Experience(split[0], split[1], np.concatenate(late_states))


def unfitness(logs: Sequence[Log]) -> str | None:
    """Say why nothing should be learnt from these logs."""
    for log in logs:
        if not _actions_explain_motion(log):
            return f"the actions in {log.name} do not explain how the robot moved, as if they were shuffled"
    if not any(log.explore for log in logs):
        return (
            "the logs have no exploration, and one action a state cannot show a better one: "
            "record with `kilotick run --explore 0.1`"
        )
    return None


def _actions_explain_motion(log: Log) -> bool:
    """The guard moves toward each request, and the joints follow it after some delay."""
    rows = log.ticks[:CHECKED_ROWS]
    acting = np.flatnonzero(rows["acting"] == 1)
    request = make_task(log.robot).command(rows["action"][acting].astype(float))
    if log.shadow or len(acting) * log.robot.period_s < 4 * LONGEST_LAG_S or not request.std(0).any():
        return True
    before, applied = rows["last_applied"][acting], rows["applied"][acting]
    agreement = ((applied - before) * (request - before) >= -1e-9).mean()
    measured = np.where(log.robot.in_mode("torque"), rows["effort"], rows["velocity"])
    lags = np.unique(np.linspace(0, LONGEST_LAG_S * log.robot.rate_hz, 12).astype(int))
    request = request - request.mean(0)
    followed = (measured[np.minimum(acting + lag, len(rows) - 1)] for lag in lags)
    correlation = max(
        np.vdot(request, later) / (np.linalg.norm(request) * np.linalg.norm(later - later.mean(0)) + 1e-12)
        for later in followed
    )
    return bool(agreement >= LEAST_AGREEMENT and correlation >= LEAST_CORRELATION)
