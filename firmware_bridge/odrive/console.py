"""Questions and answers on one port. A reply does not name its question, so only their order pairs them."""

import math
import re
from collections.abc import Sequence
from itertools import cycle

from firmware_bridge.driver import PATIENCE_S, TRIES
from firmware_bridge.link import Link, wire_seconds
from firmware_bridge.odrive import codec, firmware

LONGEST_EXCHANGE = 80
# Questions whose answers look like no other that we ask for, nor like each other's.
_FENCES = (
    (codec.read(firmware.VERSION[1]), re.compile(rb"[4-7]")),
    (codec.read(firmware.SERIAL_NUMBER), re.compile(rb"\d{9,}")),
)
# Firmware 0.5 names the axis that it lacks, which makes for more fences, and shorter ones.
_NUMBERED_FENCES = tuple((codec.feedback(n), re.compile(b"invalid motor %d" % n)) for n in range(2, 10))


def same(stored: float | None, value: float) -> bool:
    """A value reads back as a 32-bit float, cut to nine characters."""
    return stored is not None and math.isclose(stored, value, rel_tol=1e-5, abs_tol=2e-6)


class Console:
    """After a question goes unanswered, the next one waits behind a fence that flushes out late replies."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self.in_step = False
        self.received_at = self.asked = 0
        """`asked` counts the questions, so that one who asked can tell whether another has since."""
        self._fences = cycle(_FENCES)
        self._may_overlap = False
        self._fence_answer: re.Pattern[bytes] | None = None
        self._held_back = b""

    def assume_0_5(self) -> None:
        """Use what only the source of that firmware confirms."""
        self._fences, self._may_overlap = cycle(_NUMBERED_FENCES), True

    def ask(self, questions: bytes) -> None:
        self._link.read(0)
        self._fence_answer, self._held_back = None, b""
        if not self.in_step:
            fence, self._fence_answer = next(self._fences)
            self._held_back = b"" if self._may_overlap else questions
            questions = codec.SPOILER + fence + (questions if self._may_overlap else b"")
        self.in_step = False
        self.asked += 1
        self._link.write(questions)

    def answers(self, shapes: Sequence[re.Pattern[bytes]], deadline: int) -> list[bytes] | None:
        """Return one reply of each shape, in order. Replies of another shape are passed over."""
        fence = [self._fence_answer] if self._fence_answer else []
        if self._held_back:
            if not self._await(fence, deadline):
                return None
            self._link.write(self._held_back)
            fence = []
        found = self._await([*fence, *shapes], deadline)
        self.in_step = found is not None
        return found[len(fence) :] if found else None

    def value(self, deadline: int) -> float | None:
        """Return the answer to a question about one property."""
        found = self.answers([codec.VALUE], deadline)
        return float(found[0]) if found and not found[0].startswith(b"invalid") else None

    def read(self, path: str, tries: int = TRIES) -> float | None:
        for _ in range(tries):
            patience_s = (PATIENCE_S + wire_seconds(LONGEST_EXCHANGE, self._link.baud)) * (2 - self.in_step)
            self.ask(codec.read(path))
            value = self.value(self._link.now() + round(patience_s * 1e9))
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
