"""Cells on an existing Ray cluster, whose nodes all see the sweep's folder at the same path."""

import logging
import os
import signal
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any

import ray
from ray.exceptions import RayError

from controller.signals import on_signals
from firmware_bridge.errors import Refusal
from training.sweep.cell import Cell, CellResult, run_cell
from training.sweep.local import POLL_S, SAVE_PATIENCE_S

CONNECT_PATIENCE_S = 10
STOP = "stop"


@contextmanager
def connected(address: str) -> Iterator[None]:
    # Ray reads some words as an order to start a cluster, and tries a dead address for minutes.
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16) or "/" in host:
        raise Refusal(f"--cluster takes the HOST:PORT of a running Ray cluster's head, not '{address}'")
    # Ray's handler for SIGTERM would outlast the connection.
    with on_signals(lambda: signal.raise_signal(signal.SIGINT), [signal.SIGTERM]):
        try:
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_PATIENCE_S).close()
            ray.init(address, logging_level=logging.ERROR)
        except (OSError, RuntimeError, RayError) as error:
            remedy = "start it with `ray start`, and run the sweep on one of its nodes"
            raise Refusal(f"cannot join the Ray cluster at {address} ({error}): {remedy}") from None
        try:
            yield
        finally:
            ray.shutdown()


def run_on_cluster(
    folder: Path,
    cells: Sequence[Cell],
    jobs: int | None,
    stop: Event,
    on_result: Callable[[Cell, CellResult], object],
    on_steps: Callable[[Cell, int], object],
) -> None:
    """Do as `run_locally` does, while `connected`. Progress and the order to stop travel as files."""
    jobs = jobs or max(int(ray.cluster_resources().get("CPU", 0)), 1)
    task: Any = ray.remote(num_cpus=1, max_calls=0)(_work)
    waiting = deque(enumerate(cells))
    busy: dict[Any, tuple[Cell, Path]] = {}
    unshared = False

    def listen() -> None:
        nonlocal unshared
        for cell, note in busy.values():
            with suppress(OSError, ValueError):
                on_steps(cell, int(note.read_text()))
        for reference in ray.wait(list(busy), timeout=POLL_S)[0]:
            cell, _ = busy.pop(reference)
            try:
                result = ray.get(reference)
            except RayError as error:
                result = CellResult(state="failed", error=str(error).strip())
            if result:
                on_result(cell, result)
            else:
                unshared = True

    with TemporaryDirectory(prefix=".cluster-", dir=folder.absolute(), ignore_cleanup_errors=True) as notes:
        while (waiting or busy) and not (stop.is_set() or unshared):
            while waiting and len(busy) < jobs:
                index, cell = waiting.popleft()
                note, gpus = Path(notes, str(index)), int(cell.settings.device != "cpu")
                busy[task.options(num_gpus=gpus).remote(cell, note, Path.cwd())] = cell, note
            listen()
        Path(notes, STOP).touch()
        deadline = time.monotonic() + SAVE_PATIENCE_S
        while any(note.exists() for _, note in busy.values()) and time.monotonic() < deadline:
            listen()
    if unshared:
        raise Refusal(f"a node cannot write to {folder.absolute()}: choose a folder that all nodes share")


def _work(cell: Cell, note: Path, working_folder: Path) -> CellResult | None:
    """Return None on a node that lacks the sweep's folder."""

    def tell(steps: int) -> None:
        note.write_text(str(steps))
        if note.with_name(STOP).exists():
            signal.raise_signal(signal.SIGTERM)

    try:
        note.write_text("0")
    except OSError:
        return None
    # The paths of a user's task or environment may be relative.
    with suppress(OSError):
        os.chdir(working_folder)
    return run_cell(cell, 0, tell)
