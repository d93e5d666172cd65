"""The names, with units, of what a policy sees and does, and the bounds of the latter."""

from dataclasses import dataclass
from functools import cached_property

from controller.tasks import Task
from firmware_bridge.motors import Array


@dataclass(frozen=True)
class Spaces:
    observations: dict[str, str]
    actions: dict[str, str]
    low: Array
    high: Array
    discrete: bool = False
    """Whether the one action is a whole number."""

    @cached_property
    def centre(self) -> Array:
        return (self.high + self.low) / 2

    @cached_property
    def half_range(self) -> Array:
        return (self.high - self.low) / 2

    def unit(self, action: Array) -> Array:
        """Return an action on a scale from -1 to 1."""
        return (action - self.centre) / self.half_range

    @classmethod
    def of(cls, task: Task) -> "Spaces":
        return cls(task.observations, task.actions, task.action_low, task.action_high)

    @classmethod
    def numbered(cls, observations: int, low: Array, high: Array, discrete: bool = False) -> "Spaces":
        """For an environment that names nothing."""
        seen = {f"observation[{index}]": "" for index in range(observations)}
        return cls(seen, {f"action[{index}]": "" for index in range(low.size)}, low, high, discrete)
