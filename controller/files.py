"""Writing files so that neither a crash nor a second writer leaves half of one."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from firmware_bridge.errors import Refusal


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """After a crash, `path` is the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def claiming(description: Path) -> Iterator[None]:
    """Keep other processes out of the folder of `description`. A folder without that file must be empty."""
    folder = description.parent
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refusal(f"another process is working in {folder}: wait, or choose another folder") from None
        if not description.exists() and any(path.suffix != ".partial" for path in folder.iterdir()):
            raise Refusal(f"{folder} holds other files: choose a new or empty folder")
        yield
    finally:
        os.close(descriptor)
