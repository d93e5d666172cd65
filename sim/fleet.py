"""Bases that share a floor. Each is a slot of the batch, and sees the others through an exact pose feed."""

import numpy as np

from controller.body import State
from controller.robot import Robot
from controller.tasks import make_task
from controller.tasks.fleet import Fleet
from firmware_bridge.motors import Array
from sim.batch import Outcome, RobotBatch


def fleet_size(robot: Robot) -> int:
    return make_task(robot).fleet_size


def robot_batch(robot: Robot, count: int, hold: int = 1, episode_seconds: float | None = None) -> RobotBatch:
    size = fleet_size(robot)
    return (FleetBatch if size > 1 else RobotBatch)(robot, count, hold, episode_seconds, size)


class FleetBatch(RobotBatch):
    """A world's episodes end together. Reset its slots in order: the first one's seed lays it out."""

    task: Fleet

    def __init__(
        self, robot: Robot, count: int, hold: int, episode_seconds: float | None, together: int
    ) -> None:
        super().__init__(robot, count, hold, episode_seconds, together)
        self._size, slots = together, np.arange(count)[:, None]
        self._others = slots - slots % together + (slots + np.arange(1, together)) % together
        self._collided = np.zeros(count, dtype=bool)

    def reset(self, slot: int, seed: int) -> Array:
        if slot % self._size == 0:
            self._starts, self._docks = self.task.draw_layout(np.random.default_rng([seed, 1]))
        self._collided[slot] = False
        return super().reset(slot, seed)

    def step(self, actions: Array) -> Outcome:
        outcome, task = super().step(actions), self.task
        nearness = task.nearness(task.gaps(self.state.pose, self.state.pose[self._others]))
        bustle = (nearness * np.abs(actions / task.action_high).mean(-1)[self._others]).sum(-1)
        return outcome._replace(collided=self._collided.astype(float), bustle=bustle)

    def succeeded(self, slot: int) -> bool:
        return super().succeeded(slot) and not self._collided[slot]

    def _placed(self, slot: int, start: State) -> State:
        self.plant.worlds[slot].move_to(pose := self._starts[slot % self._size])
        return start._replace(pose=pose)

    def _draw_goal(self, slot: int, random: np.random.Generator, start: State) -> Array:
        others = self._starts[self._others[slot] % self._size]
        return self.task.among(self._docks[slot % self._size], start.pose, others)

    def _located(self, state: State) -> State:
        return state._replace(pose=np.array([world.true_pose() for world in self.plant.worlds]))

    def _move_goals(self) -> None:
        pose = self.state.pose
        self.goal = self.task.among(self.goal, pose, pose[self._others])
        self._collided |= self.task.gaps(pose, pose[self._others]).min(-1) < 0
