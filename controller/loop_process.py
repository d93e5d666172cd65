"""The loop's own process: it owns the ports, starts the logger, and obeys the application."""

import os
import select
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from controller.clock import SystemClock
from controller.loop import Loop, Orders, Summary, tick_type
from controller.policy import Policy
from controller.process import Child
from controller.realtime import enter_realtime
from controller.robot import Robot
from controller.rows import RowSender, open_pipe
from controller.signals import on_signals
from controller.tasks import Task
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.link import SerialLink


@dataclass(frozen=True)
class Plan:
    robot: Robot
    policy: bytes
    ports: list[str]
    orders: Orders
    log: Path | None
    emulated: bool
    status_pipe: int


def log_header(task: Task, policy: Policy, emulated: bool, shadow: bool) -> dict[str, Any]:
    sizes = {
        "joints": len(task.robot.joints),
        "goals": len(task.goals),
        "observations": len(task.observations),
        "actions": len(task.actions),
    }
    robot = task.robot.model_dump(mode="json")
    return {
        "policy_sha256": policy.sha256,
        "robot": robot,
        "emulated": emulated,
        "shadow": shadow,
        "sizes": sizes,
    }


class _Recorder:
    """Hands each row to the logger and the application, and takes the application's word in return."""

    def __init__(self, loop: Loop, plan: Plan, connection: "Connection[Any, Any]") -> None:
        self._loop, self._plan, self._connection = loop, plan, connection
        self._inbox = select.poll()
        self._inbox.register(connection.fileno(), select.POLLIN)
        self.status = RowSender(plan.status_pipe)
        self.log: RowSender | None = None
        self.abandoned = False

    def __call__(self, row: bytes) -> None:
        self.status.send(row)
        if not self.abandoned and self._inbox.poll(0):
            self._obey()
        if self.log and not self.log.send(row) and self._plan.robot.safety.require_log:
            raise Fault("the log has stopped taking rows")

    def _obey(self) -> None:
        try:
            # Of several goals only the newest matters. The bound keeps a flood from using up the tick.
            for _ in range(8):
                kind, value = self._connection.recv()
                if kind == "stop":
                    self._loop.stop()
                else:
                    self._loop.episodes.give(value)
                if not self._inbox.poll(0):
                    break
        except (EOFError, OSError):
            self.abandoned = True
            raise Fault("the application died") from None


class _Logger:
    def __init__(self) -> None:
        self._reading, writing = open_pipe()
        self._child = Child("controller.log_writer:write_log", "log", [self._reading])
        os.close(self._reading)
        self.sender = RowSender(writing)

    def open(self, path: Path, task: Task, header: dict[str, Any]) -> None:
        self._child.send((path, self._reading, tick_type(task), task.robot.rate_hz, header))
        self._child.receive()

    def finish(self, summary: dict[str, Any]) -> str | None:
        """Close the file, and return what went wrong with it, if anything."""
        self.sender.close()
        self._child.send(summary | {"dropped_rows": self.sender.dropped})
        try:
            self._child.receive()
        except Fault as fault:
            return str(fault)
        return None


def serve_loop(connection: "Connection[Any, Any]") -> None:
    logger = _Logger() if connection.recv() == "with log" else None
    plan: Plan = connection.recv()
    robot, policy = plan.robot, Policy(plan.policy)
    with ExitStack() as stack:
        ports = zip(plan.ports, robot.buses, strict=True)
        links = [stack.enter_context(closing(SerialLink(port, bus.baud))) for port, bus in ports]
        loop = Loop(robot, policy, links, SystemClock(), plan.orders)
        recorder = _Recorder(loop, plan, connection)
        stack.enter_context(on_signals(loop.stop))
        rights = enter_realtime()
        if robot.safety.require_realtime and not rights.priority:
            raise Refusal(f"safety.require_realtime is set, and this process has {rights}")
        loop.connect()
        connection.send((rights, loop.state))
        if connection.recv()[0] != "start":
            return
        if logger and plan.log:
            logger.open(plan.log, loop.task, log_header(loop.task, policy, plan.emulated, plan.orders.shadow))
            recorder.log = logger.sender
        try:
            # The operator may have taken minutes to agree, and moved the robot meanwhile.
            loop.connect()
            summary = loop.run(recorder, on_armed=lambda: connection.send("armed"))
        except (Refusal, Fault):
            if logger and plan.log:
                plan.log.unlink()
            raise
    recorder.status.close()
    connection.send(_closed(summary, logger, robot.safety.require_log))


def _closed(summary: Summary, logger: _Logger | None, log_required: bool) -> tuple[Summary, int]:
    if not logger:
        return summary, 0
    trouble = logger.finish(asdict(summary))
    if trouble and log_required:
        summary = replace(summary, stopped_by="; ".join(filter(None, (summary.stopped_by, trouble))))
    return summary, logger.sender.dropped
