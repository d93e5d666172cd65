"""Sync Write has no reply, so restarts, trips and lost goals show only when registers are read back."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from firmware_bridge.driver import Unanswered
from firmware_bridge.errors import Fault
from firmware_bridge.servos.bus import RegisterBus
from firmware_bridge.servos.registers import Register


class Poll(NamedTuple):
    register: Register
    expected: Callable[[], Mapping[int, int]]
    complaint: Callable[[int], str]
    """What to say of a servo that holds this value instead."""
    strikes: int = 1
    """How many wrong readings in a row make a fault."""


class Rotation:
    def __init__(self, bus: RegisterBus, polls: Sequence[Poll], name: Callable[[Sequence[int]], str]) -> None:
        self._bus, self._polls, self._name = bus, deque(polls), name
        self._strikes, self._unanswered = 0, Unanswered()
        self._overdue: Callable[[], None] | None = None

    def check_next(self, deadline: int) -> None:
        """At high rates an answer may come after `deadline`. It is then judged before the next poll."""
        if overdue := self._overdue:
            self._overdue = None
            overdue()
        expected = dict(self._polls[0].expected())
        answer = self._bus.ask_all(list(expected), self._polls[0].register) if expected else None
        if not answer:
            self._judge(expected, {})
        elif (stored := self._bus.wait(deadline, answer)) is not None:
            self._judge(expected, stored)
        else:
            self._overdue = lambda: self._judge(expected, answer(self._bus.heard()))

    def _judge(self, expected: Mapping[int, int], stored: Mapping[int, int] | None) -> None:
        poll = self._polls[0]
        self._unanswered.note(stored)
        if stored is not None:
            wrong = [servo_id for servo_id, value in expected.items() if stored[servo_id] != value]
            self._strikes = self._strikes + 1 if wrong else 0
            if self._strikes >= poll.strikes:
                raise Fault(f"{self._name(wrong)} {poll.complaint(stored[wrong[0]])}")
        # A poll that read wrong keeps its turn until the matter is settled.
        if not self._strikes:
            self._polls.rotate(-1)
