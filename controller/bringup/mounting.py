"""How a motor sits on its joint, and writing that into a robot file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import tomlkit

from controller.files import replacing
from controller.robot import Robot
from controller.robot_file import parse_robot
from controller.urdf import Urdf
from firmware_bridge.errors import Refusal

STOP_MARGIN = 0.03
"""Radians by which a limit stays clear of a mechanical stop."""


@dataclass(frozen=True)
class Mounting:
    """Joint angle = sign * (shaft angle - zero). A wheel has no limits and no travel."""

    name: str
    sign: int
    zero: float
    lower: float | None = None
    upper: float | None = None
    travel: float | None = None
    """The angle between the ends that were recorded."""
    calibrated: bool = True
    notes: tuple[str, ...] = ()

    def shaft_range(self) -> list[float]:
        return sorted(self.zero + self.sign * (limit or 0) for limit in (self.lower, self.upper))

    def noting(self, note: str) -> "Mounting":
        return replace(self, notes=(*self.notes, note))

    def within(self, low: float, high: float, what: str, margin: float) -> "Mounting":
        """Narrow the limits, where they need it, to a range of shaft angles."""
        if self.lower is None or self.upper is None:
            return self
        least, most = sorted(self.sign * (end - self.zero) for end in (low, high))
        lower = max(self.lower, math.ceil((least + margin) * 1000) / 1000)
        upper = min(self.upper, math.floor((most - margin) * 1000) / 1000)
        if lower >= upper:
            raise Refusal(
                f"{self.name}: {what}, {least:.2f} to {most:.2f} rad, leaves nothing of its limits, "
                f"{self.lower} to {self.upper}. Check the zero pose and the limits, and calibrate again"
            )
        if (lower, upper) == (self.lower, self.upper):
            return self
        return replace(self, lower=lower, upper=upper).noting(f"limits narrowed to {what}")


def urdf_stops(robot: Robot) -> dict[str, tuple[float, float]]:
    """Return the limits of those joints for which the URDF gives them."""
    limits = {joint.get("name"): joint.find("limit") for joint in Urdf(robot.urdf_xml).root.findall("joint")}
    try:
        return {
            name: (float(limit.attrib["lower"]), float(limit.attrib["upper"]))
            for name in robot.joint_names
            if (limit := limits[name]) is not None and {"lower", "upper"} <= limit.attrib.keys()
        }
    except ValueError as error:
        raise Refusal(f"{robot.urdf} has a joint limit that is not a number: {error}") from None


def save(path: Path, mountings: Sequence[Mounting]) -> None:
    """Change these joints' values, and keep the comments and the order of the file."""
    document = tomlkit.parse(path.read_bytes().decode("utf-8-sig"))
    by_name = {mounting.name: mounting for mounting in mountings}
    for joint in document.get("joints", []):
        if mounting := by_name.get(joint["name"]):
            for key in ("sign", "zero", "lower", "upper", "calibrated"):
                value = getattr(mounting, key)
                if value is not None and value != joint.get(key):
                    joint[key] = round(value, 6) if isinstance(value, float) else value
    content = document.as_string().encode()
    parse_robot(content, path)
    with replacing(path.resolve()) as file:
        file.write(content)
