"""How late a 1 kHz loop wakes, what a 50 Hz one uses of its core, and how soon either starts."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path

import numpy as np

import kilotick
from benchmarks.figures import Figure, seconds_in_turn
from benchmarks.policies import briefly_trained, retimed
from controller.process import Child
from controller.realtime import LOOP_PRIORITY, enter_realtime
from controller.robot_text import robot_text
from sim.hil.soak import busy_cores

TICKS, ROUNDS = 1500, 3


def of_the_loop(policy: kilotick.Policy) -> list[float]:
    robot, rows = policy.description.robot, []
    with kilotick.Emulator(robot) as motors, tempfile.TemporaryDirectory() as folder:
        options = {"random_goals": True, "seconds": TICKS / 1000, "log": Path(folder, "log")}
        result = kilotick.Controller(policy, robot, motors, on_rows=rows.append, **options).run()
    if result.stopped_by:
        print(f"The loop stopped early: {result.stopped_by}", file=sys.stderr)
    return np.concatenate(rows)["lateness_us"].tolist()


def of_cyclictest() -> list[float]:
    words = (
        f"-v -m -p {LOOP_PRIORITY} -a {max(os.sched_getaffinity(0))} -i 1000 -l {TICKS} -N --default-system"
    )
    lines = subprocess.run(["cyclictest", *words.split()], capture_output=True, text=True, check=True).stdout
    fields = (line.split(":") for line in lines.splitlines())
    return [int(row[2]) / 1000 for row in fields if len(row) == 3 and row[0].strip() == "0"]


def rate_limited(connection) -> None:
    """The peer gets the loop's priority and core, and has no work to do."""
    from loop_rate_limiters import RateLimiter

    enter_realtime()
    limiter, late = RateLimiter(1000, warn=False), []
    for _ in range(TICKS):
        due = limiter.next_tick
        limiter.sleep()
        late.append((time.perf_counter() - due) * 1e6)
    connection.send(late)


def of_the_rate_limiter() -> list[float]:
    with closing(Child(f"{__name__}:rate_limited", "limiter")) as child:
        return child.receive()


def lateness(policy: kilotick.Policy, busy: bool) -> Iterator[Figure]:
    contenders = [partial(of_the_loop, retimed(policy, 1000)), of_cyclictest, of_the_rate_limiter]
    with busy_cores() if busy else nullcontext():
        rounds = [[contender() for contender in contenders] for _ in range(ROUNDS)]
    ours, *theirs = (np.quantile(np.concatenate(samples), 0.99) for samples in zip(*rounds, strict=True))
    measure = f"Wake-up lateness, p99, {'both cores busy' if busy else 'idle'}"
    for name, late, aim in zip(("`cyclictest`", "`loop-rate-limiters`"), theirs, (1, 10), strict=True):
        yield Figure(measure, "µs", ours, name, late, aim)


def processor_use(policy: kilotick.Policy) -> Figure:
    robot, seconds = policy.description.robot, 5
    with (
        kilotick.Emulator(robot) as motors,
        tempfile.TemporaryDirectory() as folder,
        kilotick.Controller(policy, robot, motors, random_goals=True, log=Path(folder, "log")) as loop,
    ):
        used_ns = Path(f"/proc/{loop.pids['loop']}/schedstat")
        loop.wait(1)
        before = int(used_ns.read_text().split()[0])
        loop.wait(seconds)
        share = (int(used_ns.read_text().split()[0]) - before) / 1e9 / seconds
    return Figure("The loop's use of a core at 50 Hz", "%", 100 * share, "The limit", 10, 1)


def starting(policy: kilotick.Policy) -> Iterator[Figure]:
    command = [str(Path(sys.executable).with_name("kilotick"))]
    run = partial(subprocess.run, capture_output=True, check=True)
    yield Figure(
        "`--help`", "s", seconds_in_turn({"": partial(run, [*command, "--help"])}, 9)[""], "The limit", 0.2, 1
    )
    robot, delays = policy.description.robot, []
    confirmed = tuple(joint.model_copy(update={"calibrated": True}) for joint in robot.joints)
    with kilotick.Emulator(robot) as motors, tempfile.TemporaryDirectory() as folder:
        Path(folder, "policy.onnx").write_bytes(policy.content)
        Path(folder, "robot.toml").write_text(
            robot_text(robot.model_copy(update={"joints": confirmed}), "Timed.")
        )
        for turn in range(5):
            words = f"run policy.onnx --robot robot.toml --port {motors.port} --random-goals --seconds 0.1 -y"
            started = time.monotonic_ns()
            run([*command, *words.split(), "--log", str(turn)], cwd=folder, stdin=subprocess.DEVNULL)
            delays.append((kilotick.read_log(Path(folder, str(turn)))["time_ns"][0] - started) / 1e9)
    yield Figure("`run`, from start to first tick", "s", statistics.median(delays), "The limit", 1, 1)


def measure() -> Iterator[Figure]:
    policy = briefly_trained()
    for busy in (False, True):
        yield from lateness(policy, busy)
    yield processor_use(policy)
    yield from starting(policy)
