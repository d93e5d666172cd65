"""The tree of links and joints in a URDF."""

import math
import xml.etree.ElementTree as ET
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from firmware_bridge.errors import Refusal, suggest
from firmware_bridge.motors import Array, Mode

MOVING = ("revolute", "continuous", "prismatic")
KINDS = (*MOVING, "fixed", "floating", "planar")
REPAIRS = "kilotick_repair"
"""The tag of the elements in which `init` notes what it changed."""


class Mimic(NamedTuple):
    """A joint's position is `multiplier` times its leader's, plus `offset`."""

    leader: str
    multiplier: float
    offset: float


@dataclass(frozen=True)
class UrdfJoint:
    name: str
    kind: str
    parent: str
    child: str
    origin: Array
    """The child's frame in the parent's when the joint is at zero, as a 4 x 4 matrix."""
    axis: Array
    mimic: Mimic | None


class Urdf:
    def __init__(self, xml: str | bytes) -> None:
        self.root = parse_xml(xml)
        if needs_xacro(self.root):
            raise Refusal(
                "the URDF is xacro: `kilotick init FILE` expands it, and writes a robot file for it"
            )
        self.links = _by_name(self.root, "link")
        self.joint_elements = _by_name(self.root, "joint")
        self.joints = {name: self._joint(element) for name, element in self.joint_elements.items()}
        self._above = {joint.child: joint for joint in self.joints.values()}
        roots = self.links.keys() - self._above.keys()
        if len(roots) != 1 or len(self._above) != len(self.joints):
            raise Refusal(f"the URDF's links must form one tree, and its roots are {sorted(roots)}")
        self.root_link = roots.pop()
        for joint in self.joints.values():
            if joint.mimic and (joint.mimic.leader not in self.joints or joint.mimic.leader == joint.name):
                raise Refusal(
                    f"URDF joint {joint.name} mimics '{joint.mimic.leader}', which is no other joint"
                )

    @property
    def xml(self) -> str:
        return ET.tostring(self.root, encoding="unicode")

    @property
    def repairs(self) -> list[str]:
        return [note.text or "" for note in self.root.findall(REPAIRS)]

    def mass(self, link: str) -> float:
        mass = float(numbers(self.links[link], "inertial/mass", "value", "0")[0])
        if mass < 0:
            raise Refusal(f"URDF link {link} has a mass below zero")
        return mass

    def limit(self, joint: str, key: str) -> float:
        """Return a joint's lower, upper, effort or velocity limit. One that is left out is 0."""
        return float(numbers(self.joint_elements[joint], "limit", key, "0")[0])

    def stops(self, joint: str) -> tuple[float, float] | None:
        lower, upper = self.limit(joint, "lower"), self.limit(joint, "upper")
        return (lower, upper) if lower < upper and self.joints[joint].kind != "continuous" else None

    def units(self, joint: str) -> dict[Mode, str]:
        """Return the units of a joint's position, speed and effort."""
        if self.joints[joint].kind == "prismatic":
            return {"position": "m", "velocity": "m/s", "torque": "N"}
        return {"position": "rad", "velocity": "rad/s", "torque": "N m"}

    def moving_above(self, link: str) -> list[UrdfJoint]:
        return [joint for joint in self.path_to(link) if joint.kind in MOVING]

    def carried_by(self, joint: str) -> list[str]:
        return [link for link in self.links if any(above.name == joint for above in self.path_to(link))]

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
        parent, child = (_attribute(element, end, "link", "").strip() for end in ("parent", "child"))
        for link in (parent, child):
            if link not in self.links:
                raise Refusal(f"URDF joint {name} joins a link that is not defined: '{link}'")
        for end, link in (("parent", parent), ("child", child)):
            for reference in element.findall(end):
                reference.set("link", link)
        element.set("type", kind := element.get("type", "").strip().lower())
        if kind not in KINDS:
            raise Refusal(f"URDF joint {name} has the unknown type '{kind}': {suggest(kind, KINDS)}")
        axis = numbers(element, "axis", "xyz", "1 0 0")
        if kind in MOVING and not axis.any():
            raise Refusal(f"URDF joint {name} has an axis of length zero")
        mimic = None
        if kind in MOVING and (leader := _attribute(element, "mimic", "joint", "").strip()):
            multiplier, offset = (
                numbers(element, "mimic", "multiplier", "1"),
                numbers(element, "mimic", "offset", "0"),
            )
            mimic = Mimic(leader, float(multiplier[0]), float(offset[0]))
        return UrdfJoint(
            name, kind, parent, child, origin_of(element), axis / (np.linalg.norm(axis) or 1), mimic
        )


def parse_xml(xml: str | bytes) -> ET.Element:
    try:
        root = ET.fromstring(xml.lstrip())
    except (ET.ParseError, ValueError, LookupError) as error:
        raise Refusal(f"the URDF is not valid XML: {error}") from None
    if root.tag.endswith("}robot"):
        namespace = root.tag.removesuffix("robot")
        for element in root.iter():
            element.tag = element.tag.removeprefix(namespace)
    if root.tag != "robot":
        raise Refusal(f"a URDF starts with <robot>, and this file with <{root.tag}>")
    return root


def needs_xacro(root: ET.Element) -> bool:
    return any(
        "xacro}" in element.tag or any("${" in value or "$(" in value for value in element.attrib.values())
        for element in root.iter()
    )


def numbers(element: ET.Element, path: str, key: str, default: str, owner: str = "") -> Array:
    """Read as many numbers as `default` has. `owner` names an element that has no name of its own."""
    text, count = _attribute(element, path, key, default), len(default.split())
    try:
        return np.asarray_chkfinite(text.split(), dtype=float).reshape(count)
    except ValueError:
        wanted = "a number" if count == 1 else "three numbers"
        owner = owner or f"{element.tag} {element.get('name')}"
        raise Refusal(f"URDF {owner}: {path} {key} is '{text}', not {wanted}") from None


def origin_of(element: ET.Element, owner: str = "") -> Array:
    origin = np.eye(4)
    origin[:3, :3] = _rotation(*numbers(element, "origin", "rpy", "0 0 0", owner))
    origin[:3, 3] = numbers(element, "origin", "xyz", "0 0 0", owner)
    return origin


def words(values: Iterable[float]) -> str:
    return " ".join(f"{value:.9g}" for value in values)


def _by_name(root: ET.Element, tag: str) -> dict[str, ET.Element]:
    elements: dict[str, ET.Element] = {}
    for element in root.findall(tag):
        element.set("name", name := element.get("name", "").strip())
        if elements.setdefault(name, element) is not element:
            raise Refusal(f"the URDF has two {tag}s named '{name}'")
    return elements


def _attribute(element: ET.Element, tag: str, key: str, default: str) -> str:
    child = element.find(tag)
    return default if child is None else child.get(key, default)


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
