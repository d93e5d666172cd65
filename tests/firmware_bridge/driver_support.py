"""A robot's drivers on the virtual rig, ticked by hand."""

import numpy as np

from controller.drives import Drives
from sim.bench import Bench
from sim.virtual import VirtualRig


class Host:
    """What the loop does with its drivers, without a policy or a guard. `real` is the machine's own file."""

    def __init__(self, robot, start=None, real=None):
        self.robot = robot
        self.rig = VirtualRig(robot, Bench(real or robot, start=start))
        self.bench, self.clock, self.wire = self.rig.bench, self.rig.clock, self.rig.bench.wires[0]
        self.device = self.wire.device
        self.period = round(robot.period_s * 1e9)
        self.restart()

    def restart(self):
        """Become a new process, which knows nothing of the last."""
        self.drives = Drives(self.robot, self.rig.links)
        self.driver = self.drives.drivers[0]

    def connect(self):
        for driver in self.drives.drivers:
            driver.connect()
        return self

    def enable(self):
        for driver in self.connect().drives.drivers:
            driver.enable(self.robot.watchdog_s)
        return self

    def state(self):
        replies = self.drives.exchange(self.clock.now() + self.period * 7 // 10)
        return None if replies is None else self.drives.decode(replies)

    def tick(self, command):
        end = self.clock.now() + self.period
        state = self.state()
        self.drives.send(self.drives.encode(np.array(command, dtype=float), harmless=False))
        for driver in self.drives.drivers:
            driver.check_health(end - self.period // 20)
        self.clock.sleep_until(end)
        return state

    def stream(self, command, seconds):
        return [self.tick(command) for _ in range(round(seconds * self.robot.rate_hz))]

    @property
    def truth(self):
        return self.bench.plant.truth(0)

    @property
    def powered(self):
        return [shaft.mode is not None for shaft in self.bench.shafts]
