"""Two policies that take turns on one robot, over the same legs, without a stop in between.

A robot cannot be put back, so a round goes to and fro between two goals, and each policy drives each way
once. A first leg, which is not scored, brings the robot to the first of the two.
"""

from collections.abc import Callable, Sequence

import numpy as np

from controller.body import State
from controller.goals import Drawn, Source
from controller.pilots import Pilot
from controller.rows import Ending
from controller.tasks import Task
from firmware_bridge.motors import Array

LEGS = 5
DRIVERS = np.array([1, 0, 1, 1, 0, 0, 1, 0, 0, 1])
"""Who drives each leg of two rounds. The order is mirrored, so that a drift favours neither."""


def driver_of(episode: int | np.typing.NDArray[np.integer]) -> np.typing.NDArray[np.integer]:
    return DRIVERS[episode % len(DRIVERS)]


def pair_of(episode: int) -> int | None:
    """Return which comparison an episode belongs to, or None if it is not scored."""
    rounds, leg = divmod(episode, LEGS)
    return 2 * rounds + (leg - 1) % 2 if leg else None


class ToAndFro(Source):
    def __init__(self, task: Task, random: np.random.Generator) -> None:
        self._ends = Drawn(task, random), Drawn(task, random)
        self._goals: dict[int, Array] = {}
        self._leg = 0

    def begin(self, state: State) -> Array:
        if self._leg < len(self._ends):
            self._goals[self._leg] = self._ends[self._leg].begin(state)
        return self._goals[self._leg % 2]

    def moved(self, now: int, seconds: float) -> Array | None:
        return self._ends[self._leg % 2].moved(now, seconds)

    def ended(self, ending: Ending) -> None:
        self._leg = (self._leg + 1) % LEGS


class TakingTurns:
    def __init__(self, pilots: Sequence[Pilot], episode: Callable[[], int]) -> None:
        self._pilots, self._episode = pilots, episode
        self.observation, self.action = pilots[0].observation.copy(), pilots[0].action.copy()

    def infer(self) -> None:
        pilot = self._pilots[int(driver_of(self._episode()))]
        pilot.observation[:] = self.observation
        pilot.infer()
        self.action[:] = pilot.action
