"""Helper processes that start clean: no copy of the caller's threads, heap or main module."""

import os
import socket
import subprocess
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from firmware_bridge.errors import Fault, Refusal

PACKAGES = Path(__file__).parents[1]
EXIT_PATIENCE_S = 10


class Child:
    """Runs `module:function` in a new interpreter. The function gets its end of `connection`.

    The child has its own session, so the terminal's Ctrl-C and Ctrl-Z reach only the parent, which
    decides what they mean. When the parent dies, the child reads end-of-file.
    """

    def __init__(self, target: str, role: str, descriptors: Sequence[int] = ()) -> None:
        self._role = role
        ours, theirs = socket.socketpair()
        # -P keeps the working folder, which may hold a user's own sim.py, off the import path.
        start = f"import sys; sys.path.append({str(PACKAGES)!r}); from {__name__} import serve; serve()"
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", start, target, str(theirs.fileno())],
                pass_fds=[theirs.fileno(), *descriptors],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
        self.connection: Connection[Any, Any] = Connection(ours.detach())

    def send(self, message: Any) -> None:
        # A child that has ended is reported by the next `receive`, along with its last words.
        with suppress(OSError):
            self.connection.send(message)

    def receive(self) -> Any:
        """Return the child's next message, or raise the error that ended it."""
        try:
            message = self.connection.recv()
        except (EOFError, OSError):
            raise Fault(f"the {self._role} process died (exit status {self.process.wait()})") from None
        if isinstance(message, BaseException):
            raise message
        return message

    def close(self) -> None:
        self.connection.close()
        try:
            self.process.wait(EXIT_PATIENCE_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def serve() -> None:
    connection: Connection[Any, Any] = Connection(int(sys.argv[2]))
    with suppress(EOFError, ConnectionError):
        try:
            resolve_name(sys.argv[1])(connection)
        except (EOFError, ConnectionError):
            raise
        except (Refusal, Fault) as error:
            connection.send(error)
        except Exception:
            connection.send(RuntimeError(f"{sys.argv[1]} failed:\n{traceback.format_exc()}"))
