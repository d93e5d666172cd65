"""A URDF under repair, and the robot that is being made of it."""

import math
import xml.etree.ElementTree as ET
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from controller.rewire import Wiring
from controller.robot import FORMAT, MAX_JOINTS, Robot
from controller.urdf import REPAIRS, Urdf
from controller.validation import validate
from controller.watch import STALL_PROGRESS, STALL_SPEED_SHARE
from firmware_bridge.errors import Refusal

SERVO_SPEED_SHARE = 0.9


@dataclass
class Draft:
    urdf: Urdf
    path: Path
    """Where the repaired URDF will lie."""
    rate_hz: float | None
    wiring: Wiring
    calibrated: bool
    repairs: list[str] = field(default_factory=list)

    def note(self, names: Sequence[str], repair: str) -> None:
        """Note a repair that was made to each of `names`, if there are any."""
        if names:
            self.repairs.append(f"{', '.join(dict.fromkeys(names))}: {repair}")

    def reread(self) -> None:
        """Take in what was changed in the URDF's joints."""
        self.urdf = Urdf(self.urdf.xml)

    def fix_all_but(self, moving: Collection[str]) -> list[str]:
        """Make every other joint rigid, and return those that were not."""
        fixed = [
            name for name, joint in self.urdf.joints.items() if joint.kind != "fixed" and name not in moving
        ]
        for name in fixed:
            element = self.urdf.joint_elements[name]
            element.set("type", "fixed")
            element[:] = [child for child in element if child.tag in ("parent", "child", "origin")]
        self.reread()
        return fixed

    def speeds(self, safe: dict[str, float]) -> dict[str, float]:
        """Return each joint's safe speed, or its servo's or the URDF's limit where that is lower."""
        model = self.wiring.model
        if not model.any_motor:
            return {
                name: rounded(min(speed, SERVO_SPEED_SHARE * model.no_load_speed))
                for name, speed in safe.items()
            }
        stated = {name: max(self.urdf.limit(name, "velocity"), 0) for name in safe}
        speeds = {name: min(rounded(speed), stated[name] or math.inf) for name, speed in safe.items()}
        for speed, limit in dict.fromkeys((speeds[name], stated[name]) for name in safe):
            names = [name for name in safe if (speeds[name], stated[name]) == (speed, limit)]
            if not limit:
                self.note(names, f"the velocity limit is 0 or absent, so {speed:g} is a guess: set max_speed")
            elif speed < limit:
                self.note(names, f"max_speed starts at a safe {speed:g}, and the URDF allows up to {limit:g}")
        return speeds

    def torques(self, guesses: dict[str, float]) -> dict[str, float]:
        """Return each joint's servo's torque, or else the URDF's, or else the guess."""
        model, stated = self.wiring.model, {name: max(self.urdf.limit(name, "effort"), 0) for name in guesses}
        if not model.any_motor:
            self.note(
                list(guesses),
                f"the figures of the {model.name} replace the URDF's: {model.stall_torque:g} N m, "
                f"{model.no_load_speed:.2f} rad/s and a rotor of {model.rotor_inertia:.2g} kg m^2",
            )
            return dict.fromkeys(guesses, model.stall_torque)
        self.note(
            [name for name in guesses if not stated[name]],
            "the effort limit is 0 or absent, so the torque is a guess from the weight: set max_torque",
        )
        return {name: stated[name] or rounded(guess) for name, guess in guesses.items()}

    def robot(self, joints: Sequence[dict[str, Any]], safety: dict[str, Any], **tables: Any) -> Robot:
        """Return the robot on the user's bus. Each of `joints` holds a name and limits."""
        if len(joints) > MAX_JOINTS:
            raise Refusal(f"the URDF has {len(joints)} joints to drive, and the limit is {MAX_JOINTS} joints")
        # A slow joint needs longer to prove that it is moving.
        stall_s = 1.25 * STALL_PROGRESS / (STALL_SPEED_SHARE * min(joint["max_speed"] for joint in joints))
        common = {"servo": "native", "zero": 0.0, "calibrated": self.calibrated}
        data = {
            "format": FORMAT,
            "name": self.urdf.root.get("name", "").strip() or "robot",
            "urdf": self.path.name,
            "urdf_xml": self.urdf.xml,
            "buses": [{"protocol": "native", "baud": 1_000_000}],
            "joints": [common | {"id": number} | joint for number, joint in enumerate(joints, start=1)],
            "safety": safety | {"stall_s": max(rounded(stall_s), 0.2)},
            **({} if self.rate_hz is None else {"rate_hz": self.rate_hz}),
        }
        return self.wiring.apply(validate(Robot, data | tables, "the robot"))

    def finished_xml(self) -> str:
        root = ET.fromstring(self.urdf.xml)
        for repair in self.repairs:
            ET.SubElement(root, REPAIRS).text = repair
        ET.indent(root)
        return ET.tostring(root, encoding="unicode") + "\n"


def rounded(value: float, digits: int = 3) -> float:
    """Keep the significant digits that a person would write."""
    return float(f"{value:.{digits}g}")
