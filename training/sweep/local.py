"""Cells on this machine, in processes that each take one cell after another."""

import os
import signal
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait
from threading import Event
from typing import Any

from controller.process import Child
from firmware_bridge.errors import Fault
from training.sweep.cell import Cell, CellResult, run_cell

POLL_S = 0.2
SAVE_PATIENCE_S = 60
"""A run finishes the evaluation that it is in before it saves."""


def run_locally(
    cells: Sequence[Cell],
    jobs: int | None,
    stop: Event,
    on_result: Callable[[Cell, CellResult], object],
    on_steps: Callable[[Cell, int], object],
) -> None:
    """Start the cells in order. Once `stop` is set, those under way save themselves and no other starts."""
    cores = len(os.sched_getaffinity(0))
    jobs = min(jobs or cores, len(cells))
    simulators = int(2 * jobs <= cores)
    waiting = deque(cells)
    idle: list[Child] = []
    busy: dict[Child, Cell] = {}

    def listen() -> None:
        ready = wait([child.connection for child in busy], POLL_S)
        for child in [child for child in busy if child.connection in ready]:
            try:
                message = child.receive()
            except Fault as death:
                child.close()
                cell = busy.pop(child)
                if not stop.is_set():
                    on_result(cell, CellResult(state="failed", error=str(death)))
                continue
            if isinstance(message, CellResult):
                idle.append(child)
                on_result(busy.pop(child), message)
            else:
                on_steps(busy[child], message)

    with ExitStack() as children:
        while (waiting or busy) and not stop.is_set():
            while waiting and len(busy) < jobs:
                if not idle:
                    idle.append(Child(f"{__name__}:_work", "training"))
                    children.callback(idle[0].close)
                child = idle.pop()
                busy[child] = waiting.popleft()
                child.send((busy[child], simulators))
            listen()
        for child in busy:
            child.process.terminate()
        deadline = time.monotonic() + SAVE_PATIENCE_S
        while busy and time.monotonic() < deadline:
            listen()


def _work(connection: "Connection[Any, Any]") -> None:
    def tell(steps: int) -> None:
        try:
            connection.send(steps)
        except OSError:
            # The sweep is gone. Training answers the signal by saving.
            signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while True:
            cell, simulators = connection.recv()
            connection.send(run_cell(cell, simulators, tell))
