"""The command that compares training settings over seeds."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

import kilotick
from kilotick.commands.learn import INTERRUPTED
from kilotick.commands.options import ROBOT_HELP, Env, Json, Recipe
from kilotick.commands.output import progress, reporting

COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[(]*[\])])")


def sweep(
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The sweep's folder.")],
    robot: Annotated[str | None, typer.Argument(metavar="[ROBOT]", help=ROBOT_HELP)] = None,
    env: Env = None,
    seeds: Annotated[int, typer.Option(help="Runs of each variant.")] = 5,
    steps: Annotated[int | None, typer.Option(help="Steps in each run. The default suits the task.")] = None,
    recipe: Recipe = None,
    set_: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting of every variant.")
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=V1,V2", help="A variant for each value. Several give every combination."),
    ] = None,
    variant: Annotated[
        list[str] | None, typer.Option(metavar="NAME:KEY=VALUE;KEY=VALUE", help="A named variant.")
    ] = None,
    ladder: Annotated[
        bool, typer.Option("--ladder", help="From DDPG, add TD3's mechanisms one at a time.")
    ] = False,
    claims: Annotated[
        bool, typer.Option("--claims", help="The recipe, the ladder, and a variant for each mechanism.")
    ] = False,
    episodes: Annotated[int, typer.Option(help="Unseen episodes that score each run.")] = 100,
    disturb: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE", help="Score again on a plant that differs, as `eval --plant` does."
        ),
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="Count the steps to this return. The default follows the runs.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(help="Runs at a time. The default is one for each core.")
    ] = None,
    cluster: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="HOST:PORT of a running Ray cluster whose nodes all see DIR."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Train variants of the settings on the same seeds, and compare them. The same command resumes."""
    from controller.validation import parse_assignments

    with reporting(as_json) as report:
        with progress("sweep") as update:
            result = kilotick.sweep(
                robot,
                out=out,
                env=env,
                seeds=seeds,
                steps=steps,
                recipe=recipe,
                settings=parse_assignments(set_ or []),
                vary=_once_each("--vary", vary or [], _values),
                variants=_once_each("--variant", variant or [], _variant),
                ladder=ladder,
                claims=claims,
                episodes=episodes,
                disturb=parse_assignments(disturb or []),
                threshold=threshold,
                jobs=jobs,
                cluster=cluster,
                on_progress=lambda now: update(
                    now.share, f"{now.finished} of {now.cells} runs finished, {now.failed} failed"
                ),
            )
        from training.sweep.tables import as_text

        report(json.loads(result.model_dump_json()), as_text(result))
    raise typer.Exit(INTERRUPTED if result.interrupted else int(any(v.failed for v in result.variants)))


def _once_each(option: str, words: Iterable[str], parse: Callable[[str], tuple[str, Any]]) -> dict[str, Any]:
    parsed = {}
    for name, value in map(parse, words):
        if name in parsed:
            raise kilotick.Refusal(f"{option} names '{name}' twice: give it once")
        parsed[name] = value
    return parsed


def _values(word: str) -> tuple[str, list[Any]]:
    from controller.validation import parse_assignments

    key, equals, listed = word.partition("=")
    if not equals:
        raise kilotick.Refusal(f"--vary '{word}' has no values: write KEY=V1,V2")
    texts = COMMA_OUTSIDE_BRACKETS.split(listed)
    return key.strip(), [parse_assignments([f"value={text}"])["value"] for text in texts]


def _variant(word: str) -> tuple[str, dict[str, Any]]:
    from controller.validation import parse_assignments

    name, colon, listed = word.partition(":")
    if not colon:
        raise kilotick.Refusal(f"--variant '{word}' lacks a colon: write NAME:KEY=VALUE;KEY=VALUE")
    return name.strip(), parse_assignments(filter(str.strip, listed.split(";")))
