"""Two policies that take turns on one robot, over the same legs, without a stop in between.

A robot cannot be put back, so a round goes to and fro between two goals, and each policy drives each way
once. A first leg, which is not scored, brings the robot to the first of the two.
"""

from collections.abc import Callable, Sequence

import numpy as np

from controller.body import State
from controller.goals import Drawn, Source
from controller.pilots import Pilot
from controller.rows import Ending, Rows, state_of
from controller.score import Score, Truth
from controller.tasks import Task
from firmware_bridge.motors import Array

LEGS = 5
DRIVERS = np.array([0, 0, 1, 1, 0, 1, 1, 0, 0, 1])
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


class Tally:
    """Turns the rows of a run, in batches of any size, into each policy's results on the same legs."""

    def __init__(self, task: Task, truth: Truth | None) -> None:
        self._task, self._score = task, Score(task, truth)
        self._last_row: Rows | None = None
        self._return = 0.0
        self._results: dict[int, dict[int, tuple[float, float]]] = {}
        self.driver = int(driver_of(0))
        """Whose turn it was last."""

    def add(self, rows: Rows) -> None:
        rows = rows[rows["acting"] == 1]
        for part in np.split(rows, np.flatnonzero(np.diff(rows["episode"])) + 1):
            if len(part):
                self._add_within_an_episode(part)

    def results(self) -> Array:
        """Return (return | success, policy, pair), for the legs that both have finished."""
        whole = [(pair[0], pair[1]) for pair in self._results.values() if len(pair) == 2]
        return np.reshape(whole, (-1, 2, 2)).T

    def _add_within_an_episode(self, part: Rows) -> None:
        episode, successes = int(part["episode"][0]), self._score.successes
        self.driver = int(driver_of(episode))
        self._score.add(part)
        if self._last_row is not None and self._last_row["episode"][0] == episode:
            part = np.concatenate([self._last_row, part])
        else:
            self._return = 0.0
        self._last_row, before, after = part[-1:], part[:-1], part[1:]
        if len(before):
            rewards = self._task.reward(state_of(before), before["action"], state_of(after), before["goal"])
            self._return += float(rewards.sum())
        if Ending(part["ending"][-1]).is_complete and (pair := pair_of(episode)) is not None:
            self._results.setdefault(pair, {})[self.driver] = self._return, self._score.successes - successes
