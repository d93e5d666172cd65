"""Dock among other bases that run the same policy, and keep clear of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from controller.body import State, relative_pose
from controller.robot import Robot
from controller.tasks.dock import DRAWS, Dock, DockSettings
from controller.tasks.task import Flags
from controller.validation import Positive
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array

NOWHERE = 1000.0
"""The coordinates of a neighbour that is not there."""
TRAINED_AT_ONCE = 20
CROWDING_COST, TOUCHING_COST = 5.0, 5.0
"""For each second: at most, within the margin, and on top of that in a collision."""
SEEN = ("nearness", "ahead", "left", "close_ahead", "close_left", "turn_cos", "turn_sin")


class FleetSettings(DockSettings):
    size: int = Field(3, ge=2, le=16)
    neighbours: int = Field(2, ge=1, le=15)
    radius: Positive = 0.21
    margin: Positive = 0.2
    sight: Positive = 0.5
    arena: Positive = 1.3


class Fleet(Dock):
    """A goal is the dock's pose, then those of the nearest neighbours. So a log holds all that was seen."""

    Settings = FleetSettings
    settings: FleetSettings

    def __init__(self, robot: Robot) -> None:
        super().__init__(robot)
        self._dock = dict(self.goals)
        for number in range(1, self.settings.neighbours + 1):
            self.goals |= {f"neighbour{number}.{name}": unit for name, unit in self._dock.items()}
            self.observations |= {f"neighbour{number}.{name}": "1" for name in SEEN}
        self._nobody = np.tile([NOWHERE, NOWHERE, 0], (self.settings.neighbours, 1))
        self.draw_layout(np.random.default_rng(0))

    @property
    def training(self) -> Mapping[str, Any]:  # type: ignore[override]
        envs = self.settings.size * -(-TRAINED_AT_ONCE // self.settings.size)
        return {**Dock.training, "envs": envs, "steps": 140_000, "lr_decay_steps": 140_000}

    @property
    def fleet_size(self) -> int:
        return self.settings.size

    @property
    def given_goals(self) -> dict[str, str]:
        return self._dock

    def among(self, goal: Array, pose: Array, others: Array) -> Array:
        nobody = np.broadcast_to(self._nobody, pose.shape[:-1] + self._nobody.shape)
        others = np.concatenate([others, nobody], axis=-2)
        order = self.gaps(pose, others).argsort(-1, kind="stable")[..., : len(self._nobody), None]
        nearest = np.take_along_axis(others, order, axis=-2)
        return np.concatenate([goal[..., :3], nearest.reshape(*pose.shape[:-1], -1)], axis=-1)

    def whole_goal(self, given: Array) -> Array:
        return np.append(given, self._nobody)

    def gaps(self, pose: Array, others: Array) -> Array:
        """Return the metres between a base's circle and each other's. Below zero they have collided."""
        apart = others - pose[..., None, :]
        gaps: Array = np.hypot(apart[..., 0], apart[..., 1]) - 2 * self.settings.radius
        return gaps

    def nearness(self, gaps: Array) -> Array:
        return np.maximum(1 - gaps / self.settings.sight, 0)

    def observe(self, state: State, goal: Array) -> Array:
        others = self._neighbours(goal)
        seen, gaps = relative_pose(others, state.pose[..., None, :]), self.gaps(state.pose, others)
        nearness, distance = self.nearness(gaps), gaps + (2 * self.settings.radius + 1e-6)
        cos, sin = nearness * seen[..., 0] / distance, nearness * seen[..., 1] / distance
        close, turn = nearness**4, seen[..., 2]
        parts = (
            nearness,
            cos,
            sin,
            close * cos,
            close * sin,
            nearness * np.cos(turn),
            nearness * np.sin(turn),
        )
        around = np.stack(parts, axis=-1).reshape(*goal.shape[:-1], -1)
        return np.concatenate([super().observe(state, goal[..., :3]), around], axis=-1)

    def reward(self, before: State, action: Array, after: State, goal: Array) -> Array:
        gaps = self.gaps(after.pose, self._neighbours(goal))
        cost = CROWDING_COST * np.square(np.clip(1 - gaps / self.settings.margin, 0, 1))
        cost = (cost + TOUCHING_COST * (gaps < 0)).sum(-1) * self.robot.period_s
        reward: Array = super().reward(before, action, after, goal[..., :3]) - cost
        return reward

    def success(self, state: State, goal: Array) -> Flags:
        return super().success(state, goal[..., :3])

    def draw_goal(self, random: np.random.Generator, state: State) -> Array:
        return self.whole_goal(super().draw_goal(random, state))

    def draw_layout(self, random: np.random.Generator) -> tuple[Array, Array]:
        """Return a start and a dock for each base, all in one arena, so that their ways cross."""
        limits, layout = self.settings, np.zeros((0, 2, 3))
        bounds = np.array([limits.arena, limits.arena, np.pi])
        for _ in range(DRAWS):
            pairs = random.uniform(-bounds, bounds, (DRAWS // 8, 2, 3))
            distance = np.linalg.norm(pairs[:, 0, :2] - pairs[:, 1, :2], axis=-1)
            fits = (distance >= limits.min_distance) & (distance <= limits.max_distance)
            fits &= self._fenced(pairs[..., :2]).all(-1)
            fits &= (self.gaps(pairs, layout.swapaxes(0, 1)) > 2 * limits.margin).all((1, 2))
            layout = np.concatenate([layout, pairs[fits][:1]]) if fits.any() else layout[:0]
            if len(layout) == limits.size:
                return layout[:, 0], layout[:, 1]
        raise Refusal(f"there is no room for {limits.size} bases: widen task.arena and safety.fence")

    def true_goal(self, goal: Array, believed: State, true: State) -> Array:
        return self.whole_goal(super().true_goal(goal[:3], believed, true))

    def _neighbours(self, goal: Array) -> Array:
        return goal[..., 3:].reshape(*goal.shape[:-1], len(self._nobody), 3)
