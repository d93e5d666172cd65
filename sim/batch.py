"""Several environments that step together. Training and evaluation see robots and Gymnasium alike."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from controller.guard import Guard
from controller.robot import Robot
from controller.tasks import make_task
from controller.tasks.task import Flags
from firmware_bridge.motors import Array
from sim.plant import MODE_CODES, Plant


@dataclass(frozen=True)
class Spaces:
    """The names, with units, of what a policy sees and does, and the bounds of the latter."""

    observations: dict[str, str]
    actions: dict[str, str]
    low: Array
    high: Array


class Outcome(NamedTuple):
    observation: Array
    reward: Array
    terminated: Flags
    truncated: Flags
    success: Array
    """Where an episode has just ended: 1 or 0, or NaN without a success rule."""


class Batch(Protocol):
    spaces: Spaces
    count: int

    def reset(self, slot: int, seed: int) -> Array:
        """Start an episode that depends on `seed` and its actions alone. Return its first observation."""

    def step(self, actions: Array) -> Outcome: ...

    def close(self) -> None: ...


class RobotBatch:
    """Each step holds its action for `hold` ticks. The guard and the servos still act on every tick."""

    def __init__(self, robot: Robot, count: int, hold: int = 1, episode_seconds: float | None = None) -> None:
        self.count, self._hold = count, hold
        self.task = task = make_task(robot)
        self.spaces = Spaces(task.observations, task.actions, task.action_low, task.action_high)
        self.plant = Plant(robot, count)
        self._episode_ticks = (
            round(episode_seconds * robot.rate_hz) if episode_seconds else task.episode_ticks
        )
        self._modes = np.array([MODE_CODES[joint.mode] for joint in robot.joints])
        self._command_steps = np.array([joint.model.command_step(joint.mode) for joint in robot.joints])
        self.state = task.body.first_state(self.plant.position.copy())
        self.guard = Guard(robot, task.body, self.state)
        self.goal = np.zeros((count, len(task.goals)))
        self._true_goal = self.goal.copy()
        self._ticks = np.zeros(count, dtype=int)

    def reset(self, slot: int, seed: int) -> Array:
        task, random = self.task, np.random.default_rng(seed)
        self.plant.reset(slot, task.draw_start(random), random)
        start = task.body.first_state(self.plant.measure(slot)[0, 0])
        self.state = self.state.with_row(slot, start)
        self.guard.restart(slot, start)
        self.plant.command(self._modes, self._quantised(self.guard.command(self.state.applied)[slot]), slot)
        self.plant.skip_delay(slot)
        self.goal[slot] = task.draw_goal(random, start)
        self._true_goal[slot] = task.true_goal(self.goal[slot], start, self.plant.truth(slot))
        self._ticks[slot] = 0
        return task.observe(start, self.goal[slot])

    def step(self, actions: Array) -> Outcome:
        task, plant = self.task, self.plant
        request = task.command(actions)
        reward, terminated = np.zeros(self.count), np.zeros(self.count, dtype=bool)
        for _ in range(self._hold):
            before = self.state
            applied = self.guard.limit(request)
            plant.command(self._modes, self._quantised(self.guard.command(applied)))
            self.guard.commit(applied, before)
            for _ in range(plant.substeps):
                plant.substep()
            position, velocity, effort = plant.measure()
            self.state = task.body.next_state(before, position, velocity, effort, applied)
            reward += task.reward(before, actions, self.state, self.goal) * ~terminated
            terminated |= task.terminated(self.state, self.goal)
        self._ticks += self._hold
        truncated = (self._ticks >= self._episode_ticks) & ~terminated
        success = np.zeros(self.count)
        for slot in np.flatnonzero(terminated | truncated).tolist():
            success[slot] = self.succeeded(slot)
        return Outcome(task.observe(self.state, self.goal), reward, terminated, truncated, success)

    def succeeded(self, slot: int) -> bool:
        return bool(self.task.success(self.plant.truth(slot), self._true_goal[slot]))

    def close(self) -> None:
        self.plant.close()

    def _quantised(self, command: Array) -> Array:
        rounded: Array = np.rint(command / self._command_steps) * self._command_steps
        return rounded
