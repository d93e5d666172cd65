"""What the emulated robot received and did. Verdicts rest on this, never on the loop's own report."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from controller.body import State
from firmware_bridge.motors import Array


@dataclass(frozen=True)
class Trace:
    """Times are monotonic seconds, and values are in joint units."""

    heard_at: Array
    """When bytes from the host reached the first bus."""
    changed_at: Array
    """When any motor's goal or torque state changed. The next three have a row for each."""
    goals: Array
    powered: NDArray[np.bool_]
    by_host: NDArray[np.bool_]
    """False where a motor acted alone, as its watchdog does."""
    sampled_at: Array
    """When the true state was noted. The next three have a row for each."""
    position: Array
    velocity: Array
    pose: Array

    def sample(self, moment: float) -> int:
        """Return the row of the true state at `moment`."""
        return max(int(np.searchsorted(self.sampled_at, moment, "right")) - 1, 0)


class Recorder:
    def __init__(self) -> None:
        self.heard: list[int] = []
        self.changes: list[tuple[int, Array, NDArray[np.bool_], bool]] = []
        self.samples: list[tuple[int, State]] = []

    def trace(self) -> Trace:
        changed_at, goals, powered, by_host = map(np.array, zip(*self.changes, strict=True))
        sampled_at, states = zip(*self.samples, strict=True)
        position, velocity, _, _, pose = map(np.array, zip(*states, strict=True))
        heard_at, changed_at, sampled = (
            np.array(times) / 1e9 for times in (self.heard, changed_at, sampled_at)
        )
        return Trace(heard_at, changed_at, goals, powered, by_host, sampled, position, velocity, pose)
