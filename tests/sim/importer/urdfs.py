"""Small URDFs, and the published ones where they are at hand."""

import struct
from pathlib import Path

import numpy as np
import pybullet_data
import pytest

from sim.plant import MODE_CODES, Plant

BULLET_DATA = Path(pybullet_data.getDataPath())
SHARED = Path(__file__).resolve().parents[4] / "shared" / "robots"
PUBLISHED = {
    "so101": SHARED / "so101" / "so101_new_calib.urdf",
    "turtlebot3": SHARED / "turtlebot3_description" / "urdf" / "turtlebot3_burger.urdf",
    "kuka": BULLET_DATA / "kuka_iiwa" / "model.urdf",
    "husky": BULLET_DATA / "husky" / "husky.urdf",
}
LIMIT = '<limit lower="-1.5" upper="1.5" effort="5" velocity="3"/>'


def published(name):
    if not PUBLISHED[name].is_file():
        pytest.skip(f"{PUBLISHED[name].name} is not at hand")
    return PUBLISHED[name]


def link(name, mass=0.1, inertia=1e-4, inside=""):
    tensor = f'<inertia ixx="{inertia}" iyy="{inertia}" izz="{inertia}" ixy="0" ixz="0" iyz="0"/>'
    inertial = f'<inertial><mass value="{mass}"/>{tensor}</inertial>' if mass else ""
    return f'<link name="{name}">{inertial}{inside}</link>'


def shape(geometry, tag="collision", origin=""):
    return f"<{tag}><origin {origin}/><geometry><{geometry}/></geometry></{tag}>"


def joint(name, parent, child, xyz, axis="0 1 0", kind="revolute", inside=LIMIT):
    ends = f'<parent link="{parent}"/><child link="{child}"/>'
    return (
        f'<joint name="{name}" type="{kind}">{ends}<origin xyz="{xyz}"/><axis xyz="{axis}"/>{inside}</joint>'
    )


def robot(*parts):
    return '<?xml version="1.0"?>\n<robot name="made" xmlns:xacro="http://ros.org/wiki/xacro">\n{}\n</robot>\n'.format(
        "\n".join(parts)
    )


def arm(*more, forearm="", **elbow):
    """Three joints, listed tip first, and 0.4 m from shoulder to tool."""
    return robot(
        *(link("foot"), link("turret"), link("upper"), link("fore", inside=forearm), link("tip", mass=0)),
        joint("mount", "fore", "tip", "0 0 0.2", kind="fixed", inside=""),
        joint("elbow", "upper", "fore", "0 0 0.2", **elbow),
        joint("shoulder", "turret", "upper", "0 0 0.1"),
        joint("pan", "foot", "turret", "0 0 0.05", axis="0 0 1"),
        *more,
    )


def dial(inertia=1e-4, inside=""):
    """One link of 0.1 kg on an upright axis, and a tool link without inertial data."""
    return robot(
        *(link("foot", mass=0), link("hand", inertia=inertia, inside=inside), link("tip", mass=0)),
        joint("spin", "foot", "hand", "0 0 0.2", axis="0 0 1"),
        joint("mount", "hand", "tip", "0.2 0 0", kind="fixed", inside=""),
    )


def cart(wheels, *more, axis="0 1 0"):
    """A 4 kg chassis on wheels of 5 cm radius. `wheels` gives each one's place."""
    lying = 'rpy="1.5708 0 0"' if axis == "0 1 0" else 'rpy="0 1.5708 0"'
    tyre = shape('cylinder radius="0.05" length="0.02"', origin=lying)
    parts = [link("chassis", 4, 0.04, shape('box size="0.2 0.2 0.04"'))]
    for name, xyz in wheels.items():
        parts += [
            link(f"{name}_tyre", inside=tyre),
            joint(name, "chassis", f"{name}_tyre", xyz, axis, "continuous", ""),
        ]
    return robot(*parts, *more)


def write_stl(path, size):
    """A tetrahedron with one corner at the origin, and one at `size` along each axis."""
    corners = np.vstack([np.zeros(3), np.diag(size)])
    faces = [struct.pack("<12fH", 0, 0, 0, *np.delete(corners, i, 0).ravel(), 0) for i in range(4)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(80) + struct.pack("<I", 4) + b"".join(faces))


def drive(robot, mode, goals, seconds, propped=None):
    """Return the plant's truth after it has obeyed one command for a while."""
    plant = Plant(robot)
    plant.reset(0, np.zeros(len(robot.joints)), np.random.default_rng(0), randomise=False)
    if propped:
        plant.worlds[0].prop_up(propped)
    plant.command(np.array(MODE_CODES[mode]), np.array(goals, dtype=float))
    plant.skip_delay(0)
    for _ in range(round(seconds / plant.timestep)):
        plant.substep()
    truth = plant.truth(0)
    plant.close()
    return truth
