"""The rotation of questions that shows a disarmed axis or dropped setpoints."""

from collections.abc import Sequence
from itertools import cycle

from firmware_bridge.driver import Unanswered
from firmware_bridge.errors import Fault
from firmware_bridge.odrive import codec, firmware
from firmware_bridge.odrive.axis import Axis
from firmware_bridge.odrive.console import Console, same

STRIKES = 3
"""One line may be lost to noise, and the next makes up for it."""


class Health:
    """A question is asked in one tick and judged in the next, so that no port waits for another."""

    def __init__(self, console: Console, axes: Sequence[Axis]) -> None:
        self._console, self._axes = console, axes
        polls = [(axis, firmware.STATE) for axis in axes]
        polls += [(axis, firmware.INPUTS[axis.motor.mode]) for axis in axes]
        polls += [(axis, firmware.CONTROL_MODE) for axis in axes if axis.motor.mode == "torque"]
        self._polls, self._poll = cycle(polls), polls[0]
        self._expected = 0.0
        self._answer: float | None = None
        self._question, self._deadline, self._strikes = -1, 0, 0
        self._unanswered = Unanswered()

    def ask(self, last_frame: bytes, deadline: int) -> None:
        if not self._console.in_step or not last_frame:
            return
        axis, name = self._poll = self._poll if self._strikes else next(self._polls)
        setpoint = codec.setpoint_in(last_frame.splitlines()[self._axes.index(axis)])
        fixed = {
            firmware.STATE: firmware.CLOSED_LOOP,
            firmware.CONTROL_MODE: firmware.CONTROL_MODES["torque"],
        }
        self._expected = fixed.get(name, setpoint)
        self._console.ask(codec.read(axis.path(name)))
        self._question, self._deadline = self._console.asked, deadline

    def collect(self) -> None:
        """Take the answer off the line before anything else is asked."""
        if self._question == self._console.asked:
            self._answer, self._question = self._console.value(self._deadline), -1

    def judge(self) -> str | None:
        """Return the property that was wrong, or raise Fault if that cannot be put down to noise."""
        self.collect()
        (axis, name), answer, self._answer = self._poll, self._answer, None
        self._unanswered.note(answer)
        if answer is None:
            return None
        self._strikes = 0 if same(answer, self._expected) else self._strikes + 1
        if self._strikes and name == firmware.STATE:
            raise Fault(f"{axis.motor} lost torque: {axis.complaint()}")
        if self._strikes >= STRIKES:
            raise Fault(f"{axis.motor} answers but takes no goals")
        return name if self._strikes else None
