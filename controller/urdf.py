"""The tree of links and joints in a URDF."""

import math
import xml.etree.ElementTree as ET
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from firmware_bridge.errors import Refusal, suggest
from firmware_bridge.motors import Array

MOVING = ("revolute", "continuous", "prismatic")


@dataclass(frozen=True)
class UrdfJoint:
    name: str
    kind: str
    parent: str
    child: str
    origin: Array
    """The child's frame in the parent's when the joint is at zero, as a 4 x 4 matrix."""
    axis: Array


class Urdf:
    def __init__(self, xml: str | bytes) -> None:
        try:
            self.root = ET.fromstring(xml)
        except ET.ParseError as error:
            raise Refusal(f"the URDF is not valid XML: {error}") from None
        self.links = {link.get("name", ""): link for link in self.root.findall("link")}
        self.joints = {joint.name: joint for joint in map(self._joint, self.root.findall("joint"))}
        self._above = {joint.child: joint for joint in self.joints.values()}
        roots = self.links.keys() - self._above.keys()
        if len(roots) != 1 or len(self._above) != len(self.joints):
            raise Refusal(f"the URDF's links must form one tree, and its roots are {sorted(roots)}")
        self.root_link = roots.pop()

    @property
    def xml(self) -> str:
        return ET.tostring(self.root, encoding="unicode")

    def path_to(self, link: str) -> list[UrdfJoint]:
        """Return the joints from the root down to `link`."""
        if link not in self.links:
            raise Refusal(f"the URDF has no link '{link}': {suggest(link, self.links)}")
        path: list[UrdfJoint] = []
        while link in self._above:
            if len(path) > len(self.joints):
                raise Refusal(f"the URDF's joints form a loop through link '{link}'")
            path.append(self._above[link])
            link = path[-1].parent
        return path[::-1]

    def frame_of(self, link: str) -> Array:
        """Return a link's frame in the root's, with every joint at zero."""
        return reduce(np.matmul, (joint.origin for joint in self.path_to(link)), np.eye(4))

    def base_first(self, names: Sequence[str]) -> list[str]:
        """Order moving joints by their depth in the tree, and then as the URDF lists them."""
        moving = [name for name, joint in self.joints.items() if joint.kind in MOVING]
        for name in names:
            if name not in moving:
                raise Refusal(f"the URDF has no moving joint '{name}': {suggest(name, moving)}")
        listed = [name for name in moving if name in names]
        return sorted(listed, key=lambda name: len(self.path_to(self.joints[name].child)))

    def _joint(self, element: ET.Element) -> UrdfJoint:
        name = element.get("name", "")
        parent, child = (_attribute(element, end, "link", "") for end in ("parent", "child"))
        for link in (parent, child):
            if link not in self.links:
                raise Refusal(f"URDF joint {name} joins a link that is not defined: '{link}'")
        kind = element.get("type", "")
        axis = _vector(element, "axis", "xyz", "1 0 0")
        if kind in MOVING and not axis.any():
            raise Refusal(f"URDF joint {name} has an axis of length zero")
        origin = np.eye(4)
        origin[:3, :3] = _rotation(*_vector(element, "origin", "rpy", "0 0 0"))
        origin[:3, 3] = _vector(element, "origin", "xyz", "0 0 0")
        return UrdfJoint(name, kind, parent, child, origin, axis / (np.linalg.norm(axis) or 1))


def _attribute(element: ET.Element, tag: str, key: str, default: str) -> str:
    child = element.find(tag)
    return default if child is None else child.get(key, default)


def _vector(element: ET.Element, tag: str, key: str, default: str) -> Array:
    text = _attribute(element, tag, key, default)
    try:
        return np.asarray_chkfinite(text.split(), dtype=float).reshape(3)
    except ValueError:
        raise Refusal(
            f"URDF joint {element.get('name')}: {tag} {key} is '{text}', not three numbers"
        ) from None


def _rotation(roll: float, pitch: float, yaw: float) -> Array:
    cr, cp, cy = math.cos(roll), math.cos(pitch), math.cos(yaw)
    sr, sp, sy = math.sin(roll), math.sin(pitch), math.sin(yaw)
    return np.array(
        [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
            [-sp, cp * sr, cp * cr],
        ]
    )
