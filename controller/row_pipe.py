"""The pipe that carries rows out of the loop. It imports little, so that the logger starts quickly."""

import fcntl
import os
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

PIPE_BYTES = 2**20


class RowSender:
    """Never waits: a row that does not fit is dropped whole, and counted."""

    def __init__(self, descriptor: int) -> None:
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        os.set_blocking(descriptor, False)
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
        os.set_blocking(descriptor, False)
        self._descriptor, self._dtype = descriptor, dtype
        self._tail = b""
        self.ended = False

    def receive(self) -> NDArray[np.void]:
        data = self._tail
        with suppress(BlockingIOError):
            data += (arrived := os.read(self._descriptor, PIPE_BYTES))
            self.ended = not arrived
        count = len(data) // self._dtype.itemsize
        self._tail = data[count * self._dtype.itemsize :]
        return np.frombuffer(data, self._dtype, count)

    def close(self) -> None:
        os.close(self._descriptor)
