"""The motor's side of a bus, without I/O or physics: bytes in, bytes and shaft goals out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from firmware_bridge.motors import Mode, Motor


@dataclass
class Shaft:
    """Where firmware meets mechanics. Angles are the shaft's own, before the joint's sign and zero."""

    position: float = 0.0
    velocity: float = 0.0
    torque: float = 0.0
    mode: Mode | None = None
    """None while torque is off."""
    goal: float = 0.0


@dataclass(frozen=True)
class Reply:
    data: bytes
    delay_s: float = 0.0
    """Silence on the line before the first byte."""


class Device(ABC):
    """All the emulated motors on one port. The emulator fills in each shaft's measurements."""

    def __init__(self, motors: Sequence[Motor], shafts: Sequence[Shaft], baud: int) -> None:
        self.motors, self.shafts, self.baud = motors, shafts, baud
        self.silent: set[int] = set()
        """Faults to play: these motors, by index, neither hear nor answer."""
        self.ignores_goals = False
        """Goals are acknowledged where the protocol does that, and dropped."""
        self.ignores_watchdog = False
        """Likewise the setting that arms the watchdog."""

    @abstractmethod
    def receive(self, data: bytes, now: float) -> list[Reply]:
        """Take bytes that finished arriving at `now`, in seconds, and return the replies in wire order."""

    @abstractmethod
    def advance(self, now: float) -> None:
        """Let time pass, whether or not the host speaks. Watchdogs run here."""

    @abstractmethod
    def raise_alarm(self, index: int) -> None:
        """Overheat one motor."""

    @abstractmethod
    def brown_out(self, index: int) -> None:
        """Restart one motor, or the board that drives it, as a dip in the supply would."""
