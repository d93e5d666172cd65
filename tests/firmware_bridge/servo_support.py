"""What the tests of the two servo buses share."""

import json
import time
from pathlib import Path

import pytest

from controller.drives import Drives
from controller.robot_file import changed
from sim.virtual import VirtualRig
from tests.support import preset


def vectors(bus, rejected=False):
    """Golden exchanges as pytest cases of (request, replies, decoded)."""
    listed = json.loads(Path(__file__).with_name(f"{bus}_vectors.json").read_text())
    return [
        pytest.param(
            bytes.fromhex(v["request"]), [*map(bytes.fromhex, v["replies"])], v["decoded"], id=v["name"]
        )
        for v in listed
        if v.get("must_reject", False) == rejected
    ]


def one_wheeled(name):
    """A preset whose last joint is in velocity mode."""
    robot = preset(name)
    *others, last = robot.model_dump()["joints"]
    return changed(robot, "test", joints=[*others, last | {"mode": "velocity"}])


class Rig(VirtualRig):
    """One bus on a virtual clock, with its driver at hand and a record of what the host wrote."""

    def __init__(self, robot, bench=None):
        super().__init__(robot, bench)
        self.wire, self.link = self.bench.wires[0], self.links[0]
        self.device, self.servos = self.wire.device, self.wire.device.servos
        self.driver = Drives(robot, self.links).drivers[0]
        self.written = []
        self.wire.on_request = lambda data: self.written.append(data) or data

    def arm(self):
        self.driver.connect()
        self.driver.enable(self.robot.watchdog_s)
        return self.driver

    def after(self, seconds):
        return self.clock.now() + round(seconds * 1e9)

    def state(self):
        self.driver.request()
        reply = self.driver.receive(self.after(0.014))
        return None if reply is None else self.driver.decode(reply)

    def echo(self):
        """Make the adapter return whatever the host sends."""
        self.wire.on_request = lambda data: self.wire.outbox.append((self.clock.now(), data)) or data

    @property
    def position(self):
        return self.bench.plant.position[0].copy()


def eventually(attempt, seconds=10):
    """Return the first true result. Clients give up within 34 ms, which a busy machine can outlast."""
    give_up_at = time.monotonic() + seconds
    while not (result := attempt()):
        assert time.monotonic() < give_up_at
        time.sleep(0.02)
    return result
