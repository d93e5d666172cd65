"""Forward kinematics of one chain, for a single pose or any stack of them."""

import math
from collections.abc import Sequence

import numpy as np

from controller.urdf import UrdfJoint
from firmware_bridge.motors import Array


class Chain:
    """The joints from the root to the tool. Those not in `driven` stay at zero.

    A joint's transform is linear in (sin q, cos q, q, 1), so one matrix product gives all of them. On
    arrays this small the number of NumPy calls is the whole cost.
    """

    def __init__(self, path: Sequence[UrdfJoint], driven: Sequence[str]) -> None:
        moving = [joint for joint in path if joint.name in driven]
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
            if joint.name not in driven:
                continue
            column = driven.index(joint.name)
            turning[-1, slot] = offset
            if joint.kind == "prismatic":
                sliding[column, slot, :3, 3] = offset[:3, :3] @ joint.axis
            else:
                cross = np.zeros((4, 4))
                cross[:3, :3] = np.cross(np.eye(3), joint.axis)
                self._angles[column, 2 * slot : 2 * slot + 2] = 1
                turning[2 * slot, slot] = offset @ cross
                turning[2 * slot + 1, slot] = -offset @ cross @ cross
                turning[-1, slot] += offset @ cross @ cross
            offset, slot = np.eye(4), slot + 1
        turning[-1, slot] = offset
        self._turning = turning.reshape(len(turning), -1)
        self._sliding = sliding.reshape(len(sliding), -1) if sliding.any() else None
        self._shape = (slots, 4, 4)
        self._halvings = range(slots.bit_length() - 1)

    def tool(self, position: Array) -> Array:
        """Return the tool's position in the root frame: (..., joints) gives (..., 3)."""
        frames = self._transforms(position)
        for _ in self._halvings:
            frames = frames[..., ::2, :, :] @ frames[..., 1::2, :, :]
        return frames[..., 0, :3, 3]

    def points(self, position: Array) -> Array:
        """Return where each moving joint is, and last the tool: (..., points, 3)."""
        frames = self._transforms(position)[..., : self._length, :, :]
        for index in range(1, self._length):
            frames[..., index, :, :] = frames[..., index - 1, :, :] @ frames[..., index, :, :]
        return frames[..., :3, 3]

    def _transforms(self, position: Array) -> Array:
        flat: Array = np.sin(position @ self._angles + self._phases) @ self._turning
        if self._sliding is not None:
            flat += position @ self._sliding
        return flat.reshape(position.shape[:-1] + self._shape)
