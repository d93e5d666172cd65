"""Time for the loop: a clock that is passed in, and slots at absolute deadlines."""

import time
from collections.abc import Callable
from typing import Protocol

SPIN_NS = 100_000
REHEARSAL_NS = 500_000
COLD_PERIOD_NS = 4_000_000
"""A processor that sleeps this long has lost its caches, and the same code takes several times longer."""
LEAD_SHARE = 8
"""A faster loop spins or rehearses for at most this part of its period at a time."""


class Clock(Protocol):
    def now(self) -> int:
        """Return monotonic nanoseconds."""

    def sleep_until(self, deadline: int, spin: int = 0) -> None:
        """Return at `deadline`, staying awake for its last `spin` nanoseconds."""


class SystemClock:
    now = staticmethod(time.monotonic_ns)

    def sleep_until(self, deadline: int, spin: int = 0) -> None:
        if (asleep := deadline - spin - time.monotonic_ns()) > 0:
            time.sleep(asleep * 1e-9)
        while time.monotonic_ns() < deadline:
            pass


class Schedule:
    """Slot k is due at start + k periods. Slots that have passed are skipped and counted, never repaid."""

    def __init__(self, clock: Clock, rate_hz: float, rehearse: Callable[[], object]) -> None:
        self._clock, self._rehearse = clock, rehearse
        self.period = round(1e9 / rate_hz)
        self._lead = min(REHEARSAL_NS, self.period // LEAD_SHARE)
        self.quickest_rehearsal = 0
        """Nanoseconds. A rehearsal that cannot end in time is left out."""
        self._start = clock.now()
        self._next_slot = 0
        self.slot = -1
        self.ticks = self.lateness = 0
        self.woke_at = self._start

    @property
    def missed(self) -> int:
        return self.slot + 1 - self.ticks

    @property
    def next_deadline(self) -> int:
        return self._start + self._next_slot * self.period

    def resume(self, start: int, slot: int, ticks: int) -> None:
        """Go on where another process's schedule left off."""
        self._start, self.slot, self._next_slot, self.ticks = start, slot, slot + 1, ticks

    def if_time_allows(self, work: Callable[[], object]) -> None:
        """Where the bus takes most of a tick, work is better done while the next reply is on its way."""
        if self.next_deadline - self._clock.now() > self.period * 2 // 3:
            work()

    def rehearse_before(self, moment: int, passes: int, leads: int = 1) -> bool:
        """With time to spare, rehearse so as to be done by `moment`. Return whether it did."""
        clock, lead = self._clock, leads * self._lead
        if self.quickest_rehearsal >= min(moment - clock.now(), lead):
            return False
        clock.sleep_until(moment - lead)
        # One pass fills the caches, and the branch predictor needs a few more.
        for _ in range(passes):
            started = clock.now()
            self._rehearse()
            if not 0 < clock.now() - started <= moment - clock.now():
                break
        return True

    def wait(self, rehearse: bool = True) -> None:
        clock, deadline = self._clock, self.next_deadline
        cold = rehearse and self.period >= COLD_PERIOD_NS
        if cold and self.rehearse_before(deadline - SPIN_NS, passes=8, leads=2):
            clock.sleep_until(deadline, self.period)
        else:
            clock.sleep_until(deadline, min(SPIN_NS, self._lead))
        self.woke_at = clock.now()
        if not self.ticks:
            deadline = self._start = self.woke_at
        self.lateness = self.woke_at - deadline
        self.slot, into_slot = divmod(self.woke_at - self._start, self.period)
        # After a very late tick the next slot would follow at once, which the motors would feel as a jump.
        self._next_slot = self.slot + (1 if into_slot <= self.period // 2 else 2)
        self.ticks += 1
