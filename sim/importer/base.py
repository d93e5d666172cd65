"""Finding a base's wheels, and the figures that make its odometry true."""

import math
import xml.etree.ElementTree as ET
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from controller.body import WheeledBase, skids
from controller.robot import Robot
from controller.urdf import Urdf, words
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array
from sim.importer.draft import Draft, rounded
from sim.importer.shapes import corners, moved
from sim.plant import MODE_CODES, Plant
from sim.world import GRAVITY

ODOMETRY_FRAME = "kilotick_odometry"
LONGEST_DRIVE = 2.0
TRACKS_PER_SECOND = 1.2
SLOWEST, FASTEST, FASTEST_SKIDDING = 0.22, 0.5, 0.3
"""In m/s."""
STEPS = 80_000
SPIN_S = 4.0


class Wheel(NamedTuple):
    name: str
    centre: Array
    """In the root's frame, as `axis` is."""
    axis: Array
    radius: float


def find_wheels(urdf: Urdf) -> list[Wheel]:
    """Return the largest endless joints that lie level on the chassis, if they stand on both of its sides."""
    wheels = [
        wheel
        for name, joint in urdf.joints.items()
        if joint.kind in ("continuous", "revolute") and len(urdf.moving_above(joint.child)) == 1
        if not (stops := urdf.stops(name)) or stops[1] - stops[0] > 4 * math.pi
        if "caster" not in name.lower() and abs((wheel := _wheel(urdf, name)).axis[2]) < 0.1
    ]
    largest = max((wheel.radius for wheel in wheels), default=0)
    wheels = [wheel for wheel in wheels if wheel.radius >= 0.9 * largest]
    return wheels if len(wheels) > 1 else []


def describe_base(draft: Draft, named: Sequence[str]) -> Robot:
    urdf = draft.urdf
    wheels = [_wheel(urdf, name) for name in urdf.base_first(named)] if named else find_wheels(urdf)
    if len(wheels) < 2:
        raise Refusal("found no pair of wheels in the URDF: name their joints with --wheels LEFT,RIGHT")
    _check_differential(urdf, wheels)
    names = [wheel.name for wheel in wheels]
    draft.note(draft.fix_all_but(names), "not driven, so held rigid. A caster slides, as a ball would roll")
    _round_tyres(draft, wheels)
    frame = _axle_frame(wheels)
    places = moved(np.array([wheel.centre for wheel in wheels]), np.linalg.inv(frame))
    left, radius = places[:, 1] > 0, float(np.mean([wheel.radius for wheel in wheels]))
    track = float(places[left, 1].mean() - places[~left, 1].mean())
    _move_root(draft, frame)
    skidding = skids(draft.urdf, names)
    # Speed in a bend and braking shift weight between the wheels, which changes how a base skids.
    safe_speed = min(max(TRACKS_PER_SECOND * track, SLOWEST), FASTEST_SKIDDING if skidding else FASTEST)
    speeds = draft.speeds(dict.fromkeys(names, safe_speed / radius))
    # Enough to make the most loaded wheel slip at full speed, where a motor has a third of its torque.
    slipping = sum(map(urdf.mass, urdf.links)) * GRAVITY * radius / len(names)
    torques = draft.torques(dict.fromkeys(names, 4 * slipping))
    speed = min(speeds.values())
    limits = {
        "mode": "velocity",
        "max_speed": speed,
        "max_acceleration": rounded(speed * (1 if skidding else 2)),
    }
    joints = [{"name": name, "max_torque": torques[name], **limits} for name in names]
    sides = {"left": np.array(names)[left].tolist(), "right": np.array(names)[~left].tolist()}

    def robot_with(track: float) -> Robot:
        trip_s = (LONGEST_DRIVE + math.pi * track) / (speed * radius)
        seconds = float(max(20, round(1.75 * trip_s)))
        task = {"name": "dock", "episode_seconds": seconds, "tolerance": 0.05, "heading_tolerance": 0.1}
        task |= {"min_distance": 1.0, "max_distance": LONGEST_DRIVE}
        base = sides | {"wheel_radius": rounded(radius, 5), "track_width": rounded(track, 4)}
        training = {"steps": STEPS, "lr_decay_steps": STEPS, "episode_seconds": rounded(0.7 * seconds)}
        return draft.robot(joints, {}, base=base, task=task, training=training)

    if skidding:
        widening, pivot = _spin(robot_with(track))
        frame = np.eye(4)
        frame[:2, 3] = pivot
        _move_root(draft, frame)
        draft.note(
            names,
            f"the base skids to steer. In simulation it turns as if its wheels, {track:.3f} m apart, were "
            f"{track * widening:.3f} m apart: measure track_width on your floor",
        )
        track *= widening
    if ODOMETRY_FRAME in draft.urdf.links:
        x, y = np.linalg.inv(draft.urdf.frame_of(urdf.root_link))[:2, 3]
        draft.note(
            [urdf.root_link], f"the base's pose is that of the point it turns about, at ({x:.3f}, {y:.3f})"
        )
    return robot_with(track)


def _wheel(urdf: Urdf, name: str) -> Wheel:
    joint = urdf.joints[name]
    frame = urdf.frame_of(joint.child)
    axis, hub = frame[:3, :3] @ joint.axis, frame[:3, 3]
    points = np.concatenate(
        [moved(corners(urdf, link), urdf.frame_of(link)) for link in urdf.carried_by(name)]
    )
    if not len(points):
        return Wheel(name, hub, axis, 0.0)
    along = (points - hub) @ axis
    # The shapes are boxed, and the corner of a square lies root two radii from its middle.
    radius = np.linalg.norm(points - hub - np.outer(along, axis), axis=-1).max() / math.sqrt(2)
    return Wheel(name, hub + axis * (along.min() + along.max()) / 2, axis, float(radius))


