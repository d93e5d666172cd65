"""The bench in a process of its own, in real time, behind pseudo-terminals."""

import fcntl
import gc
import os
import select
import struct
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

import serial
from serial.serialposix import TCGETS2

from controller.body import State
from controller.process import Child
from controller.realtime import LOOP_PRIORITY, pin, raise_priority
from controller.robot import Robot
from controller.robot_file import load_robot, with_plant
from firmware_bridge.link import READ_SIZE
from sim.bench import Bench, Wire

TERMIOS2 = struct.Struct("40xI")
"""The output speed is the last field of the kernel's struct termios2."""


class Emulator:
    """Emulated motors that any serial client can open at `port`. `plant` makes them differ from the file."""

    def __init__(
        self, robot: Robot | str | Path, plant: Mapping[str, float] | None = None, seed: int = 0
    ) -> None:
        described = with_plant(load_robot(robot), plant)
        self._asking = threading.Lock()
        self._child = Child(f"{__name__}:_serve", "emulator")
        self._child.send((described, seed))
        try:
            self.ports: list[str] = self._child.receive()
        except BaseException:
            self.close()
            raise
        self.port = self.ports[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def truth(self, time_ns: int | None = None) -> State:
        """Return the simulator's own state: now, or at a monotonic time within the last minute."""
        with self._asking:
            self._child.send(time.monotonic_ns() if time_ns is None else time_ns)
            state: State = self._child.receive()
        return state

    def close(self) -> None:
        self._child.close()


class _Terminal:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.descriptor, client_end = os.openpty()
        os.set_blocking(self.descriptor, False)
        self.name = os.ttyname(client_end)
        # Keeping the client's end open makes it raw, and spares us an error whenever a client leaves.
        self._client_end = serial.Serial(self.name, wire.device.baud)
        os.close(client_end)

    def listen(self) -> None:
        with suppress(BlockingIOError):
            data, now = os.read(self.descriptor, READ_SIZE), time.monotonic_ns()
            settings = fcntl.ioctl(self._client_end.fileno(), TCGETS2, bytes(TERMIOS2.size))
            # At another baud rate a motor hears only noise.
            if TERMIOS2.unpack(settings)[0] == self.wire.device.baud:
                self.wire.carry(data, now)

    def speak(self, now: int) -> None:
        if data := self.wire.due(now):
            with suppress(BlockingIOError):
                os.write(self.descriptor, data)


def _serve(connection: "Connection[Any, Any]") -> None:
    bench = Bench(*connection.recv())
    terminals = {terminal.descriptor: terminal for terminal in map(_Terminal, bench.wires)}
    gc.freeze()
    # Real motors do not share the host's processor, so stay off the loop's core and ahead of other work.
    pin(min(os.sched_getaffinity(0)))
    raise_priority(LOOP_PRIORITY - 1)
    bench.advance(time.monotonic_ns())
    connection.send([terminal.name for terminal in terminals.values()])
    watched = [*terminals, connection.fileno()]
    while True:
        replies_due = [wire.outbox[0][0] for wire in bench.wires if wire.outbox]
        # A physics step must not make a reply late, unless the reply is a whole step away.
        wake_at = min(*replies_due, bench.next_step_at + bench.step_ns) if replies_due else bench.next_step_at
        for descriptor in select.select(watched, (), (), max(wake_at - time.monotonic_ns(), 0) * 1e-9)[0]:
            if descriptor in terminals:
                terminals[descriptor].listen()
            else:
                connection.send(bench.truth(connection.recv()))
        now = time.monotonic_ns()
        for terminal in terminals.values():
            terminal.speak(now)
        if now >= bench.next_step_at + bench.step_ns * any(wire.outbox for wire in bench.wires):
            bench.advance(now)
