"""The whole path in one command."""

import math
import sys
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer

import kilotick
from kilotick.commands import text
from kilotick.commands.finetune import finetune_with_bar, finetuned
from kilotick.commands.improve import compared
from kilotick.commands.learn import INTERRUPTED, train_with_bar
from kilotick.commands.operate import latency_with_bar, supervise
from kilotick.commands.options import Json
from kilotick.commands.output import reporting
from kilotick.imports import load

RUN_SECONDS, EXPLORING_SECONDS, EXPLORE = 25, 150, 0.1
LATE_ARM, EAGER_BASE = {"delay_ms": 160}, {"delay_ms": 130, "gain": 3}
PATIENT_WATCH = {"stall_s": 0.8, "tracking_error": 0.8}
"""With the usual watch, joints as late as those would pass for blocked ones."""
FILES = ("robot.toml", "run", "policy.onnx", "log.mcap")
FINETUNE_FILES = ("slow-robot.toml", "run2", "policy2.onnx", "explore.mcap")


def demo(
    preset: Annotated[str, typer.Argument(metavar="[PRESET]", help="The robot to show.")] = "arm",
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Default: a new kilotick-demo folder.")
    ] = None,
    finetune: Annotated[
        bool, typer.Option("--finetune", help="Then meet a robot that differs, and learn from its log.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Train from nothing, export, control the emulated robot over serial, log it and time it."""
    from controller.presets import write_preset
    from controller.tasks import make_task

    load("training.trainer")  # A missing extra is reported before anything is written.
    names = (Path(f"kilotick-demo-{number}".removesuffix("-1")) for number in count(1))
    folder = out or next(name for name in names if not name.exists())
    robot_file, run, policy, log = (folder / name for name in FILES)
    if any((folder / name).exists() for name in FILES + FINETUNE_FILES):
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
        results: dict[str, Any] = {"train": trained, "run": ran, "latency": timed}
        summaries = [text.trained(trained), text.ran(ran), text.timed(timed)]
        passed = timed.passed and not ran.stopped_by
        if finetune:
            passed &= _close_the_loop(folder, results, summaries)
        report(results, "\n\n".join(summaries))
    raise typer.Exit(0 if passed else 1)


def _close_the_loop(folder: Path, results: dict[str, Any], summaries: list[str]) -> bool:
    import tomlkit

    old_file, run, policy, _ = (folder / name for name in FILES)
    robot_file, new_run, new_policy, log = (folder / name for name in FINETUNE_FILES)
    document = tomlkit.parse(old_file.read_text())
    document.setdefault("safety", {}).update(PATIENT_WATCH)
    robot_file.write_text(document.as_string())
    robot = kilotick.load_robot(robot_file)
    plant = EAGER_BASE if robot.base else LATE_ARM
    differs = " ".join(f"--plant {key}={value}" for key, value in plant.items())
    options = f"--explore {EXPLORE} --seconds {EXPLORING_SECONDS} --log {log}"
    _announce(f"run {policy} --robot {robot_file} --emulate {differs} {options}")
    with kilotick.Emulator(robot, plant=plant) as emulator:
        controller = kilotick.Controller(
            policy, robot, emulator, random_goals=True, seconds=EXPLORING_SECONDS, explore=EXPLORE, log=log
        )
        explored = supervise(controller, EXPLORING_SECONDS, None)
    _announce(f"finetune {run} {log} -o {new_run}")
    tuned = finetune_with_bar(run, [log], new_run)
    _announce(f"export {new_run} -o {new_policy}")
    kilotick.export_policy(new_run, new_policy)
    _announce(f"compare {policy} {new_policy} {differs}")
    comparison = kilotick.compare(policy, new_policy, plant=plant)
    results |= {"explore": explored, "finetune": tuned, "compare": comparison}
    summaries += [text.ran(explored), finetuned(tuned), compared(comparison)]
    return tuned.accepted and not explored.stopped_by


def _announce(words: str) -> None:
    print(f"$ kilotick {words}", file=sys.stderr)
