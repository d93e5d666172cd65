"""Which way a joint turns when its angle grows, in words that a person can act on."""

from dataclasses import replace

import numpy as np

from controller.body import Arm, WheeledBase, make_body
from controller.kinematics import Chain
from controller.robot import Robot
from controller.urdf import Urdf
from firmware_bridge.motors import Array

# The root frame has x forward, y to the robot's own left and z up.
SEEN_FROM = ("in front", "the robot's left", "above")
HEADINGS = (("back", "forward"), ("to the robot's right", "to the robot's left"), ("down", "up"))
NUDGE = 0.01
TELLING_LEVER = 0.03
"""A tool that is nearer than this to a joint's axis moves too little to go by."""


def direction(robot: Robot, index: int, pose: Array, way: int) -> str:
    """Describe joint `index` turning from `pose`: the positive way if `way` is 1, and the other if -1."""
    body = make_body(robot)
    if isinstance(body, WheeledBase):
        return (
            f"as it does when the base drives {HEADINGS[0][bool(way * body.wheels_of_twist[0, index] > 0)]}"
        )
    axis = way * _axis(robot, index, pose)
    main = int(np.abs(axis).argmax())
    words = f"{'anticlockwise' if axis[main] > 0 else 'clockwise'} as seen from {SEEN_FROM[main]}"
    if isinstance(body, Arm):
        moved = (
            body.chain.tool(pose + way * NUDGE * np.eye(len(pose))[index]) - body.chain.tool(pose)
        ) / NUDGE
        if abs(moved[main := int(np.abs(moved).argmax())]) > TELLING_LEVER:
            words += f", so that the tool goes {HEADINGS[main][bool(moved[main] > 0)]}"
    return words


def _axis(robot: Robot, index: int, pose: Array) -> Array:
    """Return a joint's axis in the root frame, as the step from the joint to a point on that axis."""
    urdf = Urdf(robot.urdf_xml)
    joint = urdf.joints[robot.joint_names[index]]
    path, along = urdf.path_to(joint.child), np.eye(4)
    along[:3, 3] = joint.axis
    marker = replace(joint, name="", kind="fixed", origin=along)
    return Chain([*path, marker], robot.joint_names).tool(pose) - Chain(path, robot.joint_names).tool(pose)
