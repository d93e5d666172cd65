"""Commands that talk to motors, real or emulated."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import kilotick
from kilotick.commands import text
from kilotick.commands.keyboard import on_any_key
from kilotick.commands.options import ROBOT_HELP, Emulate, Json, Plant, PolicyArgument, Ports
from kilotick.commands.output import progress, reporting

if TYPE_CHECKING:
    from controller.controller import Controller, Emulated, RunResult, Status
    from controller.latency import LatencyReport


EXCITE_S = 60.0
LogOption = Annotated[Path | None, typer.Option(help="The MCAP file to write. Default: a new name.")]
Speed = Annotated[float, typer.Option(metavar="FRACTION", help="Scale every speed limit down.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before torque comes on.")]


def run(
    robot: Annotated[str, typer.Option(help=ROBOT_HELP)],
    policy: Annotated[
        Path | None, typer.Argument(metavar="POLICY", help="A file that `export` wrote. --excite needs none.")
    ] = None,
    port: Ports = None,
    emulate: Emulate = False,
    seconds: Annotated[float | None, typer.Option(help="Stop after this long. Default: at Ctrl-C.")] = None,
    episodes: Annotated[int | None, typer.Option(help="Stop after this many episodes.")] = None,
    log: LogOption = None,
    goal: Annotated[str | None, typer.Option(metavar="X,Y,..", help="Go here, and stay.")] = None,
    waypoints: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A CSV of goals to visit in order.")
    ] = None,
    path: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For track: a CSV of t, x, y, z to follow.")
    ] = None,
    random_goals: Annotated[
        bool, typer.Option("--random-goals", help="Draw a goal for each episode.")
    ] = False,
    seed: Annotated[int | None, typer.Option(min=0, help="Makes goals and noise repeatable.")] = None,
    explore: Annotated[
        float, typer.Option(metavar="SD", help="Add smooth noise, as a fraction of each action's half-range.")
    ] = 0.0,
    excite: Annotated[
        bool,
        typer.Option("--excite", help=f"Sway by a script, for `identify`. {EXCITE_S:g} s unless --seconds."),
    ] = False,
    speed: Speed = 1.0,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Read, infer and log. Write nothing to motors.")
    ] = False,
    plant: Plant = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Control a robot with a policy, and log every tick."""
    from controller.loop_start import start_ahead

    start_ahead()
    directed = excite or any(given is not None for given in (goal, waypoints, path))
    seconds = EXCITE_S if excite and seconds is None else seconds
    random_goals = random_goals or (not directed and (emulate or shadow))
    with reporting(as_json) as report:
        loaded = kilotick.Policy(policy) if policy else None
        described = kilotick.load_robot(robot, trained_on=loaded.description.robot if loaded else None)
        with motors(described, port, emulate, plant) as target:
            controller = kilotick.Controller(
                loaded,
                described,
                target,
                goal=None if goal is None else _numbers(goal),
                waypoints=waypoints,
                path=path,
                random_goals=random_goals,
                seed=seed,
                seconds=seconds,
                episodes=episodes,
                speed=speed,
                shadow=shadow,
                explore=explore,
                excite=excite,
                log=log or True,
            )
            try:
                if not (directed or random_goals):
                    raise kilotick.Refusal(
                        "say where the robot should go: give --goal or --random-goals, or a file "
                        "with --waypoints or --path"
                    )
                if not (emulate or shadow or yes):
                    confirm(described.name)
                result = supervise(controller, seconds, episodes)
            finally:
                controller.stop()
        report(result, text.ran(result))
    if result.stopped_by and as_json:
        raise kilotick.Fault(result.stopped_by)
    raise typer.Exit(1 if result.stopped_by else 0)


def supervise(controller: Controller, seconds: float | None, episodes: int | None) -> RunResult:
    """Show the status until the run ends, or until a key or a signal stops it."""
    with on_any_key(controller.request_stop) as listening, ExitStack() as stack:
        # The bar's library is slow to load, and the first tick need not wait for it.
        bar = cache(lambda: stack.enter_context(progress("run", bool(seconds or episodes))))

        def show(now: Status) -> None:
            share = max(now.seconds / (seconds or math.inf), now.episodes / (episodes or math.inf))
            bar()(share, text.status(now) + "  (any key stops)" * listening)

        return controller.run(show)


def latency(
    policy: PolicyArgument,
    robot: Annotated[
        str | None, typer.Option(help=f"{ROBOT_HELP} Without one, only inference is timed.")
    ] = None,
    port: Ports = None,
    emulate: Emulate = False,
    rate: Annotated[float | None, typer.Option(help="In Hz. Default: the trained rate.")] = None,
    seconds: Annotated[float | None, typer.Option(help="Default: long enough for a verdict.")] = None,
    budget: Annotated[str, typer.Option(help="What compute's 99.9th percentile may take.")] = "1ms",
    as_json: Json = False,
) -> None:
    """Time each step at the real rate and give a verdict. Moves nothing."""
    from controller.latency import parse_budget

    options = {"rate_hz": rate, "seconds": seconds, "budget_us": parse_budget(budget)}
    with reporting(as_json) as report:
        if robot:
            loaded = kilotick.Policy(policy)
            described = kilotick.load_robot(robot, trained_on=loaded.description.robot)
            with motors(described, port, emulate, None) as target:
                result = latency_with_bar(loaded, described, target, **options)
        elif port or emulate:
            raise kilotick.Refusal("--port and --emulate need --robot")
        else:
            result = latency_with_bar(policy, **options)
        report(result, text.timed(result))
    raise typer.Exit(0 if result.passed else 1)


def latency_with_bar(*arguments: Any, **options: Any) -> LatencyReport:
    with progress("latency") as update:
        return kilotick.measure_latency(*arguments, **options, on_progress=lambda share: update(share, ""))


@contextmanager
def motors(
    robot: kilotick.Robot, ports: list[str] | None, emulate: bool, plant: list[str] | None
) -> Iterator[list[str] | Emulated]:
    from controller.validation import parse_assignments

    if bool(ports) == emulate:
        raise kilotick.Refusal("give either --port DEVICE or --emulate")
    if ports and plant:
        raise kilotick.Refusal("--plant changes the emulated robot, so it needs --emulate")
    if ports:
        yield ports
    else:
        with kilotick.Emulator(robot, parse_assignments(plant or [])) as emulator:
            yield emulator


def _numbers(goal: str) -> list[float]:
    try:
        return [float(word) for word in goal.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        raise kilotick.Refusal(f"--goal takes numbers with commas between them, not '{goal}'") from None


def confirm(name: str) -> None:
    print(
        f"Torque is about to come on and {name} will move. Is its space clear? [y/N] ",
        end="",
        file=sys.stderr,
    )
    sys.stderr.flush()
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise kilotick.Refusal("torque was not switched on: answer y, or pass --yes")
