"""The motors' end of a serial port: a pseudo-terminal, or a real device."""

import fcntl
import os
import struct
import time
from contextlib import suppress

import serial
from serial.serialposix import TCGETS2

from firmware_bridge.errors import Fault
from firmware_bridge.link import READ_SIZE, open_port
from sim.wire import Wire

TERMIOS2 = struct.Struct("40xI")
"""The output speed is the last field of the kernel's struct termios2."""


class Terminal:
    """`tick_bytes` is the most that crosses the wire in one tick."""

    def __init__(self, wire: Wire, device: str | None, tick_bytes: int) -> None:
        self.wire, self._tick_bytes = wire, tick_bytes
        if device:
            self._port, wire.paced = open_port(device, wire.device.baud), False
            self.name, self.descriptor = device, os.dup(self._port.fileno())
            return
        self.descriptor, client_end = os.openpty()
        os.set_blocking(self.descriptor, False)
        self.name = os.ttyname(client_end)
        # Keeping the client's end open makes it raw, and spares us an error whenever a client leaves.
        self._port = serial.Serial(self.name, wire.device.baud)
        os.close(client_end)

    def listen(self) -> None:
        try:
            data, now = os.read(self.descriptor, READ_SIZE), time.monotonic_ns()
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            raise Fault(f"port {self.name} was unplugged")
        settings = fcntl.ioctl(self._port.fileno(), TCGETS2, bytes(TERMIOS2.size))
        # At another baud rate a motor hears only noise. A real wire sees to that itself.
        if not self.wire.paced or TERMIOS2.unpack(settings)[0] == self.wire.device.baud:
            # Several ticks' bytes at once were held up in the kernel. A real wire had carried them meanwhile.
            self.wire.carry(data, now, held_up=len(data) > self._tick_bytes)

    def speak(self, now: int) -> None:
        if data := self.wire.due(now):
            with suppress(BlockingIOError):
                os.write(self.descriptor, data)

    def close(self) -> None:
        self.wire.outbox.clear()
        self._port.close()
        os.close(self.descriptor)
