"""Timing the loop at its real rate, and judging it against a budget."""

import math
import os
import platform
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from controller.clock import Schedule, SystemClock
from controller.controller import Controller, Emulated
from controller.foreign import ForeignNetwork, load_network
from controller.policy import Policy
from controller.process import Child
from controller.realtime import Rights, drop_priority, enter_realtime
from controller.robot import MAX_RATE_HZ, Robot, stale_limit_s
from controller.robot_file import load_robot
from controller.rows import Rows
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array

FEWEST_TICKS = 1000
LEAST_SERVED = 0.99
HISTOGRAM_EDGES_US = (0, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000)
TIMINGS = ("inference_us", "compute_us", "bus_us", "lateness_us")
COLUMNS = ("time_ns", "slot", "age_us", *TIMINGS)


@dataclass(frozen=True)
class Distribution:
    p50: float
    p99: float
    p999: float
    max: float
    histogram: list[int]
    """Ticks from each of HISTOGRAM_EDGES_US up to the next."""

    @classmethod
    def of(cls, samples: Array) -> "Distribution":
        quantiles = np.quantile(samples, [0.5, 0.99, 0.999, 1], method="higher").tolist()
        p50, p99, p999, worst = (round(value, 1) for value in quantiles)
        return cls(p50, p99, p999, worst, np.histogram(samples, [*HISTOGRAM_EDGES_US, np.inf])[0].tolist())


@dataclass(frozen=True)
class LatencyReport:
    passed: bool
    failures: list[str]
    ticks: int
    missed: int
    stale: int
    worst_gap_ms: float
    rate_hz: float
    budget_us: float
    inference_us: Distribution | None
    compute_us: Distribution | None
    bus_us: Distribution | None
    lateness_us: Distribution | None
    emulated: bool
    host: str
    realtime: Rights


def parse_budget(text: str) -> float:
    """Return microseconds for text such as 1ms or 500us."""
    match = re.fullmatch(r"\s*(\d*\.?\d+(?:e-?\d+)?)\s*(s|ms|us|\u00b5s|\u03bcs|ns)\s*", text.lower())
    if not match or not float(match[1]):
        raise Refusal(f"--budget needs a time above zero with its unit, such as 1ms or 500us, not '{text}'")
    return float(match[1]) * {"s": 1e6, "ms": 1e3, "ns": 1e-3}.get(match[2], 1)


def measure_latency(
    policy: Policy | str | Path,
    robot: Robot | str | Path | None = None,
    port: str | Sequence[str] | Emulated = (),
    *,
    rate_hz: float | None = None,
    seconds: float | None = None,
    budget_us: float = 1000.0,
    on_progress: Callable[[float], object] = lambda share: None,
) -> LatencyReport:
    """Time the production loop in shadow, so that no motor is written to.

    Without a robot only inference is timed, and `policy` may be any feed-forward ONNX file.
    """
    load = load_network if robot is None else Policy
    network = policy if isinstance(policy, Policy) else load(policy)
    trained = network.description.robot if isinstance(network, Policy) else None
    if rate_hz is None:
        rate_hz = trained.rate_hz if trained else 1000.0
    if not 2 <= rate_hz <= MAX_RATE_HZ:
        raise Refusal(f"--rate is {rate_hz:g} Hz, and the limit is 2 to {MAX_RATE_HZ} Hz")
    if seconds is None:
        seconds = max(5.0, 1.02 * FEWEST_TICKS / rate_hz)
    if not 0 < seconds < math.inf:
        raise Refusal(f"--seconds must be a finite time above 0, not {seconds}")
    if robot is None or isinstance(network, ForeignNetwork):
        columns, rights = _time_inference(network, rate_hz, seconds, on_progress)
        return judge(columns, rate_hz, budget_us, rights)
    parts: dict[str, list[Array]] = {name: [np.zeros(0)] for name in COLUMNS}

    def keep(rows: Rows) -> None:
        for name, part in parts.items():
            part.append(rows[name].copy())

    robot = load_robot(robot, trained_on=trained)
    controller = Controller(
        network,
        robot,
        port,
        random_goals=True,
        seconds=seconds,
        shadow=True,
        rate_hz=rate_hz,
        log=False,
        on_rows=keep,
    )
    result = controller.run(lambda status: on_progress(status.seconds / seconds))
    columns = {name: np.concatenate(part) for name, part in parts.items()}
    return judge(columns, rate_hz, budget_us, result.realtime, result.emulated, result.stopped_by)


