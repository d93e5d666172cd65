"""Reading a LeRobot calibration file."""

import json
import math
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict, Field

from controller.bringup.mounting import STOP_MARGIN, Mounting, urdf_stops
from controller.robot import Joint, Robot
from controller.validation import Table, read_limited, validate
from firmware_bridge.errors import Refusal, suggest
from firmware_bridge.registry import driver_class
from firmware_bridge.servos.keeper import ServoKeeper
from firmware_bridge.servos.registers import TICKS_PER_TURN

MAX_FILE_MB = 1
GRIPPER = "gripper"
LARGEST_ASYMMETRY = 0.2
LARGEST_TRAVEL_GAP = 0.5


class Entry(Table):
    """The range is in ticks that already include the homing offset."""

    model_config = ConfigDict(strict=True, extra="ignore")
    id: int
    drive_mode: Literal[0, 1]
    homing_offset: int
    range_min: int = Field(ge=0, lt=TICKS_PER_TURN)
    range_max: int = Field(ge=0, lt=TICKS_PER_TURN)


def read_entries(path: Path, robot: Robot) -> dict[str, Entry]:
    """Return the entry of each of the robot's joints. The file may hold others."""
    if robot.base or not all(issubclass(driver_class(bus.protocol), ServoKeeper) for bus in robot.buses):
        raise Refusal("a LeRobot calibration is for an arm of servos: calibrate this robot by hand")
    content = read_limited(path, MAX_FILE_MB, "calibration file")
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{path} is not valid JSON: {error}") from None
    if not data or not isinstance(data, dict):
        raise Refusal(f"{path} is not a LeRobot calibration, which has an entry under each motor's name")
    entries = {}
    for joint in robot.joints:
        if joint.name not in data:
            raise Refusal(f"{path} has no motor '{joint.name}': {suggest(joint.name, data)}")
        entries[joint.name] = entry = validate(Entry, data[joint.name], f"{path}: {joint.name}")
        if entry.id != joint.id:
            raise Refusal(
                f"{joint.name} has id {entry.id} in {path} and {joint.id} in the robot file: correct one"
            )
        if entry.range_min >= entry.range_max:
            raise Refusal(f"{path}: {joint.name} has an empty range. Calibrate it again")
    return entries


def mountings(robot: Robot, entries: dict[str, Entry]) -> list[Mounting]:
    stops = urdf_stops(robot)
    return [
        _mounting(joint, entries[joint.name], stops.get(joint.name, (joint.motor.lower, joint.motor.upper)))
        for joint in robot.joints
    ]


def _mounting(joint: Joint, entry: Entry, stops: tuple[float, float]) -> Mounting:
    low, high = (ticks * joint.model.position_step for ticks in (entry.range_min, entry.range_max))
    sign = -1 if entry.drive_mode else 1
    # LeRobot does not sweep a joint that can turn all the way round, such as wrist_roll.
    swept = entry.range_max - entry.range_min < TICKS_PER_TURN - 1
    if joint.name == GRIPPER:
        if not swept:
            raise Refusal("the gripper's range is a whole turn, so it does not say where the gripper closes")
        # It counts from closed, which is the URDF's lower limit.
        zero = (low if sign > 0 else high) - sign * stops[0]
    elif abs(middle := sum(stops) / 2) > LARGEST_ASYMMETRY:
        raise Refusal(
            f"LeRobot's zero is the middle of a joint's travel, and the URDF has that of {joint.name} at "
            f"{math.degrees(middle):.0f} degrees: use a URDF whose zero is mid-range, or calibrate by hand"
        )
    else:
        zero = (low + high) / 2
    mounting = Mounting(joint.name, sign, zero, joint.lower, joint.upper, high - low)
    if swept and joint.name != GRIPPER and abs(high - low - (stops[1] - stops[0])) > LARGEST_TRAVEL_GAP:
        mounting = mounting.noting(f"the URDF's travel is {stops[1] - stops[0]:.2f} rad, so zero may be off")
    return mounting.within(low, high, "the recorded range", STOP_MARGIN)
