"""A robot's URDF as PyBullet must be given it."""

import xml.etree.ElementTree as ET

from controller.body import skids
from controller.robot import Robot
from controller.urdf import Urdf, words
from firmware_bridge.errors import Refusal

FLYWHEEL = "kilotick_flywheel_"
HEAVY_ROTOR_S = 0.02
FLYWHEEL_SHARE = 0.9
"""The rest stays in the link, since the solver converges slowly where a gear joins very unequal inertias."""
NO_MASS = (
    '<inertial><mass value="1e-6"/>'
    '<inertia ixx="1e-9" iyy="1e-9" izz="1e-9" ixy="0" ixz="0" iyz="0"/></inertial>'
)


def physical_urdf(robot: Robot, visuals: bool) -> str:
    """Invent no kilograms, lock no joint by its empty limits, and give wheels their real size."""
    urdf = Urdf(robot.urdf_xml)
    if not visuals:
        urdf = _without_bare_frames(urdf, robot.tool)
    for name, link in urdf.links.items():
        for visual in link.findall("visual"):
            if not (visuals and _locate_mesh(visual, robot)):
                link.remove(visual)
        if not all(_locate_mesh(collision, robot) for collision in link.findall("collision")):
            raise Refusal(
                f"a collision mesh of link {name} is not at hand: pass the robot file with --robot, or make "
                f"one that needs no meshes with `kilotick init {robot.urdf}`"
            )
        # PyBullet gives a link without inertial data a kilogram, and nails one of mass 0 to the world.
        if not urdf.mass(name):
            link[:] = [*(child for child in link if child.tag != "inertial"), ET.fromstring(NO_MASS)]
    for name, element in urdf.joint_elements.items():
        if urdf.joints[name].kind in ("revolute", "prismatic") and not urdf.stops(name):
            unlimited = ET.Element("limit", lower="0", upper="-1")
            element[:] = [*(child for child in element if child.tag != "limit"), unlimited]
    if robot.base:
        _resize_wheels(urdf, robot, modelled_wheel_radius(robot))
    for name, inertia in flywheels(robot, urdf).items():
        _add_flywheel(urdf, FLYWHEEL + name, inertia)
    return urdf.xml


def flywheels(robot: Robot, urdf: Urdf) -> dict[str, float]:
    """Return the rotor inertia that each joint of an arm gets from a flywheel on the root, geared to it.

    PyBullet has no rotor inertia. Putting it into the driven link is quicker to simulate, but then every
    joint above swings it too. That makes an arm with heavy rotors ring, and cannot serve a sliding joint.
    """
    if robot.base:
        return {}
    shares = {
        joint.name: FLYWHEEL_SHARE for joint in robot.joints if joint.model.time_constant > HEAVY_ROTOR_S
    }
    shares |= {name: 1 for name in robot.joint_names if urdf.joints[name].kind == "prismatic"}
    return {j.name: shares[j.name] * j.model.rotor_inertia for j in robot.joints if j.name in shares}


def _add_flywheel(urdf: Urdf, name: str, inertia: float) -> None:
    inertial = ET.fromstring(NO_MASS)
    inertial[1].attrib.update(dict.fromkeys(("ixx", "iyy", "izz"), words([inertia])))
    ET.SubElement(urdf.root, "link", name=name).append(inertial)
    joint = ET.SubElement(urdf.root, "joint", name=name, type="continuous")
    joint.extend([ET.Element("parent", link=urdf.root_link), ET.Element("child", link=name)])
    ET.SubElement(joint, "axis", xyz="0 0 1")


def _without_bare_frames(urdf: Urdf, tool: str | None) -> Urdf:
    """A sensor's frame costs each step as much as a real link does."""
    parents = {joint.parent for joint in urdf.joints.values()}
    for name, joint in urdf.joints.items():
        link = urdf.links[joint.child]
        bare = joint.kind == "fixed" and not urdf.mass(joint.child) and link.find("collision") is None
        if bare and joint.child not in (*parents, tool):
            urdf.root.remove(link)
            urdf.root.remove(urdf.joint_elements[name])
    return Urdf(urdf.xml)


def _locate_mesh(shape: ET.Element, robot: Robot) -> bool:
    """Make a shape's mesh path absolute. Return False if the file is not at hand."""
    mesh = shape.find("geometry/mesh")
    if mesh is None:
        return True
    if robot.folder is None:
        return False
    path = (robot.folder / robot.urdf).parent / mesh.get("filename", "")
    mesh.set("filename", str(path))
    return path.is_file()


def modelled_wheel_radius(robot: Robot) -> float:
    """Return the radius that `plant.wheel_radius_scale` scales: the URDF's, except for tyres that skid."""
    assert robot.base
    urdf = Urdf(robot.urdf_xml)
    shape = urdf.links[urdf.joints[robot.joint_names[0]].child].find("collision/geometry/*[@radius]")
    if shape is None or skids(urdf, robot.joint_names):
        return robot.base.wheel_radius
    return float(shape.attrib["radius"])


def _resize_wheels(urdf: Urdf, robot: Robot, radius: float) -> None:
    """Each axle moves with its radius, so the chassis stays level and the casters lift no wheel."""
    scale = robot.plant.wheel_radius_scale
    for name in robot.joint_names:
        joint = urdf.joints[name]
        for shape in urdf.links[joint.child].iterfind("collision/geometry/*[@radius]"):
            shape.set("radius", str(float(shape.attrib["radius"]) * scale))
        if (origin := urdf.joint_elements[name].find("origin")) is not None:
            up = urdf.frame_of(joint.parent)[2, :3]
            origin.set("xyz", words(joint.origin[:3, 3] + up * radius * (scale - 1)))
