"""What can stand in the loop where a plain run has its policy, so that a plain run pays for none of it."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from controller.noise import SmoothNoise
from controller.tasks import Task
from firmware_bridge.motors import Array

EXPLORE_KNOT_S = 0.25
"""Longer than a servo's lag, so that the robot shows what the noise does. `replay` of old logs needs it."""


class Pilot(Protocol):
    observation: NDArray[np.float32]
    action: NDArray[np.float32]

    def infer(self) -> None:
        """Fill `action` from `observation`. The loop also calls this to rehearse, so it keeps no state."""


class Absent:
    """The policy of a run that has none."""

    def __init__(self, task: Task) -> None:
        self.observation = np.zeros(len(task.observations), np.float32)
        self.action = np.zeros(len(task.actions), np.float32)

    def infer(self) -> None:
        """The action stays at zero."""


class Exploration:
    """`deviation` is in units of each action's half-range."""

    def __init__(self, task: Task, deviation: float, seed: int) -> None:
        self._noise, self._period = SmoothNoise(seed, len(task.actions), EXPLORE_KNOT_S), task.robot.period_s
        self._low, self._high = task.action_low, task.action_high
        self._scale = deviation * (self._high - self._low) / 2

    def disturbed(self, action: Array, slot: int) -> Array:
        noisy = action + self._scale * self._noise.at(slot * self._period)
        # Clamping would make an infinite action finite, and hide it from the guard.
        bounded: Array = np.minimum(np.maximum(noisy, self._low), self._high) + 0 * action
        return bounded


class Exploring:
    def __init__(self, pilot: Pilot, exploration: Exploration, slot: Callable[[], int]) -> None:
        self._pilot, self._exploration, self._slot = pilot, exploration, slot
        self.observation, self.action = pilot.observation, pilot.action

    def infer(self) -> None:
        self._pilot.infer()
        self.action[:] = self._exploration.disturbed(self.action, self._slot())
