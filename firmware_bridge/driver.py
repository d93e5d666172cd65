"""The host's side of a bus: what the loop needs from any kind of motor driver."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from firmware_bridge.device import Device
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.link import Link, wire_seconds
from firmware_bridge.motors import Array, Motor, ServoModel

TRIES = 5
PATIENCE_S = 0.025
"""How long set-up waits for a reply. It covers the 16 ms for which a USB adapter may hold one back."""
LARGEST_SAG = 0.3
"""Radians between goal and position beyond which a joint is not holding but blocked, or on its way."""
MOST_UNANSWERED = 50


@dataclass(frozen=True)
class Found:
    """A motor that answered a scan. What its protocol cannot tell is None."""

    id: int
    model: str
    volts: float | None = None
    celsius: float | None = None


class Unanswered:
    """Health polls in a row that brought no answer. Without one, a restart or a trip would go unseen."""

    def __init__(self) -> None:
        self._count = 0

    def note(self, answer: object | None) -> None:
        self._count = self._count + 1 if answer is None else 0
        if self._count >= MOST_UNANSWERED:
            raise Fault("the motors' health polls go unanswered: lower the rate, or check the cable")


class Driver(ABC):
    """The motors on one port. Counts, signs and offsets end here: every array is in SI joint units.

    A tick calls `request`, `receive`, `decode`, `encode`, `send` and now and then `check_health`.
    `decode` and `encode` must change nothing, because the loop also calls them to warm its caches.
    Raise Refusal before torque and Fault after it.
    """

    device: ClassVar[type[Device]]
    """The other side of the protocol, for the emulator."""
    bauds: ClassVar[tuple[int, ...]]
    ids: ClassVar[range]
    models: ClassVar[tuple[ServoModel, ...]]
    has_watchdog: ClassVar[bool] = True
    polls_alarms: ClassVar[bool] = False
    """True where an alarm shows only in `check_health`, and not in every reply."""
    round_trips: ClassVar[float] = 2
    """How long the busiest tick keeps the bus, in round trips of a state request."""

    def __init__(self, link: Link, motors: Sequence[Motor]) -> None:
        self.link = link
        self.motors = motors
        self.received_at = 0
        self.send_waited = 0
        """Nanoseconds for which the last `send` had to leave the line silent. That counts as bus time."""

    @classmethod
    def check_settings(cls, motors: Sequence[Motor], baud: int, watchdog_s: float) -> None:
        """Raise ValueError for what this bus can never do, before any port is opened."""
        if baud not in cls.bauds:
            raise ValueError(f"baud {baud} is not one of {', '.join(map(str, cls.bauds))}")
        for motor in motors:
            if motor.id not in cls.ids:
                raise ValueError(f"{motor.name}: id must be {cls.ids[0]} to {cls.ids[-1]}, not {motor.id}")

    @classmethod
    @abstractmethod
    def cycle_bytes(cls, motors: Sequence[Motor]) -> int:
        """Return the bytes that cross the wire in the busiest tick."""

    @classmethod
    def cycle_seconds(cls, motors: Sequence[Motor], baud: int) -> float:
        """Return the least time for which the busiest tick occupies the bus."""
        return wire_seconds(cls.cycle_bytes(motors), baud)

    @classmethod
    def wrap_angle(cls, motor: Motor) -> float | None:
        """Return the shaft angle at which a turning motor's position counter wraps, for `hil` to cross."""
        return None

    @classmethod
    def scan(cls, link: Link) -> list[Found]:
        """Return the motors that answer at the link's baud rate. Write nothing to them."""
        return []

    def release(self) -> None:
        """Switch torque off and read that back. An arm falls, so only the operator may ask for this."""
        raise Refusal(f"the driver on {self.link.name} cannot switch torque off: cut the motors' power")

    def cut(self, motor: Motor) -> None:
        """Switch off one motor that runs away from its hold. A bus that can leaves the others holding."""
        self.release()

    @abstractmethod
    def connect(self) -> None:
        """Confirm that the motors are the described ones and fit to run. Write nothing to them."""

    @abstractmethod
    def enable(self, watchdog_s: float) -> None:
        """Make every goal harmless, then switch torque on and arm the watchdog. Read all of it back."""

    @abstractmethod
    def goals(self) -> Array:
        """Return the position that each joint in position mode holds. Motion starts from there."""

    @abstractmethod
    def request(self) -> None:
        """Drop stale input and ask for the state."""

    @abstractmethod
    def receive(self, deadline: int) -> bytes | None:
        """Wait for an intact reply to the last request. Set `received_at` when its last byte is read."""

    @abstractmethod
    def decode(self, reply: bytes) -> Array:
        """Return positions, velocities and efforts as three rows. Raise Fault for an alarm."""

    @abstractmethod
    def encode(self, command: Array, harmless: bool = False) -> bytes:
        """Return the frame for a command. A harmless one is as long, and no motor acts on it."""

    def send(self, frame: bytes) -> None:
        self.link.write(frame)

    def keep_alive(self) -> None:  # noqa: B027
        """Feed a watchdog that would cut torque while other buses are stopped. Change nothing else."""

    @abstractmethod
    def check_health(self, deadline: int) -> None:
        """Poll the next item of a rotation that shows resets, trips and lost commands. Raise Fault on one."""

    @abstractmethod
    def hold(self, position: Array) -> list[str]:
        """Hold `position` (joints in velocity mode: zero speed) with torque on, and read that back.

        Return a complaint for each motor that did not confirm. Leave those motors' watchdogs armed.
        """

    @abstractmethod
    def silent_motors(self) -> list[Motor]:
        """Return the motors that do not answer when asked one at a time."""
