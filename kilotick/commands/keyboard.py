"""A key that stops the robot."""

import os
import select
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

LOOK_EVERY_S = 0.1


@contextmanager
def on_any_key(react: Callable[[], object]) -> Iterator[bool]:
    """Listen in a thread, which a blocked display cannot hold up. Give whether there is a keyboard."""
    if not _in_foreground():
        yield False
        return
    keyboard, done = sys.stdin.fileno(), threading.Event()

    def listen() -> None:
        while not done.is_set():
            if select.select([keyboard], (), (), LOOK_EVERY_S)[0]:
                react()
                return

    settings, listener = termios.tcgetattr(keyboard), threading.Thread(target=listen, daemon=True)
    tty.setcbreak(keyboard)
    listener.start()
    try:
        yield True
    finally:
        done.set()
        listener.join()
        with suppress(termios.error):
            termios.tcsetattr(keyboard, termios.TCSAFLUSH, settings)


def _in_foreground() -> bool:
    """A background job that touched its terminal would be suspended."""
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (OSError, ValueError, AttributeError):
        return False
