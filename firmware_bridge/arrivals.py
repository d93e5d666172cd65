"""Waiting for bytes on serial ports while the processor is busy.

Linux hands a port's bytes over in a kernel worker of ordinary priority. That has two consequences.
Asking an empty port whether it has input blocks until that worker has run, whatever the timeout. And a
worker that loses its turn to a busy process waits for the scheduler's next choice, often 4 ms later.
"""

import select
import time

NAPS = 10
SHORTEST_NAP_NS = 100_000
BLINK_NS = 15_000
"""Even a spin lets go of the core now and then, since the worker may be queued behind it."""


class Arrivals:
    """Reports each port once for each arrival, so read all that it has."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._readers = [self._epoll.fileno()]

    def watch(self, descriptor: int, port: bool = True) -> None:
        """What is not a `port` is reported for as long as it has input."""
        # With an edge trigger the kernel asks a port only after bytes have come.
        self._epoll.register(descriptor, select.EPOLLIN | select.EPOLLET * port)

    def wait(self, deadline: int, spin_ns: int = 0) -> list[int]:
        """Return the descriptors that have input, or none at `deadline`. Stay awake for `spin_ns` first."""
        now = time.monotonic_ns()
        awake_until, nap = now + spin_ns, max((deadline - now) // NAPS, SHORTEST_NAP_NS)
        nap_at = min(now + SHORTEST_NAP_NS, awake_until)
        while not (events := self._epoll.poll(0)) and now < deadline:
            if now >= nap_at:
                # Each nap makes the scheduler choose again. epoll's own timeout is in whole milliseconds.
                asleep = min(deadline - now, BLINK_NS if now < awake_until else nap)
                select.select(self._readers, (), (), asleep * 1e-9)
                nap_at = min(now + SHORTEST_NAP_NS, awake_until)
            now = time.monotonic_ns()
        return [descriptor for descriptor, _ in events]

    def close(self) -> None:
        self._epoll.close()
