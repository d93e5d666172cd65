"""A run as one HTML page that has no script and fetches nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from html import escape
from pathlib import Path

import numpy as np

from controller.files import replacing
from controller.report.html import document, facts, section, table
from firmware_bridge.errors import Refusal
from training.agent import Agent, learning_mode
from training.board import Curves, read_curves
from training.diagnosis import figures
from training.diagnosis.diagnose import examinable, verdict
from training.diagnosis.symptoms import Examination, Finding
from training.run_folder import RunFolder


@dataclass(frozen=True)
class RunReport:
    path: str
    healthy: bool
    verdict: str
    findings: list[Finding]


def write_run_report(run: str | Path, out: str | Path, surface: Sequence[str] = ()) -> RunReport:
    """`surface` names the two observations to plot Q over. By default, those that move it most."""
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise Refusal(f"a run's report is a web page: end {out} in .html")
    folder = RunFolder(run)
    agent, curves, description = examinable(folder), read_curves(run), folder.description()
    with learning_mode():
        findings = Examination(agent, curves).findings()
        q_surface = figures.q_surface(agent, surface)
    judgement = verdict(agent, findings)
    parts = [
        f'<p class="{"alarm" if findings else "fine"}">{escape(judgement)}</p>',
        *map(_explained, findings),
        facts(_facts(agent, curves)),
        *(
            section(heading, caption, partial(figures.panels, curves, panels))
            for heading, (caption, panels) in figures.SECTIONS.items()
        ),
        section(
            "Action scale",
            "The share of each action's range that the actor has learnt to use.",
            partial(figures.action_scales, curves, list(agent.spaces.actions)),
            _scales(agent),
        ),
        section(
            "Q surface",
            "The first critic, with the action and all other observations fixed. Spikes mean overfitting.",
            q_surface.draw,
        ),
        "<h2>Settings</h2>" + facts({key: str(value) for key, value in agent.settings}),
    ]
    robot = description.robot
    title = f"{robot.name}: {robot.task.name}" if robot else str(description.env)
    with replacing(Path(out)) as file:
        file.write(document(f"Training {title}", parts).encode(errors="replace"))
    return RunReport(str(out), not findings, judgement, findings)


def _explained(finding: Finding) -> str:
    remedy = " ".join(f"--set {word}" for word in finding.set)
    text = escape(f"{finding.evidence} {finding.advice}")
    return f"<p><b>{escape(finding.symptom)}.</b> {text} <code>{escape(remedy)}</code></p>"


def _facts(agent: Agent, curves: Curves) -> dict[str, str]:
    learner = agent.learner
    known = {
        "Recipe": agent.settings.recipe,
        "Steps": f"{agent.steps:,} of {agent.settings.steps:,}",
        "Updates": f"{learner.updates:,} of the critics, {learner.actor_updates:,} of the actor",
    }
    for name, tag, style in (("Return", "mean_return", ".4g"), ("Success", "success_rate", ".1%")):
        if curve := curves.get(f"eval/{tag}"):
            steps, values = curve
            best = np.nan_to_num(values, nan=-np.inf).argmax()
            known[name] = f"{values[-1]:{style}} at the end, {values[best]:{style}} at step {steps[best]:,}"
    if curve := curves.get("eval/true_bias_share"):
        known["True bias"] = f"{curve[1][-1]:+.1%} of the real return"
    return known


def _scales(agent: Agent) -> str:
    rows = zip(agent.spaces.actions.items(), agent.actor.action_scale, agent.learner.scale, strict=True)
    return table(
        ("Action", "Scale", "Share of its limit"),
        ((name, f"{scale:.4g} {unit}", f"{share:.1%}") for (name, unit), scale, share in rows),
    )
