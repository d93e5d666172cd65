"""A twin of the loop's process that stops the robot if the loop dies or freezes.

It is forked, so it holds the open ports and runs the loop's own stop, from the last row that was sent.
"""

import mmap
import os
import select
import signal
import socket
import time
from contextlib import suppress

import numpy as np

from controller.realtime import LOOP_PRIORITY, drop_priority, lock_memory, raise_priority
from controller.signals import ignore_ending_signals

LEAD_S = 0.02
"""How long before the motors' watchdog the guardian acts, since some watchdogs cut torque."""
SLOW_WORK_NS = 10_000_000_000
LOOK_EVERY_S = 0.005


class Guardian:
    def __init__(self, dtype: np.dtype[np.void], watchdog_s: float) -> None:
        shared = mmap.mmap(-1, 16 + 2 * dtype.itemsize)
        self._counters = memoryview(shared)[:16].cast("q")
        # Two rows in turn, so that one is whole however the loop dies.
        self._rows = [memoryview(shared)[16 + n * dtype.itemsize :][: dtype.itemsize] for n in range(2)]
        self._dtype = dtype
        self._patience = round((watchdog_s - LEAD_S) * 1e9)
        self.pid = 0

    @property
    def ticks(self) -> int:
        return self._counters[1]

    @property
    def last_row(self) -> np.void | None:
        return np.frombuffer(bytes(self._rows[self.ticks % 2]), self._dtype)[0] if self.ticks else None

    def fork(self, cores: set[int]) -> str | None:
        """Return None in the loop at once. In the guardian, return the cause once the loop is gone."""
        loop_pid = os.getpid()
        ours, theirs = socket.socketpair()
        self.beat(slow_work=True)
        self.pid = os.fork()
        self.lifeline, other_end = (ours, theirs) if self.pid else (theirs, ours)
        other_end.close()
        if self.pid:
            self.lifeline.recv(1)
            return None
        os.setpgid(0, 0)
        ignore_ending_signals()
        os.sched_setaffinity(0, cores)
        lock_memory()
        raise_priority(LOOP_PRIORITY + 1)
        with suppress(OSError):
            self.lifeline.send(b".")
        return self._watch(loop_pid)

    def beat(self, slow_work: bool = False) -> None:
        """Promise another beat soon, or, for set-up and the final hold, within a generous time."""
        self._counters[0] = time.monotonic_ns() + (SLOW_WORK_NS if slow_work else self._patience)

    def note(self, row: bytes) -> None:
        self._rows[(self.ticks + 1) % 2][:] = row
        self._counters[1] += 1

    def dismiss(self) -> None:
        """The robot is at rest. Wait until the guardian has let go of the ports."""
        if self.pid:
            drop_priority(self.pid)
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)

    def _watch(self, loop_pid: int) -> str:
        while not select.select([self.lifeline], (), (), LOOK_EVERY_S)[0]:
            if time.monotonic_ns() > self._counters[0]:
                # A loop that woke up again would be a second writer on the bus.
                os.kill(loop_pid, signal.SIGKILL)
                return "the loop froze, and the guardian stopped the robot"
        return "the loop process died, and the guardian stopped the robot"
