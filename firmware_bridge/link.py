"""A serial port that never blocks past a deadline."""

import errno
import os
import termios
import time
from contextlib import suppress
from typing import Protocol

import serial

from firmware_bridge.arrivals import Arrivals
from firmware_bridge.errors import Fault, Refusal

READ_SIZE = 4096
BITS_PER_BYTE = 10
NO_SUCH_PORT = "there is no such device. Check the cable, and look in /dev/serial/by-id"


class Link(Protocol):
    """Bytes to and from one bus. Times are integer nanoseconds on the link's own monotonic clock."""

    name: str
    baud: int
    spin_ns: int
    """A read stays awake this long, so that the reply finds the processor's caches warm."""

    def now(self) -> int: ...

    def write(self, frame: bytes) -> None:
        """Queue a whole frame at once, or raise Fault."""

    def read(self, deadline: int) -> bytes:
        """Return bytes as soon as there are any, or none once `deadline` has passed."""

    def drop_output(self) -> None:
        """Forget whatever has been queued and not yet sent."""

    def close(self) -> None: ...


def wire_seconds(byte_count: float, baud: int) -> float:
    return byte_count * BITS_PER_BYTE / baud


def open_port(device: str, baud: int) -> serial.Serial:
    try:
        port = serial.Serial(device, baud, timeout=0, exclusive=True)
    except (OSError, ValueError, termios.error) as error:
        raise Refusal(f"cannot open port {device}: {_why_not(error)}") from None
    # Takes an FTDI adapter from 16 ms to 1 ms. Other ports have no such flag.
    with suppress(ValueError):
        port.set_low_latency_mode(True)
    return port


class SerialLink:
    """pyserial opens and configures the port. Its reads and writes can outlast a tick, so ours are used."""

    now = staticmethod(time.monotonic_ns)

    def __init__(self, device: str, baud: int) -> None:
        self.name, self.baud, self.spin_ns = device, baud, 0
        self._port = open_port(device, baud)
        self._descriptor = self._port.fileno()
        self._arrivals = Arrivals()
        self._arrivals.watch(self._descriptor)

    def write(self, frame: bytes) -> None:
        try:
            written = os.write(self._descriptor, frame)
        except BlockingIOError:
            written = 0
        except OSError:
            raise self._unplugged() from None
        if written != len(frame):
            raise Fault(f"port {self.name} is jammed: it takes no more bytes")

    def read(self, deadline: int) -> bytes:
        if not self._arrivals.wait(deadline, self.spin_ns):
            return b""
        try:
            data = os.read(self._descriptor, READ_SIZE)
        except OSError:
            data = b""
        if not data:
            raise self._unplugged()
        return data

    def drop_output(self) -> None:
        try:
            self._port.reset_output_buffer()
        except (OSError, termios.error):
            raise self._unplugged() from None

    def close(self) -> None:
        self._arrivals.close()
        self._port.close()

    def _unplugged(self) -> Fault:
        return Fault(f"port {self.name} was unplugged")


def _why_not(error: Exception) -> str:
    causes = {
        errno.ENOENT: NO_SUCH_PORT,
        errno.EACCES: "permission denied. Join the dialout group and log in again",
        errno.EAGAIN: "it is busy. Stop the other program that is using it",
        errno.EBUSY: "it is busy. Stop the other program that is using it",
    }
    return causes.get(getattr(error, "errno", 0), f"it is not a serial port at this baud rate ({error})")
