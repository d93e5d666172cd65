"""Finding each joint's sign, zero and travel while a person moves the robot with its torque off."""

import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from controller.bringup.directions import direction
from controller.bringup.mounting import STOP_MARGIN, Mounting, urdf_stops
from controller.drives import Drives
from controller.preflight import PROBE_PATIENCE_NS
from controller.robot import Robot
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.motors import Array

TRIES = 3
READ_TRIES = 5
CLEAR_TURN = 0.15
"""Radians that tell a deliberate turn from play and sag."""
LEAST_TRAVEL = 0.3
SAME_TRAVEL = 0.1
"""A sweep that is this near to the URDF's travel went from stop to stop."""
POSE_ERROR = 0.15
"""How far off a pose that is set by eye may be."""


class Operator(Protocol):
    def agrees(self, question: str) -> bool: ...

    def does(self, instruction: str) -> Iterator[object]:
        """Give an instruction, and yield many times a second until it has been carried out."""


class Shafts:
    """Follows every shaft's angle, through its encoder's wrap, and remembers the extremes."""

    def __init__(self, robot: Robot, drives: Drives) -> None:
        self._drives = drives
        self._signs, self._zeros = np.array([(joint.sign, joint.zero) for joint in robot.joints]).T
        self.angle = self.low = self.high = self._read()

    def follow(self, moments: Iterator[object]) -> Array:
        for _ in moments:
            self._step()
        self._step()
        return self.angle

    def _step(self) -> None:
        self.angle = np.unwrap([self.angle, self._read()], axis=0)[1]
        self.low, self.high = np.minimum(self.low, self.angle), np.maximum(self.high, self.angle)

    def _read(self) -> Array:
        for _ in range(READ_TRIES):
            if replies := self._drives.exchange(self._drives.drivers[0].link.now() + PROBE_PATIENCE_NS):
                angle: Array = self._zeros + self._signs * self._drives.decode(replies)[0]
                return angle
        silent = [str(motor) for driver in self._drives.drivers for motor in driver.silent_motors()]
        raise Fault(
            f"{', '.join(silent) or 'the motors'} stopped answering: check the cable, and start again"
        )


def measure(robot: Robot, drives: Drives, operator: Operator) -> list[Mounting]:
    shafts = Shafts(robot, drives)
    pose = np.clip(np.zeros(len(robot.joints)), *robot.position_limits)
    if robot.base:
        return [
            Mounting(joint.name, _sign(robot, index, pose, None, shafts, operator), joint.zero)
            for index, joint in enumerate(robot.joints)
        ]
    bent = [
        f"{name} at {math.degrees(a):.0f} degrees"
        for name, a in zip(robot.joint_names, pose, strict=True)
        if a
    ]
    but = f", but with {', '.join(bent)}" if bent else ""
    posed = shafts.follow(operator.does(f"Hold the robot in its URDF's zero pose{but}."))
    signs = [_sign(robot, index, pose, posed, shafts, operator) for index in range(len(pose))]
    shafts.follow(operator.does("Move each joint slowly to both ends of its travel, then rest the robot."))
    stops, mountings = urdf_stops(robot), []
    for index, (joint, sign) in enumerate(zip(robot.joints, signs, strict=True)):
        low, high, zero = (
            float(shafts.low[index]),
            float(shafts.high[index]),
            posed[index] - sign * pose[index],
        )
        if high - low < LEAST_TRAVEL:
            raise Refusal(
                f"{joint.name} was moved through only {high - low:.2f} rad: sweep it from end to end"
            )
        zero, notes = _checked_zero(float(zero), sign, low, high, stops.get(joint.name))
        mounting = Mounting(joint.name, sign, zero, joint.lower, joint.upper, high - low, notes=notes)
        mountings.append(mounting.within(low, high, "the sweep", STOP_MARGIN))
    return mountings


def _sign(
    robot: Robot, index: int, pose: Array, posed: Array | None, shafts: Shafts, operator: Operator
) -> int:
    """`posed` is what the shafts read in `pose`. A wheel has none, and turns from wherever it stands."""
    name, (lower, upper) = robot.joint_names[index], robot.position_limits
    way = 1 if upper[index] - pose[index] >= min(pose[index] - lower[index], 0.5) else -1
    start = "Turn" if posed is None else "From that pose, turn"
    instruction = f"{start} only {name} by about 30 degrees, {direction(robot, index, pose, way)}."
    origin = shafts.angle if posed is None else posed
    for attempt in range(TRIES):
        again = f"The motor of {name} has hardly moved. " if attempt else ""
        turned = shafts.follow(operator.does(again + instruction)) - origin
        if abs(turned[index]) >= CLEAR_TURN:
            return way * int(np.sign(turned[index]))
    other = int(np.abs(turned).argmax())
    if abs(turned[other]) >= CLEAR_TURN:
        raise Refusal(
            f"{name} was turned, and the motor of {robot.joint_names[other]} moved: correct their ids"
        )
    raise Refusal(
        f"the motor of {name} did not move with its joint: check its id, and that its horn is tight"
    )


def _checked_zero(
    zero: float, sign: int, low: float, high: float, stops: tuple[float, float] | None
) -> tuple[float, tuple[str, ...]]:
    """Two stops place the zero better than an eye does, provided that they are the URDF's limits."""
    if not stops or abs(high - low - (stops[1] - stops[0])) > SAME_TRAVEL:
        return zero, ()
    by_stops = (low + high) / 2 - sign * sum(stops) / 2
    if abs(by_stops - zero) <= POSE_ERROR:
        return by_stops, ()
    return zero, (f"its stops put zero {abs(by_stops - zero):.2f} rad from the pose: check pose and sign",)
