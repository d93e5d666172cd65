"""The command that learns from a robot's logs."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import kilotick
from kilotick.commands.options import Json, Set
from kilotick.commands.output import progress, reporting, scores

if TYPE_CHECKING:
    from training.finetuning.finetune import FinetuneResult


def finetune(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="The run folder to start from. It is not changed.")
    ],
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="Logs of `run --explore`.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="RUN2", help="A new run folder.")],
    offline: Annotated[bool, typer.Option("--offline", help="Learn from the logs alone.")] = False,
    logged_share: Annotated[
        float | None, typer.Option(help="The share of each batch that comes from the logs, 0 to 1.")
    ] = None,
    anchor: Annotated[float | None, typer.Option(help="The pull toward the logged actions.")] = None,
    steps: int | None = None,
    seed: int | None = None,
    set_: Set = None,
    robot: Annotated[
        str | None,
        typer.Option(help="The robot file, if it names your own task or has changed since training."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Improve a policy from the robot's own logs. Exit status 1 means that the old policy stays."""
    from controller.validation import parse_assignments

    with reporting(as_json) as report:
        mixture = {"offline": offline, "logged_share": logged_share, "anchor": anchor}
        settings = parse_assignments(set_ or [])
        result = finetune_with_bar(
            run, logs, out, robot=robot, steps=steps, seed=seed, settings=settings, **mixture
        )
        report(result, finetuned(result))
    raise typer.Exit(0 if result.accepted else 1)


def finetune_with_bar(run: Path, logs: list[Path], out: Path, **options: Any) -> FinetuneResult:
    with progress("finetune") as update:
        return kilotick.finetune(run, logs, out, **options, on_progress=update)


def finetuned(result: FinetuneResult) -> str:
    lines = [
        f"{name} is torn or was never closed, so only its intact parts were used."
        for name in result.damaged_logs
    ]
    if changes := result.changes:
        fit = changes.identification
        found = (
            f"{name} {p.value:.3g}" for name, p in fit.parameters.items() if name not in fit.undetermined
        )
        lines.append(f"Fitted to {fit.seconds:.0f} s of logs: {', '.join(found) or 'nothing'}.")
        learning = "it went on learning" if changes.learnt else "further learning did not improve on that"
        lines.append(f"The actor's gain was multiplied by {changes.gain:g}, and {learning}.")
    for name, standing in (("Before", result.before), ("After", result.after)):
        if standing:
            lines.append(
                f"{name + ':':8}{scores(standing.mean_return, standing.success_rate)} "
                f"in the fitted simulator, value {standing.logged_value:.3g} on held-out logs."
            )
    verdict, held = ("Accepted", "new") if result.accepted else ("NOT ACCEPTED", "old")
    return "\n".join([*lines, f"{verdict}: {result.reason}. {result.run} holds the {held} policy."])
