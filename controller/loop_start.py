"""Starting the loop's process. This imports little, so that a command can do it before its own imports."""

import os
from typing import NamedTuple

from controller.process import Child


class StartedLoop(NamedTuple):
    child: Child
    status_reading: int
    status_writing: int
    """This descriptor is open in the child alone."""


_ahead: list[StartedLoop] = []


def start_ahead() -> None:
    """Let the next loop do its imports meanwhile. If it is never used, it ends with this process."""
    _ahead.append(start_loop())


def start_loop() -> StartedLoop:
    if _ahead:
        return _ahead.pop()
    reading, writing = os.pipe()
    child = Child("controller.loop_process:serve_loop", "loop", [writing])
    os.close(writing)
    return StartedLoop(child, reading, writing)
