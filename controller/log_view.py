"""A log with its task's names, in blocks that fit in memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from controller.log_reader import Transitions, read_log
from controller.robot import Robot
from controller.tasks import Task, make_task
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array

BLOCK_BYTES = 2**21
PER_JOINT = ("position", "velocity", "effort", "last_applied", "applied", "command")


def pose_units(robot: Robot) -> dict[str, str]:
    return {"x": "m", "y": "m", "heading": "rad"} if robot.base else dict.fromkeys("xyz", "m")


def goal_is_pose(task: Task) -> bool:
    """A user's own task may aim at something that has no place in the world, such as joint angles."""
    return list(task.goals.values())[:3] == list(pose_units(task.robot).values())


class LogView:
    def __init__(self, path: str | Path, robot: Robot | str | Path | None = None) -> None:
        self.path, self.log = Path(path), read_log(path, robot)
        if not len(self.log):
            raise Refusal(f"{path} holds no intact tick: choose another log")
        self.task = task = make_task(self.log.robot)
        self.names: dict[str, list[str]] = dict.fromkeys(PER_JOINT, task.robot.joint_names) | {
            "pose": list(pose_units(task.robot)),
            "goal": list(task.goals),
            "observation": list(task.observations),
            "action": list(task.actions),
        }
        """The entries of each column that has several."""
        for column, names in self.names.items():
            if len(names) != self.log[column].shape[1]:
                raise Refusal(
                    f"{path} has {self.log[column].shape[1]} values in each {column}, and the task now has "
                    f"{len(names)}: restore the task as it was for that run"
                )

    def blocks(self) -> Iterator[slice]:
        rows, size = len(self.log), max(1, BLOCK_BYTES // self.log.ticks.itemsize)
        return (slice(start, min(start + size, rows)) for start in range(0, rows, size))

    def transitions(self, block: slice) -> Transitions:
        return self.log.transitions(block.start, block.stop)

    def rewards(self, block: slice) -> Array:
        """Return for each row the reward of the transition that starts there, or NaN if none does."""
        steps, rewards = self.transitions(block), np.full(block.stop - block.start, np.nan)
        rewards[steps.row - block.start] = steps.reward
        return rewards

    def seconds(self, rows: slice | np.typing.NDArray[np.intp]) -> Array:
        elapsed: Array = (self.log["time_ns"][rows] - self.log["time_ns"][0]) / 1e9
        return elapsed
