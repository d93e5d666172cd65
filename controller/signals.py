"""Turning Ctrl-C and its relatives into a request, so that work ends at a point of its own choosing."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def on_signals(react: Callable[[], object], numbers: Iterable[int] = ENDING_SIGNALS) -> Iterator[None]:
    # Only the main thread may set handlers, and `nohup` ignores a signal on purpose.
    allowed = numbers if threading.current_thread() is threading.main_thread() else ()
    wanted = [n for n in allowed if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda *_: react()) for number in wanted}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def ignore_ending_signals() -> None:
    """For helpers that must outlive the loop. A service manager signals every process at once."""
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
