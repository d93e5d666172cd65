"""Forward kinematics of one chain, for a single pose or any stack of them."""

import math
from collections.abc import Sequence

import numpy as np

from controller.urdf import Mimic, UrdfJoint
from firmware_bridge.motors import Array

NUDGE = 1e-6
SOLVER_STEPS = 25
_IDENTITY = np.eye(3)


class Chain:
    """The joints from the root to the tool. Those that are not `driven` and mimic none stay at zero.

    A joint's transform is linear in (sin q, cos q, q, 1), so one matrix product gives all of them. On
    arrays this small the number of NumPy calls is the whole cost.
    """

    def __init__(self, path: Sequence[UrdfJoint], driven: Sequence[str]) -> None:
        drives = {j.name: Mimic(j.name, 1, 0) if j.name in driven else j.mimic for j in path}
        moving = {name: drive for name, drive in drives.items() if drive and drive.leader in driven}
        self._length = len(moving) + 1
        # Padding with identities to a power of two lets neighbours multiply in pairs.
        slots = 1 << (self._length - 1).bit_length()
        self._angles = np.zeros((len(driven), 2 * len(moving) + 1))
        self._phases = np.array([0.0, math.pi / 2] * len(moving) + [math.pi / 2])
        turning = np.zeros((len(self._phases), slots, 4, 4))
        sliding = np.zeros((len(driven), slots, 4, 4))
        turning[-1] = np.eye(4)
        offset, slot = np.eye(4), 0
        for joint in path:
            offset = offset @ joint.origin
            if joint.name not in moving:
                continue
            leader, multiplier, shift = moving[joint.name]
            column = driven.index(leader)
            turning[-1, slot] = offset
            if joint.kind == "prismatic":
                sliding[column, slot, :3, 3] = offset[:3, :3] @ joint.axis * multiplier
                turning[-1, slot, :3, 3] += offset[:3, :3] @ joint.axis * shift
            else:
                cross = np.zeros((4, 4))
                cross[:3, :3] = np.cross(np.eye(3), joint.axis)
                self._angles[column, 2 * slot : 2 * slot + 2] = multiplier
                self._phases[2 * slot : 2 * slot + 2] += shift
                turning[2 * slot, slot] = offset @ cross
                turning[2 * slot + 1, slot] = -offset @ cross @ cross
                turning[-1, slot] += offset @ cross @ cross
            offset, slot = np.eye(4), slot + 1
        turning[-1, slot] = offset
        self._turning = turning.reshape(len(turning), -1)
        self._sliding = sliding.reshape(len(sliding), -1) if sliding.any() else None
        self._shape = (slots, 4, 4)
        self._halvings = range(slots.bit_length() - 1)
        self._leaders = np.array(
            [[drive.leader == name for drive in moving.values()] for name in driven], float
        )
        at_zero, nudged = (self._transforms(np.full(len(driven), step))[: len(moving)] for step in (0, NUDGE))
        changes = (np.linalg.solve(at_zero, nudged - at_zero) / NUDGE).swapaxes(-1, -2)
        self._nudged_turns, self._nudged_shifts = changes[:, :3, :3], changes[:, 3:, :3]
        self._carries = np.triu(np.ones((len(moving), self._length)))

    def tool(self, position: Array) -> Array:
        """Return the tool's position in the root frame: (..., joints) gives (..., 3)."""
        frames = self._transforms(position)
        for _ in self._halvings:
            frames = frames[..., ::2, :, :] @ frames[..., 1::2, :, :]
        return frames[..., 0, :3, 3]

    def points(self, position: Array) -> Array:
        """Return where each moving joint is, and last the tool: (..., points, 3)."""
        return _chained(self._transforms(position)[..., : self._length, :, :])[..., :3, 3]

    def slopes(self, position: Array) -> Array:
        """Return how far the tool moves for each unit of each joint: (..., joints, 3)."""
        points, spins, drifts = self._motions(position)
        slopes: Array = self._leaders @ (points[..., None, -1:, :] @ spins + drifts)[..., 0, :]
        return slopes

    def lifts(self, position: Array) -> tuple[Array, Array]:
        """Return `points`, and how far a unit of each joint lifts each of them: (..., joints, points)."""
        points, spins, drifts = self._motions(position)
        lifts = spins[..., 2] @ points.swapaxes(-1, -2) + drifts[..., 2]
        return points, self._leaders @ (lifts * self._carries)

    def solve(self, goal: Array, start: Array, lower: Array, upper: Array) -> Array:
        """Return the pose near `start` that brings the tool closest to `goal`, by damped least squares."""
        position = start
        for _ in range(SOLVER_STEPS):
            error = (goal - self.tool(position))[..., None]
            step = joint_steps(self.slopes(position), error, np.square(error).sum(-2, keepdims=True) + 1e-6)
            position = np.clip(position + step[..., 0], lower, upper)
        return position

    def _motions(self, position: Array) -> tuple[Array, Array, Array]:
        """Return `points`, and for each moving joint what moves a point p by p @ spin + drift."""
        frames = _chained(self._transforms(position)[..., : self._length, :, :])
        turns, points = frames[..., :-1, :3, :3], frames[..., :3, 3]
        back = turns.swapaxes(-1, -2)
        spins = turns @ self._nudged_turns @ back
        return points, spins, self._nudged_shifts @ back - points[..., :-1, None, :] @ spins

    def _transforms(self, position: Array) -> Array:
        flat: Array = np.sin(position @ self._angles + self._phases) @ self._turning
        if self._sliding is not None:
            flat += position @ self._sliding
        return flat.reshape(position.shape[:-1] + self._shape)


def _chained(frames: Array) -> Array:
    """Turn each joint's transform into its frame in the root's, in place."""
    for index in range(1, frames.shape[-3]):
        frames[..., index, :, :] = frames[..., index - 1, :, :] @ frames[..., index, :, :]
    return frames


def joint_steps(slopes: Array, moves: Array, damping: Array | float) -> Array:
    """Return small joint steps (..., joints, k) that make the tool's `moves` (..., 3, k).

    `damping`, in square metres, keeps them small where the arm is stretched out and cannot comply.
    """
    steps: Array = slopes @ np.linalg.solve(slopes.swapaxes(-1, -2) @ slopes + damping * _IDENTITY, moves)
    return steps
