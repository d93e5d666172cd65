"""Several environments that step together. Training and evaluation see robots and Gymnasium alike."""

from typing import NamedTuple, Protocol

import numpy as np

from controller.body import State
from controller.guard import Guard
from controller.robot import Robot
from controller.spaces import Spaces
from controller.tasks import make_task
from controller.tasks.task import Flags
from firmware_bridge.motors import Array
from sim.plant import MODE_CODES, Plant


class Outcome(NamedTuple):
    observation: Array
    reward: Array
    terminated: Flags
    truncated: Flags
    success: Array
    """Where an episode has just ended: 1 or 0, or NaN without a success rule."""
    collided: Array | None = None
    """In a fleet: 1 where this episode has had a collision."""
    bustle: Array | None = None
    """In a fleet: the sizes of the neighbours' actions, weighted by their nearness."""


class Batch(Protocol):
    spaces: Spaces
    count: int

    def reset(self, slot: int, seed: int) -> Array:
        """Start an episode that depends on `seed` and its actions alone. Return its first observation."""

    def step(self, actions: Array) -> Outcome: ...

    def close(self) -> None: ...


class RobotBatch:
    """Each step holds its action for `hold` ticks. The guard and the servos still act on every tick."""

    def __init__(
        self, robot: Robot, count: int, hold: int = 1, episode_seconds: float | None = None, together: int = 1
    ) -> None:
        self.count, self._hold = count, hold
        self.task = task = make_task(robot)
        self.spaces = Spaces.of(task)
        self.plant = Plant(robot, count, together=together)
        self._episode_ticks = (
            round(episode_seconds * robot.rate_hz) if episode_seconds else task.episode_ticks
        )
        self._longest = self._episode_ticks + hold
        self._modes = np.array([MODE_CODES[joint.mode] for joint in robot.joints])
        self._command_steps = np.array([joint.model.command_step(joint.mode) for joint in robot.joints])
        self.state = task.body.first_state(self.plant.position.copy())
        self.guard = Guard(robot, task.body, self.state)
        self.goal: Array = np.zeros((count, len(task.goals)))
        self._true_goal = self.goal.copy()
        self._ticks = np.zeros(count, dtype=int)
        self._courses: Array | None = None
        """For a goal that moves: where it is at each tick of each slot's episode."""

    def reset(self, slot: int, seed: int) -> Array:
        task, random = self.task, np.random.default_rng(seed)
        self.plant.reset(slot, task.draw_start(random), random)
        start = self._placed(slot, task.body.first_state(self.plant.measure(slot)[0, 0]))
        self.state = self.state.with_row(slot, start)
        self.guard.restart(slot, start)
        self.plant.command(self._modes, self._quantised(self.guard.command(self.state.applied)[slot]), slot)
        self.plant.skip_delay(slot)
        self.goal[slot] = self._draw_goal(slot, random, start)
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
            self.state = self._located(task.body.next_state(before, position, velocity, effort, applied))
            reward += task.reward(before, actions, self.state, self.goal) * ~terminated
            self._ticks += 1
            self._move_goals()
            terminated |= task.terminated(self.state, self.goal)
        truncated = (self._ticks >= self._episode_ticks) & ~terminated
        success = np.zeros(self.count)
        for slot in np.flatnonzero(terminated | truncated).tolist():
            success[slot] = self.succeeded(slot)
        return Outcome(task.observe(self.state, self.goal), reward, terminated, truncated, success)

    def succeeded(self, slot: int) -> bool:
        return bool(self.task.success(self.plant.truth(slot), self._true_goal[slot]))

    def close(self) -> None:
        self.plant.close()

    def _placed(self, slot: int, start: State) -> State:
        return start

    def _located(self, state: State) -> State:
        return state

    def _move_goals(self) -> None:
        if self._courses is not None:
            self.goal = self._courses[np.arange(self.count), self._ticks.clip(max=self._longest)]
            self._true_goal = self.goal.copy()

    def _draw_goal(self, slot: int, random: np.random.Generator, start: State) -> Array:
        period = self.task.robot.period_s
        if not (path := self.task.draw_path(random, start, self._longest * period)):
            return self.task.draw_goal(random, start)
        if self._courses is None:
            self._courses = np.zeros((self.count, self._longest + 1, len(self.task.goals)))
        self._courses[slot] = path.at(np.arange(self._longest + 1) * period)
        return path.at(0.0)

    def _quantised(self, command: Array) -> Array:
        rounded: Array = np.rint(command / self._command_steps) * self._command_steps
        return rounded
