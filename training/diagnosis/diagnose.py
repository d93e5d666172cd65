"""Examining a run folder, and the logs of its policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from controller.robot import Robot
from firmware_bridge.errors import Refusal
from training.agent import Agent, learning_mode
from training.bias import Bias, predicted_and_followed, summarise
from training.board import read_curves
from training.diagnosis.frozen_critic import FrozenCritic, freeze_critic
from training.diagnosis.symptoms import ALARMING_BIAS, Examination, Finding
from training.logged import logs_of, pieces, trained_robot
from training.run_folder import RunFolder


@dataclass(frozen=True)
class Diagnosis:
    healthy: bool
    verdict: str
    findings: list[Finding]
    frozen_critic: FrozenCritic | None = None
    logs: Bias | None = None


def diagnose(
    run: str | Path,
    logs: Sequence[str | Path] = (),
    *,
    robot: Robot | str | Path | None = None,
    frozen_critic: bool = False,
) -> Diagnosis:
    """Name what is wrong with a run. The folder is not changed.

    With `logs`, the best snapshot's Q is held against the returns that followed on the robot.
    """
    folder = RunFolder(run)
    agent = examinable(folder)
    with learning_mode():
        findings = Examination(agent, read_curves(run)).findings()
        on_robot = _bias_in_logs(folder, logs, robot) if logs else None
        frozen = freeze_critic(agent) if frozen_critic else None
    if on_robot and on_robot.share > ALARMING_BIAS:
        findings.append(
            Finding(
                "The robot earns less than the critic expects",
                f"Q was {on_robot.predicted:.3g} on average, and {on_robot.followed:.3g} followed.",
                "If the bias is small in simulation, the robot differs from it: see `kilotick finetune`.",
                [],
            )
        )
    return Diagnosis(not findings, verdict(agent, findings), findings, frozen, on_robot)


def examinable(folder: RunFolder) -> Agent:
    agent, _ = folder.load("last")
    if not agent.learner.actor_updates:
        raise Refusal(f"{folder.path} has not begun to learn: train it past its random steps")
    return agent


def verdict(agent: Agent, findings: Sequence[Finding]) -> str:
    if not findings:
        return f"Healthy: no symptom after {agent.steps:,} steps."
    return " ".join(f"{finding.symptom}." for finding in findings)


def _bias_in_logs(folder: RunFolder, paths: Sequence[str | Path], robot: Robot | str | Path | None) -> Bias:
    description, (agent, _) = folder.description(), folder.load("best")
    hold = agent.settings.hold(description.robot)
    pairs = [
        predicted_and_followed(agent, ticks, hold)
        for log in logs_of(folder, paths, trained_robot(folder, robot))
        for ticks in pieces(log)
    ]
    if not (pairs and (bias := summarise(*map(np.concatenate, zip(*pairs, strict=True))))):
        raise Refusal("no episode in the logs is long enough to show a return: log some whole episodes")
    return bias
