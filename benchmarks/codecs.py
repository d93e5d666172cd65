"""Microseconds of codec work in one tick, by protocol. Run with `python -m benchmarks.codecs`."""

import statistics
import time
from collections.abc import Sequence

import numpy as np

from controller.rewire import rewired
from controller.robot_file import load_robot
from firmware_bridge.device import Device, Shaft
from firmware_bridge.driver import Driver
from firmware_bridge.link import wire_seconds
from firmware_bridge.motors import Motor
from firmware_bridge.registry import BUILT_IN, driver_class

TICKS = 2000
FASTEST_BAUD = 1_000_000


class InstantLink:
    """The device answers inside `write`, so a read costs next to nothing."""

    name = "benchmark"

    def __init__(self, device: Device) -> None:
        self._device, self.baud = device, device.baud
        self._now, self._waiting = 0, b""

    def now(self) -> int:
        return self._now

    def write(self, frame: bytes) -> None:
        self._now += round(wire_seconds(len(frame), self.baud) * 1e9)
        self._waiting += b"".join(reply.data for reply in self._device.receive(frame, self._now * 1e-9))

    def read(self, deadline: int) -> bytes:
        data, self._waiting = self._waiting, b""
        if not data:
            self._now = max(self._now, deadline)
        return data

    def drop_output(self) -> None:
        """Nothing is queued."""

    def close(self) -> None:
        """Nor held."""


def measure() -> dict[str, float]:
    """Return the median time to check a state reply, decode it and encode a command.

    Each bus carries the arm's seven joints, or as many joints as one of its devices has.
    """
    return {protocol: _median_us(_ready_driver(protocol)) for protocol in BUILT_IN}


def _ready_driver(protocol: str) -> Driver:
    kind = driver_class(protocol)
    baud = max(baud for baud in kind.bauds if baud <= FASTEST_BAUD)
    preset = "arm" if "position" in kind.models[0].modes else "hub-agv"
    robot = rewired(load_robot(preset), protocol, baud=baud)
    motors: Sequence[Motor] = robot.motors_on(robot.buses[0])
    shafts = [Shaft(motor.zero + 0.123, -0.456, 0.1) for motor in motors]
    driver = kind(InstantLink(kind.device(motors, shafts, baud)), motors)
    driver.connect()
    return driver


def _median_us(driver: Driver) -> float:
    durations = []
    for command in np.random.default_rng(0).uniform(-0.3, 0.3, (TICKS, len(driver.motors))):
        driver.request()
        deadline = driver.link.now() + 10_000_000
        started = time.perf_counter_ns()
        reply = driver.receive(deadline)
        assert reply is not None
        driver.decode(reply)
        driver.encode(command)
        durations.append(time.perf_counter_ns() - started)
    return statistics.median(durations) / 1000


if __name__ == "__main__":
    for name, microseconds in measure().items():
        print(f"{name:12}{microseconds:6.1f} us")
