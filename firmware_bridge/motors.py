"""Servo models, and how one motor is mounted on one joint."""

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.floating]
Mode: TypeAlias = Literal["position", "velocity", "torque"]

RPM = math.tau / 60


@dataclass(frozen=True)
class ServoModel:
    """A geared motor with its controller, seen from the output shaft, in SI units."""

    name: str
    protocol: str
    number: int
    """What the servo answers when asked for its model."""
    stall_torque: float
    no_load_speed: float
    full_drive_error: float
    """The position error at which the factory gains apply the whole supply voltage."""
    position_step: float
    velocity_step: float
    torque_step: float
    modes: tuple[Mode, ...] = ("position", "velocity", "torque")
    time_constant: float = 0.015
    """Seconds for the bare rotor to reach speed. An estimate where the maker gives no rotor inertia."""
    speed_gain: float = 0.0
    """The speed loop's proportional gain, in multiples of `damping`. Above 4 the simulation is unstable."""
    any_motor: bool = False
    """True for a driver board, whose torque and speed are those of the motor that the user wires to it."""
    ids: range | None = None
    """The ids that this model has, where they are fewer than its protocol allows."""

    def driving(self, max_torque: float, max_speed: float) -> "ServoModel":
        """Return a board's figures with a motor that still has a third of `max_torque` at `max_speed`."""
        return replace(self, stall_torque=max_torque, no_load_speed=1.5 * max_speed)

    @property
    def damping(self) -> float:
        """Torque lost to back-EMF for each rad/s."""
        return self.stall_torque / self.no_load_speed

    @property
    def rotor_inertia(self) -> float:
        return self.damping * self.time_constant

    def command_step(self, mode: Mode) -> float:
        steps = {"position": self.position_step, "velocity": self.velocity_step, "torque": self.torque_step}
        return steps[mode]


@dataclass(frozen=True)
class Motor:
    """One driven joint as its bus sees it: joint angle = sign * (shaft angle - zero)."""

    name: str
    id: int
    model: ServoModel
    mode: Mode = "position"
    sign: int = 1
    zero: float = 0.0
    lower: float = -math.inf
    upper: float = math.inf
    max_speed: float = math.inf
    max_torque: float = math.inf
    gear_ratio: float = 1.0
    """Motor turns for each turn of the shaft, for boards that count at the motor."""
    counts_per_turn: int | None = None
    """Of the motor's encoder, for boards that cannot tell."""
    brake: bool = False
    """Whether a brake holds the joint when torque is lost."""

    def __str__(self) -> str:
        return f"servo {self.id} ({self.name})"
