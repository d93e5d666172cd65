"""Short stretches of logs, drawn so that their number does not grow with the logs' length."""

import heapq
import math
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from controller.log_reader import Log
from controller.rows import Ending, Rows, none_lost
from firmware_bridge.motors import Array

LONGEST_DELAY_S = 0.5
WINDOW_S = 0.7
"""Several times a servo's lag, and too short for a rollout to drift."""
SETTLE_S = 0.2
"""A rollout starts from a noisy sample and knows of no skid, so its beginning is not compared."""
SAMPLES = 25
MOVING_SHARE = 0.02
"""A window in which no joint is driven at this share of its limit shows only noise and sticking."""
MEASURED = ("position", "velocity", "effort")

T = TypeVar("T")


class Reservoir(Generic[T]):
    """Keeps the `size` items with the lowest tickets."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._kept: list[tuple[float, T]] = []

    def offer(self, items: list[tuple[float, T]]) -> None:
        self._kept = heapq.nsmallest(self.size, self._kept + items, key=lambda item: item[0])

    @property
    def items(self) -> list[T]:
        return [item for _, item in self._kept]


def stretches(
    log: Log, seconds: float, count: int, random: np.random.Generator
) -> Iterator[tuple[float, Rows]]:
    """Yield up to `count` sound stretches that do not overlap, each with a ticket.

    Tickets are drawn as if every stretch of the log had one and these were the lowest, so a Reservoir
    takes from each log in proportion to its length.
    """
    length = math.ceil(seconds * log.robot.rate_hz) + 1
    available = len(log) // length
    chosen = random.choice(available, min(count, available), replace=False)
    for index, ticket in zip(chosen, random.exponential(size=len(chosen)).cumsum(), strict=True):
        rows = log.ticks[index * length : (index + 1) * length]
        finite = all(np.isfinite(rows[name]).all() for name in (*MEASURED, "command", "pose"))
        # A fault's cause, such as a blocked joint, is in the rows just before it.
        faulted = (log["ending"][index * length : (index + 2) * length] == Ending.FAULT).any()
        if finite and not faulted and none_lost(rows, log.robot.period_s).all():
            yield ticket / available, rows


class Window(NamedTuple):
    commands: Array
    """For each step of the physics, from LONGEST_DELAY_S before the start."""
    start: Array
    """Position, velocity and effort."""
    steps: NDArray[np.intp]
    samples: Array
    """What was measured after each of `steps`."""


def reported(windows: Sequence[Window]) -> NDArray[np.bool_]:
    """Say which signals each joint has. A bus that reports no effort is not a robot that needs none."""
    present: NDArray[np.bool_] = np.any([window.samples for window in windows], axis=(0, 1))
    return present


def windows_of(
    log: Log, timestep: float, count: int, random: np.random.Generator
) -> list[tuple[float, Window]]:
    """Return windows in which the robot moves. Their tickets favour those in which its commands change."""
    joints, period = log.robot.joints, log.robot.period_s
    limits = np.array([j.torque_limit if j.mode == "torque" else j.max_speed for j in joints]) * log.speed
    seconds = LONGEST_DELAY_S + max(WINDOW_S, 3 * period) + period
    windows = []
    for ticket, rows in stretches(log, seconds, count, random):
        drive = rows["applied"] / limits
        if np.abs(drive).max() > MOVING_SHARE and (window := _window(rows, timestep, period)):
            windows.append((ticket / (drive.std(0).mean() + MOVING_SHARE), window))
    return windows


def _window(rows: Rows, timestep: float, period: float) -> Window | None:
    """Times come from the clock, so a late tick, a missed slot or a stale sample spoils nothing."""
    lead, length = round(LONGEST_DELAY_S / timestep), round(max(WINDOW_S, 3 * period) / timestep)
    steps = np.rint((rows["time_ns"] - rows["time_ns"][0]) * 1e-9 / timestep).astype(np.intp)
    fresh = np.flatnonzero((rows["age_us"] == 0) & (steps >= lead))
    if not len(fresh):
        return None
    steps -= steps[fresh[0]]
    compared = fresh[(steps[fresh] * timestep >= SETTLE_S) & (steps[fresh] <= length)]
    if len(compared) < 2:
        return None
    compared = compared[np.linspace(0, len(compared) - 1, SAMPLES).round().astype(int)]
    standing = np.searchsorted(steps, np.arange(-lead, length), side="right") - 1
    measured = np.stack([rows[name] for name in MEASURED], axis=1)
    return Window(rows["command"][standing], measured[fresh[0]].copy(), steps[compared], measured[compared])
