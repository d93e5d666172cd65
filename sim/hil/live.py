"""One run in real time: emulator, application, loop, guardian and logger, each a real process."""

import os
import random
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from controller.controller import Controller, RunResult, Status
from controller.log_reader import Log, read_log
from controller.process import Child
from controller.robot import Robot
from sim.emulator import Emulator
from sim.hil.evidence import Evidence, require
from sim.hil.setup import Setup

HOLD_S = 1.0
PATIENCE_S = 30
BLOCKED_S = 1.5


class LiveTrial:
    def __init__(self, setup: Setup, robot: Robot, emulator: Emulator, folder: Path) -> None:
        self.setup, self.robot, self.emulator = setup, robot, emulator
        self.trigger, self._log = folder / "trigger", folder / "log.mcap"
        self.application = Child(f"{__name__}:_application", "application")
        self.pids = {"application": self.application.process.pid}
        self._handles: dict[str, int] = {}

    def start(self, seconds: float, blocked_console: bool) -> None:
        policy = self.setup.sweep(self.trigger)
        self.application.send((policy, self.robot, self.emulator.ports, self._log, seconds, blocked_console))
        self.pids |= self.application.receive()
        # A handle cannot come to mean another process, as the number of a dead one can.
        self._handles = {name: os.pidfd_open(pid) for name, pid in self.pids.items() if pid}
        give_up_at = time.monotonic() + PATIENCE_S
        while abs(self.emulator.truth().velocity[0]) < 0.9 * self.setup.speed:
            require(time.monotonic() < give_up_at, "the sweep never reached full speed")
            time.sleep(0.01)
        time.sleep(0.1 + random.Random(self.setup.seed).uniform(0, self.robot.period_s))
        self.fault_at = time.monotonic()

    def signal(self, number: int, *names: str) -> None:
        for name in names:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._handles[name], number)

    def result(self) -> RunResult:
        require(self.application.connection.poll(PATIENCE_S), "the host hung")
        result: RunResult = self.application.receive()
        return result

    def log(self) -> Log:
        return read_log(self._log)

    def evidence(self) -> Evidence:
        """Wait until the robot has had time to stop and to stand."""
        joint = self.robot.joints[0]
        at_rest = self.fault_at + self.robot.watchdog_s + joint.max_speed / joint.max_acceleration + 0.4
        time.sleep(max(at_rest - time.monotonic(), 0) + HOLD_S)
        return Evidence(self.robot, self.emulator.trace())

    def close(self) -> None:
        self.signal(signal.SIGKILL, *self._handles)
        for handle in self._handles.values():
            os.close(handle)
        self.application.close()


@contextmanager
def live(
    setup: Setup, seconds: float = 20, robot: Robot | None = None, blocked_console: bool = False
) -> Iterator[LiveTrial]:
    """Give a robot that is sweeping at full speed, at a random phase of its tick."""
    robot = robot or setup.robot
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        emulator = stack.enter_context(
            Emulator(robot, seed=setup.seed, start=setup.start.tolist(), record=True)
        )
        trial = stack.enter_context(closing(LiveTrial(setup, robot, emulator, folder)))
        trial.start(seconds, blocked_console)
        yield trial


def _application(connection: "Connection[Any, Any]") -> None:
    # Under `nohup` the hang-up would stay ignored, which is not what a terminal's user has.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    policy, robot, ports, log, seconds, blocked_console = connection.recv()
    controller = Controller(policy, robot, ports, random_goals=True, seconds=seconds, log=log)
    # The emulator lives in another process, so the controller cannot tell.
    controller.emulated = True
    screen, console = os.pipe()
    announced = False

    def show(status: Status) -> None:
        nonlocal announced
        if not announced:
            announced = True
            connection.send(controller.pids)
            threading.Timer(BLOCKED_S, os.close, [screen]).start()
        while blocked_console:
            os.write(console, bytes(4096))

    connection.send(controller.run(show))
    connection.recv()
