"""Questions and answers on one port. A reply does not name its question, so only their order pairs them."""

import math
import re
from collections.abc import Sequence
from itertools import cycle

from firmware_bridge.link import Link, wire_seconds
from firmware_bridge.odrive import codec, firmware

TRIES = 5
PATIENCE_S = 0.025
"""Covers the 16 ms for which a USB adapter may hold a reply back."""
LONGEST_EXCHANGE = 200
# Questions whose answers look like no other that we ask for, nor like each other's.
_FENCES = (
    (codec.read(firmware.VERSION[1]), re.compile(rb"[4-7]")),
    (codec.read(firmware.SERIAL_NUMBER), re.compile(rb"\d{9,}")),
)


def same(stored: float | None, value: float) -> bool:
    """A value reads back as a 32-bit float, cut to nine characters."""
    return stored is not None and math.isclose(stored, value, rel_tol=1e-5, abs_tol=2e-6)


class Console:
    """After a question goes unanswered, the next one waits behind a fence that flushes out late replies."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self.in_step = False
        self.received_at = 0
        self._fences = cycle(_FENCES)
        self._behind_fence: tuple[re.Pattern[bytes], bytes] | None = None

    def ask(self, questions: bytes) -> None:
        self._link.read(0)
        self._behind_fence = None
        if self.in_step:
            self._link.write(questions)
        else:
            fence, answer = next(self._fences)
            self._link.write(codec.SPOILER + fence)
            self._behind_fence = answer, questions
        self.in_step = False

    def answers(self, shapes: Sequence[re.Pattern[bytes]], deadline: int) -> list[bytes] | None:
        """Return one reply of each shape, in order. Replies of another shape are passed over."""
        if self._behind_fence:
            answer, questions = self._behind_fence
            if not self._await([answer], deadline):
                return None
            self._link.write(questions)
        found = self._await(shapes, deadline)
        self.in_step = found is not None
        return found

    def poll(self, path: str, deadline: int) -> float | None:
        self.ask(codec.read(path))
        found = self.answers([codec.VALUE], deadline)
        return float(found[0]) if found and not found[0].startswith(b"invalid") else None

    def read(self, path: str, tries: int = TRIES) -> float | None:
        for _ in range(tries):
            patience_s = (PATIENCE_S + wire_seconds(LONGEST_EXCHANGE, self._link.baud)) * (2 - self.in_step)
            value = self.poll(path, self._link.now() + round(patience_s * 1e9))
            if self.in_step:
                return value
        return None

    def write_confirmed(self, path: str, value: float, command: bytes = b"") -> bool:
        """Write a property, or send the command that sets it, until it reads back."""
        for _ in range(TRIES):
            self.tell(command or codec.write(path, value))
            if same(self.read(path, tries=1), value):
                return True
        return False

    def ensure(self, path: str, value: float) -> bool:
        """Write only a value that differs. Writing the control mode resets the position setpoint."""
        return same(self.read(path, tries=2), value) or self.write_confirmed(path, value)

    def tell(self, commands: bytes) -> None:
        self._link.write(commands if self.in_step else codec.SPOILER + commands)

    def _await(self, shapes: Sequence[re.Pattern[bytes]], deadline: int) -> list[bytes] | None:
        found: list[bytes] = []
        tail = b""
        while data := self._link.read(deadline):
            self.received_at = self._link.now()
            texts, tail = codec.split_replies(tail + data)
            for text in texts:
                if shapes[len(found)].fullmatch(text):
                    found.append(text)
                    if len(found) == len(shapes):
                        return found
            if self.received_at > deadline:
                break
        return None
