"""The names, with units, of what a policy sees and does, and the bounds of the latter."""

from dataclasses import dataclass

from controller.tasks import Task
from firmware_bridge.motors import Array


@dataclass(frozen=True)
class Spaces:
    observations: dict[str, str]
    actions: dict[str, str]
    low: Array
    high: Array

    @classmethod
    def of(cls, task: Task) -> "Spaces":
        return cls(task.observations, task.actions, task.action_low, task.action_high)

    @classmethod
    def numbered(cls, observations: int, low: Array, high: Array) -> "Spaces":
        """For an environment that names nothing."""
        seen = {f"observation[{index}]": "" for index in range(observations)}
        return cls(seen, {f"action[{index}]": "" for index in range(low.size)}, low, high)
