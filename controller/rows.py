"""The record of one tick, and the pipe that carries records out of the loop."""

import fcntl
import os
from contextlib import suppress
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from controller.body import State

Rows: TypeAlias = NDArray[np.void]
PIPE_BYTES = 2**20


class Ending(IntEnum):
    NONE = 0
    TIME_LIMIT = 1
    TERMINATED = 2
    NEW_GOAL = 3
    STOPPED = 4
    FAULT = 5
    ARRIVED = 6

    @property
    def is_complete(self) -> bool:
        return self in (Ending.TIME_LIMIT, Ending.TERMINATED, Ending.ARRIVED)


def row_type(joints: int, goals: int, observations: int, actions: int) -> np.dtype[np.void]:
    """Widest fields first and no padding, which makes a row a valid CDR message as it stands."""
    fields: list[Any] = [("time_ns", "<i8"), ("slot", "<i8")]
    fields += [(name, "<f8", (joints,)) for name in ("position", "velocity", "effort", "last_applied")]
    fields += [("pose", "<f8", (3,)), ("goal", "<f8", (goals,))]
    fields += [(name, "<f8", (joints,)) for name in ("applied", "command")]
    fields += [("observation", "<f4", (observations,)), ("action", "<f4", (actions,))]
    fields += [(f"{name}_us", "<f4") for name in ("inference", "compute", "bus", "lateness", "age")]
    fields += [("episode", "<u4"), ("acting", "u1"), ("ending", "u1")]
    return np.dtype(fields)


def state_of(rows: Rows | np.void) -> State:
    return State(rows["position"], rows["velocity"], rows["effort"], rows["last_applied"], rows["pose"])


def none_lost(rows: Rows, period_s: float) -> NDArray[np.bool_]:
    """Say for each row but the first whether the one before it is the tick before it."""
    follows = (np.diff(rows["slot"]) == 1) | (rows["lateness_us"][1:] > period_s * 1e6)
    whole: NDArray[np.bool_] = follows & (rows["last_applied"][1:] == rows["applied"][:-1]).all(-1)
    return whole


def open_pipe() -> tuple[int, int]:
    reading, writing = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    os.set_blocking(writing, False)
    os.set_blocking(reading, False)
    return reading, writing


class RowSender:
    """Never waits: a row that does not fit is dropped whole, and counted."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._unsent = b""
        self.dropped = 0

    def send(self, row: bytes) -> bool:
        # A row larger than the pipe's atomic size may go in part. Its rest goes before any other row.
        if self._unsent:
            self._unsent = self._unsent[self._write(self._unsent) :]
        if self._unsent or not (written := self._write(row)):
            self.dropped += 1
            return False
        self._unsent = row[written:]
        return True

    def close(self) -> None:
        self.dropped += bool(self._unsent)
        os.close(self._descriptor)

    def _write(self, data: bytes) -> int:
        try:
            return os.write(self._descriptor, data)
        except (BlockingIOError, BrokenPipeError):
            return 0


class RowReceiver:
    """Polled on a timer. A reader that waited on the pipe would cost the loop a wake-up on every tick."""

    def __init__(self, descriptor: int, dtype: np.dtype[np.void]) -> None:
        self._descriptor, self._dtype = descriptor, dtype
        self._tail = b""
        self.ended = False

    def receive(self) -> Rows:
        data = self._tail
        with suppress(BlockingIOError):
            data += (arrived := os.read(self._descriptor, PIPE_BYTES))
            self.ended = not arrived
        count = len(data) // self._dtype.itemsize
        self._tail = data[count * self._dtype.itemsize :]
        return np.frombuffer(data, self._dtype, count)

    def close(self) -> None:
        os.close(self._descriptor)
