"""The whole path in one command."""

import math
import sys
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

import kilotick
from kilotick.commands import text
from kilotick.commands.learn import INTERRUPTED, train_with_bar
from kilotick.commands.operate import latency_with_bar, supervise
from kilotick.commands.options import Json
from kilotick.commands.output import reporting
from kilotick.imports import load

RUN_SECONDS = 25


def demo(
    preset: Annotated[str, typer.Argument(metavar="[PRESET]", help="The robot to show.")] = "arm",
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Default: a new kilotick-demo folder.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train from nothing, export, control the emulated robot over serial, log it and time it."""
    from controller.presets import write_preset
    from controller.tasks import make_task

    load("training.trainer")  # A missing extra is reported before anything is written.
    names = (Path(f"kilotick-demo-{number}".removesuffix("-1")) for number in count(1))
    folder = out or next(name for name in names if not name.exists())
    robot_file, run, policy, log = (
        folder / name for name in ("robot.toml", "run", "policy.onnx", "log.mcap")
    )
    if any(path.exists() for path in (robot_file, run, policy, log)):
        raise kilotick.Refusal(
            f"{folder} already holds a demo or files of the same names: choose another --out"
        )
    with reporting(as_json) as report:
        robot = write_preset(preset, robot_file)
        _announce(f"train {robot_file} -o {run}")
        trained = train_with_bar(robot_file, out=run)
        if trained.interrupted:
            print(text.trained(trained), file=sys.stderr)
            raise typer.Exit(INTERRUPTED)
        _announce(f"export {run} -o {policy}")
        kilotick.export_policy(run, policy)
        episodes = math.ceil(RUN_SECONDS / make_task(robot).settings.episode_seconds)
        with kilotick.Emulator(robot) as emulator:
            _announce(f"run {policy} --robot {robot_file} --emulate --episodes {episodes} --log {log}")
            controller = kilotick.Controller(
                policy, robot, emulator, random_goals=True, episodes=episodes, log=log
            )
            ran = supervise(controller, None, episodes)
            _announce(f"latency {policy} --robot {robot_file} --emulate")
            timed = latency_with_bar(policy, robot, emulator)
        summary = "\n\n".join((text.trained(trained), text.ran(ran), text.timed(timed)))
        report({"train": trained, "run": ran, "latency": timed}, summary)
    raise typer.Exit(0 if timed.passed and not ran.stopped_by else 1)


def _announce(words: str) -> None:
    print(f"$ kilotick {words}", file=sys.stderr)