def _check_differential(urdf: Urdf, wheels: Sequence[Wheel]) -> None:
    for wheel in wheels:
        if not wheel.radius:
            raise Refusal(f"wheel {wheel.name} has no shape to tell its radius by: give it a <collision>")
    for name, joint in urdf.joints.items():
        above = urdf.moving_above(joint.parent)
        steered = joint.kind == "continuous" and above and urdf.stops(above[-1].name)
        if steered and _wheel(urdf, name).centre[2] < wheels[0].centre[2] + wheels[0].radius / 2:
            raise Refusal(
                f"{above[-1].name} steers wheel {name}: only differential and skid steering are supported"
            )
    across = np.array([wheel.centre for wheel in wheels]) @ wheels[0].axis
    if any(abs(wheel.axis @ wheels[0].axis) < 0.99 for wheel in wheels) or np.ptp(across) < 1e-3:
        names = ", ".join(wheel.name for wheel in wheels)
        raise Refusal(
            f"{names} are not parallel wheels on two sides: name the driven ones with --wheels LEFT,RIGHT"
        )


def _axle_frame(wheels: Sequence[Wheel]) -> Array:
    """Return the frame amid the wheels whose y runs along their axles, as near the root's own as may be."""
    axis = wheels[0].axis
    heading = 0.0 if abs(axis[1]) > 0.99 else math.atan2(-axis[0], axis[1])
    frame = np.eye(4)
    frame[:2, :2] = [[math.cos(heading), -math.sin(heading)], [math.sin(heading), math.cos(heading)]]
    frame[:2, 3] = np.mean([wheel.centre[:2] for wheel in wheels], axis=0)
    return frame


def _move_root(draft: Draft, frame: Array) -> None:
    """Odometry follows the root link, so a new root goes at `frame`, which is given in the present one's."""
    if np.allclose(frame, np.eye(4), atol=1e-3):
        return
    urdf, old_root = draft.urdf, np.linalg.inv(frame)
    if mount := urdf.joints.get(ODOMETRY_FRAME):
        old_root = old_root @ mount.origin
        urdf.root.remove(urdf.joint_elements[ODOMETRY_FRAME])
    else:
        ET.SubElement(urdf.root, "link", name=ODOMETRY_FRAME).append(ET.Element("inertial"))
    joint = ET.SubElement(urdf.root, "joint", name=ODOMETRY_FRAME, type="fixed")
    ET.SubElement(joint, "parent", link=ODOMETRY_FRAME)
    ET.SubElement(joint, "child", link=mount.child if mount else urdf.root_link)
    heading = math.atan2(old_root[1, 0], old_root[0, 0])
    ET.SubElement(joint, "origin", xyz=words(old_root[:3, 3]), rpy=words([0, 0, heading]))
    draft.reread()


def _round_tyres(draft: Draft, wheels: Sequence[Wheel]) -> None:
    urdf = draft.urdf
    for wheel in wheels:
        for name in urdf.carried_by(wheel.name):
            urdf.links[name][:] = [child for child in urdf.links[name] if child.tag != "collision"]
        child = urdf.joints[wheel.name].child
        collision = ET.SubElement(urdf.links[child], "collision")
        ET.SubElement(
            collision, "origin", xyz=words(moved(wheel.centre, np.linalg.inv(urdf.frame_of(child))))
        )
        ET.SubElement(ET.SubElement(collision, "geometry"), "sphere", radius=words([wheel.radius]))
        urdf.joint_elements[wheel.name].set("type", "continuous")
    draft.note(
        [wheel.name for wheel in wheels], "the tyre touches the floor in one point, as a rounded one does"
    )
    draft.reread()


def _spin(robot: Robot) -> tuple[float, Array]:
    """Turn on the spot. Return the turn by odometry over the true one, and the point that stood still."""
    assert robot.base
    body = WheeledBase(robot, robot.base)
    wheel_speeds = np.sign(body.wheels_of_twist[1]) * robot.joints[0].max_speed / 3
    with closing(Plant(robot)) as plant:
        plant.reset(0, np.zeros_like(wheel_speeds), np.random.default_rng(0), randomise=False)
        plant.command(np.array(MODE_CODES["velocity"]), wheel_speeds)
        states = []
        for _ in range(round(SPIN_S / plant.timestep)):
            plant.substep()
            states.append(plant.truth(0))
    steady = states[len(states) // 4 :]
    poses = np.array([state.pose for state in steady])
    headings = np.unwrap(poses[:, 2])
    believed = ((steady[-1].position - steady[0].position) @ body.twist_of_wheels)[1]
    if headings[-1] - headings[0] < 0.1 * max(believed, 0.1):
        raise Refusal(
            "the base cannot turn in simulation: check its masses, its wheels' effort and what drags"
        )
    # As complex numbers, place + pivot * exp(i heading) is the same at every moment.
    terms = np.stack([-np.exp(1j * headings), np.ones(len(poses))], axis=-1)
    pivot = np.linalg.lstsq(terms, poses[:, 0] + 1j * poses[:, 1], rcond=None)[0][0]
    return float(believed / (headings[-1] - headings[0])), np.array([pivot.real, pivot.imag])
