"""The robot, pose and motion that every row of the campaign starts from."""

import ctypes
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from controller.policy import Policy
from controller.robot import Robot
from controller.robot_file import changed
from controller.tasks import make_task
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array

OPEN_FLOOR = ((-1000.0, -1000.0), (1000.0, 1000.0))
POSES_TRIED = 200


class Sweep(Policy):
    """Runs the user's network, for its real cost, then sends the first action to and fro at full speed.

    A trained policy slows down as it pleases, which would hide a stop that came late.
    """

    def __init__(self, content: bytes, speed: float, leg_s: float, trigger: Path | None = None) -> None:
        super().__init__(content)
        self._recipe = content, speed, leg_s, trigger
        self._network, self.infer = self.infer, self._infer
        self._started = 0
        self.now: Callable[[], int] = time.monotonic_ns
        self.misbehave: Callable[[], object] = lambda: None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._recipe

    def _infer(self) -> None:
        _, speed, leg_s, trigger = self._recipe
        self._network()
        self._started = self._started or self.now()
        self.action[:] = 0
        self.action[0] = -speed if (self.now() - self._started) / 1e9 // leg_s % 2 else speed
        self.misbehave()
        if trigger and trigger.exists():
            if trigger.read_text() == "abort":
                os.abort()
            ctypes.PyDLL(None).sleep(60)


@dataclass(frozen=True)
class Setup:
    described: Robot
    """The user's robot, as the file has it."""
    robot: Robot
    """The same with nothing in the sweep's way."""
    policy: Policy
    start: Array
    seed: int
    soak_s: float

    @classmethod
    def of(cls, described: Robot, policy: Policy, seed: int, soak_s: float) -> "Setup":
        if described.in_mode("torque").any():
            raise Refusal("the campaign's sweep commands speeds, so it cannot drive joints in torque mode")
        joints = [joint.model_dump() | {"calibrated": True} for joint in described.joints]
        safety = described.safety.model_dump() | {"start_pose": None, "workspace": None, "fence": OPEN_FLOOR}
        robot = changed(described, "hil", joints=joints, safety=safety)
        return cls(described, robot, policy, _outstretched(robot), seed, soak_s)

    @property
    def speed(self) -> float:
        """Of the first joint at full sweep."""
        return self.robot.joints[0].max_speed

    @property
    def run_up_s(self) -> float:
        """How long after torque the sweep is at full speed, with the servo caught up."""
        return self.speed / self.robot.joints[0].max_acceleration + 0.25

    def sweep(self, trigger: Path | None = None) -> Sweep:
        lower, upper = self.robot.position_limits
        leg_s = min((upper[0] - lower[0]) / self.speed, 2 * self.run_up_s + 3)
        return Sweep(self.policy.content, float(make_task(self.robot).action_high[0]), leg_s, trigger)

    def with_safety(self, **changes: Any) -> Robot:
        return changed(self.robot, "hil", safety=self.robot.safety.model_dump() | changes)


def _outstretched(robot: Robot) -> Array:
    """Return a pose that loads the joints and has the whole sweep before it, well clear of the floor."""
    if robot.base:
        return np.zeros(len(robot.joints))
    task, random = make_task(robot), np.random.default_rng(0)
    lower, upper = robot.position_limits
    poses = np.array([task.draw_start(random) for _ in range(POSES_TRIED)])
    poses[:, 0] = lower[0] + 0.02 * (upper[0] - lower[0])
    tools = task.body.first_state(poses).pose
    reach = np.hypot(tools[:, 0], tools[:, 1])
    pose: Array = poses[np.argmax(reach * (tools[:, 2] > robot.safety.floor + reach / 3))]
    return pose
