"""Feeding a log's measurements through policy and guard again, as a regression test."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from controller.duel import driver_of
from controller.guard import Guard
from controller.log_reader import Log, read_log
from controller.pilots import Exploration
from controller.policy import Policy
from controller.policy_description import check_match
from controller.rows import none_lost, state_of
from controller.tasks import make_task
from firmware_bridge.errors import Refusal

BLOCK = 4096
TOLERANCE = 1e-4
"""In the command's units. float32 sums depend a little on the batch size and the processor."""


@dataclass(frozen=True)
class ReplayResult:
    passed: bool
    compared: int
    differing: int
    max_difference: float
    first_differing_slot: int | None
    same_policy: bool


def replay(log: Log | str | Path, policy: Policy | str | Path) -> ReplayResult:
    """Compute each command anew from its measurements and the tick before, and compare it with the log."""
    log = log if isinstance(log, Log) else read_log(log)
    policy = policy if isinstance(policy, Policy) else Policy(policy)
    check_match(policy.description, log.robot)
    if log.shadow:
        raise Refusal("a shadow run sent no commands, so there are none to compare")
    if log.excite:
        raise Refusal("an --excite run used no policy, so there is nothing to compare: give another log")
    task = make_task(log.robot)
    exploration = Exploration(task, log.explore, log.noise_seed)
    compared, largest, differing, first = 0, 0.0, 0, None
    for start in range(0, len(log), BLOCK):
        rows = log.ticks[start : start + BLOCK + 1]
        # Where rows were lost, the tick before is not the one that the guard remembered.
        usable = (rows["acting"][1:] == 1) & none_lost(rows, log.robot.period_s)
        if log.rival_sha256:
            usable &= driver_of(rows["episode"][1:]) == (policy.sha256 == log.rival_sha256)
        before, now = rows[:-1][usable], rows[1:][usable]
        if not len(now):
            continue
        guard = Guard(log.robot, task.body, state_of(before), log.speed)
        guard.resume(before["command"], before["applied"], state_of(before))
        state = task.body.next_state(
            state_of(before), now["position"], now["velocity"], now["effort"], guard.applied
        )
        if log.pose_feed:
            state = state._replace(pose=now["pose"])
        observations = task.observe(state, now["goal"])
        # A batch rounds differently, which can tip a choice between two commands.
        chooses = "commands" in policy.description.provenance
        actions = np.array(list(map(policy, observations))) if chooses else policy(observations)
        if log.explore:
            actions[:] = list(map(exploration.disturbed, actions, now["slot"].tolist()))
        command = guard.command(guard.limit(task.command(actions)))
        difference = np.abs(command - now["command"]).max(-1)
        wrong = now["slot"][difference > TOLERANCE]
        first = int(wrong[0]) if first is None and len(wrong) else first
        compared, largest, differing = (
            compared + len(now),
            max(largest, difference.max()),
            differing + len(wrong),
        )
    same_policy = policy.sha256 in (log.policy_sha256, log.rival_sha256)
    return ReplayResult(
        bool(compared) and not differing, compared, differing, float(largest), first, same_policy
    )
