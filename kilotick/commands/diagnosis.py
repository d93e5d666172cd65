"""Commands that find out why learning goes wrong."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import kilotick
from kilotick.commands.options import Json, OwnRobot, Set
from kilotick.commands.output import progress, reporting

if TYPE_CHECKING:
    from training.diagnosis.diagnose import Diagnosis


def diagnose(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    logs: Annotated[
        list[Path] | None, typer.Argument(metavar="[LOG]...", help="Logs of the run's policy on the robot.")
    ] = None,
    frozen_critic: Annotated[
        bool,
        typer.Option("--frozen-critic", help="Train a copy of the actor alone, to see which is at fault."),
    ] = False,
    robot: OwnRobot = None,
    as_json: Json = False,
) -> None:
    """Name what is wrong with a training run, and the settings that treat it."""
    with reporting(as_json) as report:
        with progress("diagnose", bounded=False):
            result = kilotick.diagnose(run, logs or (), robot=robot, frozen_critic=frozen_critic)
        report(result, _diagnosed(result))


def selftest(set_: Set = None, as_json: Json = False) -> None:
    """Check the learner against problems whose answers are known exactly."""
    from controller.validation import parse_assignments

    with reporting(as_json) as report:
        with progress("selftest", bounded=False):
            result = kilotick.selftest(parse_assignments(set_ or []))
        lines = [
            f"{'pass' if check.passed else 'FAIL'}  {check.name:36}"
            f"error {check.error:<9.2g}limit {check.limit:g}"
            + ("" if check.passed else f": {check.if_failed}")
            for check in result.checks
        ]
        report(result, "\n".join(lines))
    raise typer.Exit(0 if result.passed else 1)


def _diagnosed(result: Diagnosis) -> str:
    parts = [result.verdict] if result.healthy else []
    for finding in result.findings:
        remedy = " ".join(f"--set {word}" for word in finding.set)
        parts.append(
            "\n  ".join(filter(None, (f"{finding.symptom}.", finding.evidence, finding.advice, remedy)))
        )
    if frozen := result.frozen_critic:
        parts.append(
            f"With the critic frozen, the actor's loss went from {frozen.loss_before:.4g} to "
            f"{frozen.loss_after:.4g}. A search over actions gives {frozen.loss_of_search:.4g}.\n"
            + (
                "The actor does not climb Q: look at the actor."
                if frozen.look_at == "actor"
                else "The actor climbs Q. If the policy is poor, look at the critic."
            )
        )
    if logs := result.logs:
        parts.append(
            f"In {logs.states:,} logged states, Q was {logs.predicted:.3g} and the return that followed was "
            f"{logs.followed:.3g}: a bias of {logs.share:+.0%}."
            + ("" if logs.correlation is None else f" Their correlation is {logs.correlation:.2f}.")
        )
    return "\n\n".join(parts)
