"""Commands that make and examine policies."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import kilotick
from kilotick.commands import text
from kilotick.commands.options import ROBOT_HELP, Algorithm, Env, Json, Plant, PolicyArgument, Recipe, Set
from kilotick.commands.output import progress, reporting, scores

if TYPE_CHECKING:
    from training.trainer import TrainResult

INTERRUPTED = 130


def train(
    out: Annotated[Path, typer.Option("--out", "-o", metavar="RUN", help="The run folder.")],
    robot: Annotated[str | None, typer.Argument(metavar="[ROBOT]", help=ROBOT_HELP)] = None,
    env: Env = None,
    steps: Annotated[
        int | None, typer.Option(help="Steps in the whole run. The default suits the task.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same run.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the run's last snapshot.")] = False,
    algorithm: Algorithm = None,
    recipe: Recipe = None,
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Train a policy in simulation."""
    from controller.validation import parse_assignments

    with reporting(as_json) as report:
        settings = parse_assignments(set_ or [])
        result = train_with_bar(
            robot,
            out=out,
            env=env,
            steps=steps,
            seed=seed,
            resume=resume,
            algorithm=algorithm,
            recipe=recipe,
            settings=settings,
        )
        report(result, text.trained(result))
    raise typer.Exit(INTERRUPTED if result.interrupted else 0)


def train_with_bar(robot: str | Path | None, **options: Any) -> TrainResult:
    with progress("train") as update:

        def show(now: TrainResult) -> None:
            update(
                now.steps / now.total_steps, f"{now.steps} steps, {scores(now.mean_return, now.success_rate)}"
            )

        return kilotick.train(robot, **options, on_progress=show)


def eval_(
    source: Annotated[Path, typer.Argument(metavar="RUN|POLICY", help="A run folder or a policy file.")],
    episodes: Annotated[int, typer.Option(min=1)] = 100,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the goals. None is seen in training.")] = 0,
    robot: Annotated[
        str | None, typer.Option(help="Another robot file, or the one that names your own task.")
    ] = None,
    env: Env = None,
    plant: Plant = None,
    video: Annotated[
        Path | None, typer.Option(metavar="FILE.gif", help="Record the first episodes. Needs no display.")
    ] = None,
    gui: Annotated[
        bool, typer.Option("--gui", help="Play the episodes in a window, until you close it.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Score a policy in simulation, on unseen goals, by the simulator's truth."""
    from controller.validation import parse_assignments

    showing = 0.5 if video or gui else 0
    with reporting(as_json) as report, progress("eval") as update:
        result = kilotick.evaluate(
            kilotick.load_run(source) if source.is_dir() else source,
            episodes=episodes,
            seed=seed,
            robot=robot,
            env=env,
            plant=parse_assignments(plant or []),
            video=video,
            gui=gui,
            on_showing=lambda share: update(share * showing, "showing"),
            on_progress=lambda done: update(showing + (1 - showing) * done / episodes, f"{done} episodes"),
        )
        line = f"{result.episodes} episodes: {scores(result.mean_return, result.success_rate)}."
        if result.collision_rate is not None:
            line += f" {result.collision_rate:.1%} had a collision."
        report(result, f"{line} Wrote {video}." if video else line)


def export(
    run: Annotated[
        Path,
        typer.Argument(
            metavar="RUN|SB3.zip", help="A run folder, or a Stable-Baselines3 TD3, DDPG or SAC model."
        ),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="POLICY", help="The ONNX file to write.")],
    robot: Annotated[
        str | None, typer.Option(help="For a zip: the robot file or preset that it was trained on.")
    ] = None,
    normalizer: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For a zip: what VecNormalize.save wrote.")
    ] = None,
    last: Annotated[bool, typer.Option("--last", help="Export the last snapshot, not the best.")] = False,
    as_json: Json = False,
) -> None:
    """Write a trained actor as one self-describing ONNX file."""
    with reporting(as_json) as report:
        result = kilotick.export_policy(
            run, out, "last" if last else "best", robot=robot, normalizer=normalizer
        )
        lines = [
            f"Wrote {out}. On typical observations it differs from torch by {result.max_error:.1e} at most."
        ]
        if run.is_file() and not normalizer:
            lines.append("It normalises nothing. If you trained with VecNormalize, add --normalizer.")
        if run.is_file() and not robot:
            lines.append("It names no robot, so `run` will refuse it. To deploy it, add --robot.")
        report(result, "\n".join(lines))


def inspect(policy: PolicyArgument, as_json: Json = False) -> None:
    """Explain a policy file: its inputs, outputs, robot and origin."""
    with reporting(as_json) as report:
        loaded = kilotick.Policy(policy)
        report(loaded.description.model_dump(mode="json") | {"sha256": loaded.sha256}, text.described(loaded))