def judge(
    columns: dict[str, Array],
    rate_hz: float,
    budget_us: float,
    rights: Rights,
    emulated: bool = False,
    fault: str | None = None,
) -> LatencyReport:
    """A slot counts as served only if its tick ran and had a fresh reply to work on."""
    ticks = len(columns["slot"])
    slots = int(columns["slot"].max(initial=-1)) + 1
    fresh = columns["age_us"] == 0 if "age_us" in columns else np.ones(ticks, dtype=bool)
    served, gap_limit_ms = int(fresh.sum()), stale_limit_s(rate_hz) * 1000
    worst_gap_ms = float(np.diff(columns["time_ns"][fresh]).max(initial=0)) / 1e6
    spreads = {
        name: Distribution.of(columns[name]) if ticks and name in columns else None for name in TIMINGS
    }
    judged = "compute" if "compute_us" in columns else "inference"
    failures = [f"the run was stopped: {fault}"] if fault else []
    if (spread := spreads[f"{judged}_us"]) and spread.p999 > budget_us:
        failures.append(f"{judged} p99.9 is {spread.p999:g} us, over the budget of {budget_us:g} us")
    if ticks < FEWEST_TICKS:
        failures.append(f"only {ticks} ticks were timed, and a verdict needs {FEWEST_TICKS}: raise --seconds")
    if served < LEAST_SERVED * slots:
        failures.append(f"only {served} of {slots} slots were served, under {LEAST_SERVED:.0%}")
    if worst_gap_ms > gap_limit_ms:
        failures.append(f"a gap of {worst_gap_ms:.1f} ms passed the stale limit of {gap_limit_ms:g} ms")
    return LatencyReport(
        passed=not failures,
        failures=failures,
        ticks=ticks,
        missed=slots - ticks,
        stale=ticks - served,
        worst_gap_ms=worst_gap_ms,
        rate_hz=rate_hz,
        budget_us=budget_us,
        emulated=emulated,
        host=describe_host(),
        realtime=rights,
        **spreads,
    )


def describe_host() -> str:
    model = re.search(r"(?m)^(?:model name|Model)\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    software = f"Linux {platform.release()}, Python {platform.python_version()}"
    return f"{platform.node()}: {processor}, {os.cpu_count()} cores, {software}"


def _time_inference(
    network: Policy | ForeignNetwork, rate_hz: float, seconds: float, on_progress: Callable[[float], object]
) -> tuple[dict[str, Array], Rights]:
    child, started = Child(f"{__name__}:_serve_inference", "timing"), time.monotonic()
    try:
        child.send((network, rate_hz, math.ceil(rate_hz * seconds)))
        while not child.connection.poll(0.25):
            on_progress((time.monotonic() - started) / seconds)
        timed: tuple[dict[str, Array], Rights] = child.receive()
    finally:
        child.close()
    return timed


def _serve_inference(connection: "Connection[Any, Any]") -> None:
    network, rate_hz, slots = connection.recv()
    clock, timings = SystemClock(), np.zeros((slots, 4))
    if isinstance(network, Policy):
        network.observation[:] = network.description.check_observations[0]
    infer = network.infer if isinstance(network, Policy) else network.prepare()
    rights = enter_realtime()
    schedule = Schedule(clock, rate_hz, infer)
    while schedule.slot < slots - 1 and not connection.poll():
        schedule.wait()
        started = clock.now()
        infer()
        took = clock.now() - started
        timings[schedule.ticks - 1] = schedule.woke_at, schedule.slot, took / 1000, schedule.lateness / 1000
    drop_priority()
    names = ("time_ns", "slot", "inference_us", "lateness_us")
    connection.send((dict(zip(names, timings[: schedule.ticks].T, strict=True)), rights))
