"""What a long run is watched for, in the campaign's row and in the benchmark alike."""

import os
import resource
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from controller.controller import RunResult
from controller.log_reader import Log
from controller.process import Child


@contextmanager
def busy_cores() -> Iterator[None]:
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            stack.enter_context(closing(Child(f"{__name__}:_keep_busy", "busy")))
        yield


def _keep_busy(connection: "Connection[Any, Any]") -> None:
    while not connection.poll():
        sum(range(1_000_000))


@dataclass(frozen=True)
class SoakFigures:
    seconds: int
    stopped_by: str | None
    ticks: int
    missed: int
    stale: int
    worst_gap_ms: float
    worst_gap_between_samples_ms: float
    rows_lost: int
    memory_growth_kb: int
    """Of the process that grew most."""
    load_average: float

    def __str__(self) -> str:
        return (
            f"{self.ticks} ticks in {self.seconds} s at load {self.load_average:.1f}, {self.missed} missed, "
            f"{self.stale} stale, at worst {self.worst_gap_ms:.1f} ms between ticks and "
            f"{self.worst_gap_between_samples_ms:.1f} between samples, {self.rows_lost} rows lost, "
            f"memory {self.memory_growth_kb:+d} kB"
        )


class SoakWatch:
    """Call `note` now and then during a run that is to last `seconds`."""

    def __init__(self, seconds: float) -> None:
        # Buffers fill at the start, and the end frees them.
        self._from_s, self._until_s = min(seconds / 4, 60), seconds - 2
        self._resident_kb: dict[str, list[int]] = {}
        self._loads = [os.getloadavg()[0]]

    def note(self, elapsed_s: float, pids: Mapping[str, int]) -> None:
        if not self._from_s <= elapsed_s <= self._until_s:
            return
        self._loads.append(os.getloadavg()[0])
        for name, pid in pids.items():
            # A run that was stopped leaves no process, or one without memory.
            with suppress(OSError):
                if pages := int(Path(f"/proc/{pid}/statm").read_text().split()[1]):
                    self._resident_kb.setdefault(name, [])[1:] = [pages * resource.getpagesize() // 1024]

    def figures(self, result: RunResult, log: Log) -> SoakFigures:
        times = log["time_ns"] / 1e6
        return SoakFigures(
            seconds=round(float(np.ptp(times)) / 1000),
            stopped_by=result.stopped_by,
            ticks=result.ticks,
            missed=result.missed,
            stale=result.stale,
            worst_gap_ms=float(np.diff(times).max(initial=0)),
            worst_gap_between_samples_ms=float(np.diff(times[log["age_us"] == 0]).max(initial=0)),
            rows_lost=result.ticks - len(log),
            memory_growth_kb=max((kb[-1] - kb[0] for kb in self._resident_kb.values()), default=0),
            load_average=float(np.mean(self._loads)),
        )
