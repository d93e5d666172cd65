"""Asking Linux for what a steady loop needs, and saying plainly what it gave."""

import ctypes
import gc
import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from firmware_bridge.errors import Refusal

LOOP_PRIORITY = 50
MCL_CURRENT, MCL_FUTURE = 1, 2
PR_SET_TIMERSLACK = 29


@dataclass(frozen=True)
class Rights:
    priority: bool
    core: int | None
    memory_locked: bool

    def check(self, required: bool) -> None:
        if required and not self.priority:
            raise Refusal(f"safety.require_realtime is set, and the loop has {self}")

    def __str__(self) -> str:
        parts = (
            "SCHED_FIFO" if self.priority else "no real-time priority (allow rtprio in limits.conf)",
            "not pinned" if self.core is None else f"pinned to core {self.core}",
            "memory locked" if self.memory_locked else "memory not locked (raise memlock in limits.conf)",
        )
        return ", ".join(parts)


def enter_realtime() -> Rights:
    """Call once everything is loaded and warm. Processes started afterwards get normal priority."""
    gc.collect()
    gc.freeze()
    gc.disable()
    locked = lock_memory()
    # Interrupts favour the first core.
    core = pin(max(os.sched_getaffinity(0)))
    return Rights(raise_priority(LOOP_PRIORITY), core, locked)


def lock_memory() -> bool:
    # Under a finite limit, locking future pages too would make some later allocation fail.
    unlimited = os.geteuid() == 0 or resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY
    return bool(ctypes.CDLL(None).mlockall(MCL_CURRENT | MCL_FUTURE * unlimited) == 0)


def raise_priority(priority: int) -> bool:
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(priority))
    except OSError:
        # Ordinary processes are woken up to 50 us late unless they ask otherwise.
        ctypes.CDLL(None).prctl(PR_SET_TIMERSLACK, 1, 0, 0, 0)
        return False
    return True


def drop_priority(pid: int = 0) -> None:
    """Setting up and tearing down take tens of milliseconds, which another robot's loop cannot spare."""
    with suppress(OSError):
        os.sched_setscheduler(pid, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK, os.sched_param(0))


@contextmanager
def hurried() -> Iterator[None]:
    raise_priority(LOOP_PRIORITY)
    try:
        yield
    finally:
        drop_priority()


def pin(core: int) -> int | None:
    try:
        os.sched_setaffinity(0, {core})
    except OSError:
        return None
    return core
