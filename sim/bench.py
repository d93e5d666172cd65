"""Emulated devices on their wires, moved by the plant. Time is passed in, so it may be real or virtual."""

from collections import deque
from collections.abc import Callable

import numpy as np

from controller.body import State
from controller.robot import Robot
from controller.tasks import make_task
from firmware_bridge.device import Device, Shaft
from firmware_bridge.link import wire_seconds
from firmware_bridge.motors import Array
from firmware_bridge.registry import driver_class
from sim.plant import MODE_CODES, Plant

TRUTH_EVERY_NS = 5_000_000
TRUTH_KEPT = 12_000


class Wire:
    """One half-duplex line. A reply is handed over when its last byte would have arrived."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.on_request: Callable[[bytes], bytes] = bytes
        self.on_reply: Callable[[bytes], bytes] = bytes
        """Faults are injected by replacing these."""
        self.adapter_delay_s = 0.0
        self.outbox: deque[tuple[int, bytes]] = deque()
        self._free_at = 0

    def carry(self, data: bytes, now: int) -> None:
        self._free_at = max(now, self._free_at) + self._duration(len(data), 0)
        for reply in self.device.receive(self.on_request(data), self._free_at * 1e-9):
            self._free_at += self._duration(len(reply.data), reply.delay_s)
            if arriving := self.on_reply(reply.data):
                self.outbox.append((self._free_at + round(self.adapter_delay_s * 1e9), arriving))

    def due(self, now: int) -> bytes:
        data = b""
        while self.outbox and self.outbox[0][0] <= now:
            data += self.outbox.popleft()[1]
        return data

    def _duration(self, byte_count: int, silence_s: float) -> int:
        return round((wire_seconds(byte_count, self.device.baud) + silence_s) * 1e9)


class Bench:
    """The robot starts with torque off. Each joint rests on a stand until its torque first comes on."""

    def __init__(self, robot: Robot, seed: int = 0, start: Array | None = None) -> None:
        self.plant = Plant(robot)
        self._signs = np.array([joint.sign for joint in robot.joints])
        self._zeros = np.array([joint.zero for joint in robot.joints])
        self.shafts = [Shaft() for _ in robot.joints]
        self.wires = []
        for bus in robot.buses:
            shafts = [self.shafts[index] for index in robot.joints_on(bus)]
            self.wires.append(Wire(driver_class(bus.protocol).device(robot.motors_on(bus), shafts, bus.baud)))
        random = np.random.default_rng(seed)
        self.plant.reset(0, _rest_pose(robot, random) if start is None else start, random, randomise=False)
        self.propped = [True] * len(self.shafts)
        self.plant.worlds[0].prop_up(self.propped)
        self.step_ns = round(self.plant.timestep * 1e9)
        self._orders: list[object] = []
        self._truths: deque[tuple[int, State]] = deque(maxlen=TRUTH_KEPT)
        self.next_step_at = 0
        self._measure()

    def advance(self, now: int) -> None:
        """Run the physics and the watchdogs up to `now`. The first call sets the epoch."""
        self.next_step_at = self.next_step_at or now
        while self.next_step_at <= now:
            for wire in self.wires:
                wire.device.advance(self.next_step_at * 1e-9)
            self._drive()
            self.plant.substep()
            if not self._truths or self.next_step_at - self._truths[-1][0] >= TRUTH_EVERY_NS:
                self._truths.append((self.next_step_at, self.plant.truth(0)))
            self.next_step_at += self.step_ns
            if self.next_step_at > now:
                self._measure()

    def truth(self, time_ns: int) -> State:
        """Return how things stood at a moment of the last minute."""
        return next((state for at, state in reversed(self._truths) if at <= time_ns), self._truths[0][1])

    def _drive(self) -> None:
        orders: list[object] = [(shaft.mode, shaft.goal) for shaft in self.shafts]
        if orders == self._orders:
            return
        self._orders = orders
        modes = np.array([MODE_CODES[shaft.mode] for shaft in self.shafts])
        goals = np.array([shaft.goal for shaft in self.shafts]) - self._zeros * (
            modes == MODE_CODES["position"]
        )
        self.plant.command(modes, self._signs * goals)
        if any(self.propped):
            self.propped = [
                was and shaft.mode is None for was, shaft in zip(self.propped, self.shafts, strict=True)
            ]
            self.plant.worlds[0].prop_up(self.propped)
            self.plant.skip_delay(0)

    def _measure(self) -> None:
        measured = self.plant.measure()[:, 0] * self._signs
        measured[0] += self._zeros
        for shaft, values in zip(self.shafts, measured.T.tolist(), strict=True):
            shaft.position, shaft.velocity, shaft.torque = values


def _rest_pose(robot: Robot, random: np.random.Generator) -> Array:
    task = make_task(robot)
    zero = np.clip(np.zeros(len(robot.joints)), *robot.position_limits)
    return zero if task.body.clearances(zero, zero, np.zeros(3)).min() > 0 else task.draw_start(random)
