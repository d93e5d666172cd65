"""Where a robot is, worked out from its joints alone, and how near that is to where it must not go."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from controller.kinematics import Chain
from controller.robot import Base, Robot
from controller.urdf import Urdf
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array

NUDGE = 1e-5


class State(NamedTuple):
    """What a robot knows of itself at one tick. Every array may have leading batch axes."""

    position: Array
    velocity: Array
    effort: Array
    applied: Array
    """What the guard let through last tick: a speed for each joint, or a torque in torque mode."""
    pose: Array
    """An arm's tool (x, y, z) in its root frame, or a base's (x, y, heading) from where it started."""

    def with_row(self, row: int, state: "State") -> "State":
        """Return a copy of a batch in which one robot's state is replaced."""
        batch = State(*map(np.array, self))
        for field, value in zip(batch, state, strict=True):
            field[row] = value
        return batch


class Body(ABC):
    @abstractmethod
    def locate(self, position: Array, last_position: Array, last_pose: Array) -> Array:
        """Return the pose that the robot has once its joints have moved to `position`."""

    @abstractmethod
    def clearances(self, position: Array, last_position: Array, last_pose: Array) -> Array:
        """Return the metres left to each boundary at `position`, negative beyond it."""

    def closing(self, state: State) -> tuple[Array, Array]:
        """Return the clearances, and what a unit of each joint takes from them: (..., joints, boundaries)."""
        position = state.position[..., None, :]
        nudged = position + NUDGE * np.eye(1 + position.shape[-1], position.shape[-1], -1)
        gaps = self.clearances(nudged, position, state.pose[..., None, :])
        return gaps[..., 0, :], (gaps[..., :1, :] - gaps[..., 1:, :]) / NUDGE

    def first_state(self, position: Array) -> State:
        """Return the state of a robot that stands still and has just been switched on."""
        pose = self.locate(position, position, np.zeros((*position.shape[:-1], 3)))
        return State(
            position, np.zeros_like(position), np.zeros_like(position), np.zeros_like(position), pose
        )

    def next_state(
        self, last: State, position: Array, velocity: Array, effort: Array, applied: Array
    ) -> State:
        return State(position, velocity, effort, applied, self.locate(position, last.position, last.pose))


class Arm(Body):
    def __init__(self, robot: Robot, tool: str) -> None:
        path = Urdf(robot.urdf_xml).path_to(tool)
        if not any(joint.name in robot.joint_names for joint in path):
            raise Refusal(f"no listed joint moves the tool link '{tool}'")
        self.chain = Chain(path, robot.joint_names)
        self._floor = robot.safety.floor
        self._workspace = np.array(robot.safety.workspace) if robot.safety.workspace else None

    def locate(self, position: Array, last_position: Array, last_pose: Array) -> Array:
        return self.chain.tool(position)

    def clearances(self, position: Array, last_position: Array, last_pose: Array) -> Array:
        return self._clearances_of(self.chain.points(position))

    def closing(self, state: State) -> tuple[Array, Array]:
        """Nudging each joint in turn would cost the square of their number."""
        points, lifts = self.chain.lifts(state.position)
        closing = -lifts[..., 1:]
        if self._workspace is not None:
            slopes = self.chain.slopes(state.position)
            closing = np.concatenate([closing, -slopes, slopes], axis=-1)
        return self._clearances_of(points), closing

    def _clearances_of(self, points: Array) -> Array:
        # The first joint cannot move, and may well sit below the floor's margin.
        heights = points[..., 1:, 2] - self._floor
        if self._workspace is None:
            return heights
        return np.concatenate([heights, _inside(points[..., -1, :], self._workspace)], axis=-1)


class WheeledBase(Body):
    def __init__(self, robot: Robot, base: Base) -> None:
        urdf = Urdf(robot.urdf_xml)
        forward = np.array([_rolling_direction(urdf, name) for name in robot.joint_names])
        left = np.isin(robot.joint_names, base.left)
        side = np.where(left, -1.0, 1.0)
        metres = forward * base.wheel_radius / np.where(left, len(base.left), len(base.right))
        self.twist_of_wheels = np.stack([metres / 2, side * metres / base.track_width], axis=-1)
        """Wheel speeds times this matrix are (forward speed, turn rate)."""
        self.wheels_of_twist = np.stack([forward, forward * side * base.track_width / 2]) / base.wheel_radius
        self._fence = np.array(robot.safety.fence)
        if (_inside(np.zeros(2), self._fence) <= 0).any():
            raise Refusal("safety.fence must contain (0, 0), which is where the base starts")

    def locate(self, position: Array, last_position: Array, last_pose: Array) -> Array:
        moved = (position - last_position).dot(self.twist_of_wheels)
        distance, turn = moved[..., 0], moved[..., 1]
        heading = last_pose[..., 2] + turn / 2
        step = np.empty((*turn.shape, 3))
        step[..., 0], step[..., 1], step[..., 2] = (
            distance * np.cos(heading),
            distance * np.sin(heading),
            turn,
        )
        return last_pose + step

    def clearances(self, position: Array, last_position: Array, last_pose: Array) -> Array:
        return _inside(self.locate(position, last_position, last_pose)[..., :2], self._fence)


def make_body(robot: Robot) -> Body:
    return WheeledBase(robot, robot.base) if robot.base else Arm(robot, robot.tool or "")


def skids(urdf: Urdf, wheels: Sequence[str]) -> bool:
    """Say whether some wheels are ahead of others, so that they must slide sideways in a turn."""
    return bool(np.ptp([urdf.frame_of(urdf.joints[wheel].child)[0, 3] for wheel in wheels]) > 0.01)


def relative_pose(pose: Array, frame: Array) -> Array:
    """Return a planar pose (x, y, heading) as seen from `frame`, with the heading in [-pi, pi)."""
    seen = pose - frame
    cos, sin = np.cos(frame[..., 2]), np.sin(frame[..., 2])
    x, y = seen[..., 0], seen[..., 1]
    seen[..., 0], seen[..., 1] = cos * x + sin * y, cos * y - sin * x
    seen[..., 2] = (seen[..., 2] + np.pi) % (2 * np.pi) - np.pi
    return seen


def _inside(point: Array, box: Array) -> Array:
    return np.concatenate([point - box[0], box[1] - point], axis=-1)


def _rolling_direction(urdf: Urdf, wheel: str) -> float:
    """Return 1 if turning the wheel the positive way drives the base along +x, and -1 if backwards."""
    joint = urdf.joints[wheel]
    sideways = (urdf.frame_of(joint.child)[:3, :3] @ joint.axis)[1]
    if abs(sideways) < 0.9:
        raise Refusal(f"wheel {wheel} must turn about the base's y axis, with x pointing forward")
    return float(np.sign(sideways))
