"""For any goal, a comfortable pose in which an arm reaches it."""

from collections.abc import Callable

import numpy as np

from controller.kinematics import Chain, joint_steps
from controller.tasks.task import Flags
from firmware_bridge.motors import Array

RELAXATIONS = 16
PULL = 0.3
"""The share of its way to mid-range that a joint is offered in each relaxation."""
BLUR = 0.15
"""Of the reach: missing a goal by this much is as bad as one joint at its limit."""
LEEWAY = 0.25
"""Of the reach: how far from a posture the arm may be, since a posture only comes near its goal."""

Indices = np.typing.NDArray[np.intp]


class Postures:
    """A table of poses, each as near mid-range as its tool's place and its way of folding allow.

    Heading straight for a goal can take an arm over its own back and into its limits. Heading for the
    goal's posture cannot, since the straight way between two poses stays within the limits.
    """

    def __init__(
        self,
        chain: Chain,
        poses: Array,
        limits: tuple[Array, Array],
        reach: float,
        allowed: Callable[[Array], Flags],
    ) -> None:
        middle, half_range = (limits[1] + limits[0]) / 2, (limits[1] - limits[0]) / 2
        places = chain.tool(poses)
        for _ in range(RELAXATIONS):
            slopes, pull = chain.slopes(poses), PULL * (middle - poses)
            error = places - chain.tool(poses) - (pull[..., None] * slopes).sum(-2)
            step = joint_steps(slopes * half_range[:, None], error[..., None], (reach / 10) ** 2)
            relaxed = np.clip(poses + pull + half_range * step[..., 0], *limits)
            poses = np.where(allowed(relaxed)[:, None], relaxed, poses)
        self._poses, self._leeway = poses, LEEWAY * reach
        self._levers = np.linalg.norm(chain.slopes(poses), axis=-1)
        self._places = chain.tool(poses).T
        discomfort = np.square((poses - middle) / half_range).sum(-1) * (BLUR * reach) ** 2
        self._handicaps = (np.square(self._places).sum(0) + discomfort) / 2

    def nearest(self, goal: Array) -> Indices:
        """Return the posture for each goal, as its row in the table."""
        rows: Indices = (self._handicaps - goal @ self._places).argmin(-1)
        return rows

    def gap(self, position: Array, rows: Indices) -> Array:
        """Return how far the joints are from a posture, in the metres that they move the tool there.

        So a joint counts for nothing where the goal lies on its axis, and any angle will do.
        """
        metres = np.linalg.norm((position - self._poses[rows]) * self._levers[rows], axis=-1)
        gap: Array = np.maximum(metres - self._leeway, 0)
        return gap
