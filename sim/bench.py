"""Emulated devices on their wires, moved by the plant. Time is passed in, so it may be real or virtual."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from controller.body import State
from controller.robot import Robot
from controller.tasks import make_task
from firmware_bridge.device import Shaft
from firmware_bridge.motors import Array
from firmware_bridge.registry import driver_class
from sim.bullet import bullet
from sim.plant import MODE_CODES, Plant
from sim.trace import Recorder
from sim.wire import Wire
from sim.world import GRAVITY

TRUTH_EVERY_NS = 5_000_000
TRUTH_KEPT = 12_000


class Bench:
    """The robot starts with torque off. Each joint rests on a stand until its torque first comes on."""

    def __init__(self, robot: Robot, seed: int = 0, start: Array | None = None, record: bool = False) -> None:
        self.plant = Plant(robot)
        self._signs = np.array([joint.sign for joint in robot.joints])
        self._zeros = np.array([joint.zero for joint in robot.joints])
        self.shafts = [Shaft() for _ in robot.joints]
        self._joints_on = [robot.joints_on(bus) for bus in robot.buses]
        self.on_measure: Callable[[Array], object] = lambda measured: None
        """May falsify the rows of position, velocity and torque, in place."""
        self._random = np.random.default_rng(seed)
        self.plant.reset(0, rest_pose(robot) if start is None else start, self._random, randomise=False)
        self.propped = [True] * len(self.shafts)
        self._blocked = [False] * len(self.shafts)
        self._braked = [joint.brake for joint in robot.joints]
        self._lock_joints()
        self._measure()
        self.wires = []
        for bus, joints in zip(robot.buses, self._joints_on, strict=True):
            shafts = [self.shafts[joint] for joint in joints]
            device = driver_class(bus.protocol).device(robot.motors_on(bus), shafts, bus.baud)
            self.wires.append(Wire(device, self._heard))
        self.step_ns = round(self.plant.timestep * 1e9)
        self.next_step_at = 0
        self.recorder = Recorder() if record else None
        self._orders: list[object] = []
        self._truths: deque[tuple[int, State]] = deque(maxlen=TRUTH_KEPT)

    def advance(self, now: int) -> None:
        """Run the physics and the watchdogs up to `now`. The first call sets the epoch."""
        self.next_step_at = self.next_step_at or now
        while (moment := self.next_step_at) <= now:
            for wire in self.wires:
                wire.device.advance(moment * 1e-9)
            self._drive(moment, by_host=False)
            self.plant.substep()
            if not self._truths or moment - self._truths[-1][0] >= TRUTH_EVERY_NS:
                self._truths.append((moment, self.plant.truth(0)))
                if self.recorder:
                    self.recorder.samples.append(self._truths[-1])
            self.next_step_at += self.step_ns
            if self.next_step_at > now:
                self._measure()

    def truth(self, time_ns: int) -> State:
        """Return how things stood at a moment of the last minute."""
        return next((state for at, state in reversed(self._truths) if at <= time_ns), self._truths[0][1])

    def wire_of(self, joint: int) -> tuple[Wire, int]:
        """Return a joint's wire, and its motor's index on that wire's device."""
        pairs = zip(self.wires, self._joints_on, strict=True)
        return next((wire, joints.index(joint)) for wire, joints in pairs if joint in joints)

    def block(self, joint: int, blocked: bool) -> None:
        self._blocked[joint] = blocked
        self._lock_joints()

    def move_by_hand(self, position: Array) -> None:
        """Put a robot whose torque is off somewhere else, and back on its stand."""
        self.plant.reset(0, position, self._random, randomise=False)
        self.propped = [True] * len(self.shafts)
        self._lock_joints()
        self._measure()

    def tilt(self, angle: float) -> None:
        """Put the floor on a slope that rises along x."""
        gravity = -GRAVITY * math.sin(angle), 0, -GRAVITY * math.cos(angle)
        bullet.setGravity(*gravity, physicsClientId=self.plant.worlds[0].client)

    def _heard(self, wire: Wire, now: int) -> None:
        if self.recorder:
            self.recorder.heard += [now] * (wire is self.wires[0])
            self._drive(now, by_host=True)

    def _drive(self, now: int, by_host: bool) -> None:
        orders: list[object] = [(shaft.mode, shaft.goal) for shaft in self.shafts]
        if orders == self._orders:
            return
        self._orders = orders
        modes = np.array([MODE_CODES[shaft.mode] for shaft in self.shafts])
        shaft_goals = np.array([shaft.goal for shaft in self.shafts])
        goals = self._signs * (shaft_goals - self._zeros * (modes == MODE_CODES["position"]))
        self.plant.command(modes, goals)
        if self.recorder:
            self.recorder.changes.append((now, goals, modes > 0, by_host))
        if any(self.propped):
            self.propped = [was and not mode for was, mode in zip(self.propped, modes.tolist(), strict=True)]
            self.plant.skip_delay(0)
            self._lock_joints()
        elif any(self._braked):
            self._lock_joints()

    def _lock_joints(self) -> None:
        closed = [brake and not shaft.mode for brake, shaft in zip(self._braked, self.shafts, strict=True)]
        self.plant.worlds[0].prop_up(list(map(any, zip(self.propped, self._blocked, closed, strict=True))))

    def _measure(self) -> None:
        measured = self.plant.measure()[:, 0]
        self.on_measure(measured)
        measured *= self._signs
        measured[0] += self._zeros
        for shaft, values in zip(self.shafts, measured.T.tolist(), strict=True):
            shaft.position, shaft.velocity, shaft.torque = values


def rest_pose(robot: Robot) -> Array:
    task = make_task(robot)
    pose = np.clip(robot.safety.start_pose or np.zeros(len(robot.joints)), *robot.position_limits)
    clear = task.body.clearances(pose, pose, np.zeros(3)).min() > 0
    return pose if clear else task.draw_start(np.random.default_rng(0))
