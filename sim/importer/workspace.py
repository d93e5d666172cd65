"""Where an arm can go without touching the floor or itself, found by trying poses."""

from collections import Counter
from typing import Any

import numpy as np

from controller.body import Arm
from controller.robot import Robot
from controller.tasks.reach import GOAL_RANGE
from controller.urdf import Urdf
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array
from sim.bullet import bullet
from sim.importer.draft import rounded
from sim.world import World

POSES = 6000
POSES_IN_PHYSICS = 300
TRIAL_GOALS = 900
STARTS = 12
REACH_SHARE = 0.9
"""At full stretch an arm can no longer move outward."""
THINNEST_SHELL, SMALLEST_SHELL = 0.2, 0.75
"""Shares of the reach. A lesser shell would leave out most of what the arm can do."""
FLOOR_MARGIN = 0.025
TOUCH = 0.001
"""In metres. Asked for links within 0 m of each other, PyBullet finds none."""


class Survey:
    def __init__(self, robot: Robot) -> None:
        self._robot, self._random = robot, np.random.default_rng(0)
        self._chain = Arm(robot, robot.tool or "").chain
        self._world = world = World(robot, robot.period_s)
        lower, upper = robot.position_limits
        self._middle, half_range = (lower + upper) / 2, GOAL_RANGE * (upper - lower) / 2
        self._limits = self._middle - half_range, self._middle + half_range
        self._poses = self._random.uniform(*self._limits, (POSES, len(lower)))
        self._points = self._chain.points(self._poses)
        urdf = Urdf(robot.urdf_xml)
        infos = [
            bullet.getJointInfo(world.body, i, world.client)
            for i in range(bullet.getNumJoints(world.body, world.client))
        ]
        self._free = [info[0] for info in infos if info[2] != bullet.JOINT_FIXED]
        self._joints_above = {-1: set[str]()} | {
            info[0]: {joint.name for joint in urdf.moving_above(link)}
            for info in infos
            if (link := info[12].decode()) in urdf.links
        }
        # Boxes overlap where the real parts nest, as in a wrist. Such pairs touch in most poses.
        self._nested: set[tuple[int, int]] = set()
        touches = Counter(pair for pose in self._poses[:POSES_IN_PHYSICS] for pair in self._touching(pose))
        self._nested = {pair for pair, count in touches.items() if count > POSES_IN_PHYSICS / 2}

    def holding_torques(self) -> Array:
        """Return the most that gravity asks of each driven joint."""
        world, still, loads = self._world, [0.0] * len(self._free), []
        for pose in self._poses[:POSES_IN_PHYSICS]:
            world.place(pose)
            places = [state[0] for state in bullet.getJointStates(world.body, self._free, world.client)]
            loads.append(
                bullet.calculateInverseDynamics(
                    world.body, places, still, still, physicsClientId=world.client
                )
            )
        most: Array = np.abs(loads).max(0)[[self._free.index(joint) for joint in world.joints]]
        return most

    def floor(self) -> float:
        """Return the height that joints must keep for the links around them to clear the floor.

        An arm that hangs, or lies in z = 0, stands on no floor. It gets a height below all that it reaches.
        """
        world, heights = self._world, self._points[:, 1:, 2]
        lowest = heights.min(-1)
        if np.mean(lowest > FLOOR_MARGIN) < 0.1:
            return round(min(float(lowest.min()), 0) - 0.2, 2)
        overhangs = [FLOOR_MARGIN]
        for index in np.argsort(np.abs(lowest))[:POSES_IN_PHYSICS]:
            world.place(self._poses[index])
            gaps = bullet.getClosestPoints(world.body, world.floor, 1.0, physicsClientId=world.client)
            overhangs += sorted(
                lowest[index] - gap[8] for gap in gaps if len(self._joints_above[gap[3]]) > 1
            )[-1:]
        highest = 0.6 * np.quantile(lowest, 0.9)
        return round(float(min(max(np.quantile(overhangs, 0.95), FLOOR_MARGIN), highest)), 3)

    def goal_region(self, floor: float, tolerance: float) -> dict[str, Any]:
        """Return the thickest shell in which every goal tried had a pose that is free of collisions."""
        tools = self._points[:, -1]
        centre = np.append(self._points[:, 0, :2].mean(0), self._points[:, 1, 2].mean()).round(3) + 0.0
        reach = float(np.linalg.norm(tools - centre, axis=-1).max())
        min_height = round(floor + 2.5 * tolerance, 3)
        directions = self._random.standard_normal((4 * TRIAL_GOALS, 3))
        directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
        in_ball = centre + directions * self._random.uniform(0, REACH_SHARE * reach, (len(directions), 1))
        for from_poses, goals in (
            (False, in_ball[in_ball[:, 0] >= 0]),
            (True, tools[self._above(self._poses, floor)]),
        ):
            goals = goals[goals[:, 2] >= min_height][:TRIAL_GOALS]
            radii = np.linalg.norm(goals - centre, axis=-1)
            inner, outer = _longest_run(radii, self._reachable(goals, floor, tolerance))
            worthwhile = outer - inner >= THINNEST_SHELL * reach and outer >= SMALLEST_SHELL * reach
            if worthwhile or (from_poses and outer):
                # The samples bound the shell only so finely.
                trim = -0.001 if from_poses else 0.01 * reach
                return {
                    "centre": centre.tolist(),
                    "min_radius": round(max(inner + 3 * trim, 0), 3),
                    "max_radius": round(outer - trim, 3),
                    "min_height": min_height,
                    "min_travel": rounded(min(0.25 * reach, np.ptp(goals, axis=0).max() / 4), 2),
                } | ({"goals_from_poses": True} if from_poses else {})
        raise Refusal(
            f"found no place that {self._robot.tool} reaches without a collision: check --tool and the shapes"
        )

    def start_pose(self, floor: float) -> list[float] | None:
        """Return mid-range, from where every goal is near, if the arm may stand there."""
        return (self._middle.round(3) + 0.0).tolist() if self._is_free(self._middle, floor) else None

    def self_collision_share(self, floor: float) -> float:
        poses = self._poses[self._above(self._poses, floor)][:POSES_IN_PHYSICS]
        return round(float(np.mean([bool(self._touching(pose)) for pose in poses])), 2)

    def close(self) -> None:
        self._world.close()

    def _reachable(self, goals: Array, floor: float, tolerance: float) -> list[bool]:
        clear = self._poses[self._above(self._poses, floor)]
        tools = self._chain.tool(clear)
        nearest = np.argsort(np.square(tools).sum(-1) - 2 * goals @ tools.T, axis=-1)[:, :STARTS]
        solved = self._chain.solve(goals[:, None], clear[nearest], *self._limits)
        arrived = np.linalg.norm(self._chain.tool(solved) - goals[:, None], axis=-1) < tolerance / 4
        return [
            any(self._is_free(pose, floor) for pose in poses[near])
            for poses, near in zip(solved, arrived, strict=True)
        ]

    def _above(self, poses: Array, floor: float) -> np.typing.NDArray[np.bool_]:
        above: np.typing.NDArray[np.bool_] = self._chain.points(poses)[..., 1:, 2].min(-1) > floor
        return above

    def _is_free(self, pose: Array, floor: float) -> bool:
        return bool(self._above(pose, floor)) and not self._touching(pose)

    def _touching(self, pose: Array) -> set[tuple[int, int]]:
        """Return the pairs of links that overlap, other than those which share a joint."""
        world, above = self._world, self._joints_above
        world.place(pose)
        contacts = bullet.getClosestPoints(world.body, world.body, TOUCH, physicsClientId=world.client)
        pairs = {(c[3], c[4]) for c in contacts if c[3] < c[4] and len(above[c[3]] ^ above[c[4]]) > 1}
        return pairs - self._nested


def _longest_run(radii: Array, good: list[bool]) -> tuple[float, float]:
    """Return the ends of the widest span of radii that holds only good ones."""
    best, start = (0.0, 0.0), None
    for radius, fine in sorted(zip(radii.tolist(), good, strict=True)):
        start = (radius if start is None else start) if fine else None
        if start is not None and radius - start >= best[1] - best[0]:
            best = (start, radius)
    return best
