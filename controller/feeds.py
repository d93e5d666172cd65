"""Values that an application sends again and again, and that stop the robot when they grow old."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from controller.body import Body, State
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.motors import Array

AGE_LIMIT_S = 0.25
LONGEST_AGE_LIMIT_S = 5.0
POSE = ("x", "y", "heading")


class Reading(NamedTuple):
    values: Array
    time_ns: int
    """When the values were true, on the monotonic clock."""


def finite_numbers(given: ArrayLike, what: str, names: Sequence[str]) -> Array:
    try:
        values = np.array(given, dtype=float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if values.shape != (len(names),) or not np.isfinite(values).all():
        shown = values.tolist() if values.ndim else given
        raise Refusal(f"{what} is {len(names)} finite numbers ({', '.join(names)}), not {shown!r}")
    return values


def check_age(feed: str, time_ns: int, now: int, limit_s: float) -> float:
    """Return the age in seconds, or raise Fault if it is past the limit."""
    age_s = (now - time_ns) * 1e-9
    if age_s > limit_s:
        raise Fault(f"the {feed} went stale: its newest value is over {limit_s * 1000:.0f} ms old")
    return age_s


class PoseFeed:
    """A base's pose from outside. The wheels bridge only the time since the newest reading was true."""

    def __init__(self, body: Body, age_limit_s: float) -> None:
        self._body, self._age_limit_s = body, age_limit_s
        self._unused: Array | None = None
        self._newest = self._last_tick = 0
        self.others: Array = np.zeros((0, len(POSE)))
        """The poses of a fleet's other bases, which follow the base's own in a reading."""
        self._wheels: deque[tuple[int, Array]] = deque()
        """Where the wheels stood at each tick since the newest reading."""

    def give(self, reading: Reading) -> None:
        if reading.time_ns >= self._newest:
            self._unused, self._newest = reading.values[: len(POSE)], reading.time_ns
            self.others = reading.values[len(POSE) :].reshape(-1, len(POSE))

    def correct(self, state: State, now: int) -> State:
        """Return the last tick's `state` with the pose that the feed gives it."""
        if not self._last_tick:
            # The base has stood still so far, so what is known of it is as good as new.
            self._newest = max(self._newest, now)
        wheels = self._wheels
        wheels.append((self._last_tick, state.position))
        self._last_tick = now
        check_age("pose feed", self._newest, now, self._age_limit_s)
        if self._unused is None:
            return state
        while len(wheels) > 1 and wheels[1][0] <= self._newest:
            wheels.popleft()
        then, position = wheels[0]
        if len(wheels) > 1:
            position = position + (wheels[1][1] - position) * (self._newest - then) / (wheels[1][0] - then)
        else:
            position = position + state.velocity * (self._newest - then) * 1e-9
        pose, self._unused = self._body.locate(state.position, position, self._unused), None
        return state._replace(pose=pose)


class Outbox:
    """Passes on each feed's newest reading, no more often than the loop can take it.

    Otherwise a fast feed would queue up, grow old on the way, and hold up a request to stop.
    """

    def __init__(self, send: Callable[[str, Reading], object], period_s: float) -> None:
        self._send, self._gap_ns = send, period_s * 1e9 / 2
        self.waiting: dict[str, Reading] = {}
        self._sent_at: dict[str, int] = {}

    def flush(self, now: int) -> None:
        for kind in list(self.waiting):
            if now - self._sent_at.get(kind, 0) >= self._gap_ns:
                self._sent_at[kind] = now
                self._send(kind, self.waiting.pop(kind))
