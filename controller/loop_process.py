"""The loop's own process: it owns the ports, starts logger and guardian, and obeys the application."""

import os
import select
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from controller.clock import SystemClock
from controller.guardian import Guardian
from controller.loop import Loop, Orders, Summary, Witness, tick_type
from controller.policy import Policy
from controller.process import Child
from controller.realtime import (
    LOOP_PRIORITY,
    drop_priority,
    enter_realtime,
    hurried,
    lock_memory,
    raise_priority,
)
from controller.robot import Robot
from controller.row_pipe import RowSender
from controller.signals import on_signals
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.link import SerialLink

MESSAGES_A_TICK = 8
REPLY_SPIN_NS, REPLY_SPIN_SHARE = 1_000_000, 0.2


@dataclass(frozen=True)
class Plan:
    robot: Robot
    policy: Policy | None
    ports: list[str]
    orders: Orders
    log: Path | None
    emulated: bool
    status_pipe: int


class _Logger:
    def __init__(self) -> None:
        self._reading, writing = os.pipe()
        self.child = Child("controller.log_writer:write_log", "log", [self._reading])
        os.close(self._reading)
        self.sender = RowSender(writing)

    def open(self, plan: Plan, loop: Loop) -> None:
        header = plan.orders.log_header(loop.task, plan.policy, plan.emulated)
        self.child.send((plan.log, self._reading, tick_type(loop.task), plan.robot.rate_hz, header))
        self.child.receive()

    def finish(self, summary: Summary) -> str | None:
        """Close the file, and return what went wrong with it, if anything."""
        self.sender.close()
        self.child.send(asdict(summary) | {"dropped_rows": self.sender.dropped})
        try:
            self.child.receive()
        except Fault as fault:
            return str(fault)
        return None


class _Switchboard(Witness):
    """Hands each row to the guardian, the logger and the application, and hears from them in return."""

    def __init__(
        self, loop: Loop, plan: Plan, connection: "Connection[Any, Any]", logger: _Logger | None
    ) -> None:
        self._loop, self._plan, self._connection, self._logger = loop, plan, connection, logger
        self.guardian = Guardian(tick_type(loop.task), plan.robot.watchdog_s)
        self._status = RowSender(plan.status_pipe)
        self._inbox = select.poll()
        self._inbox.register(connection, select.POLLIN)

    def armed(self) -> None:
        helpers = {"loop": os.getpid(), "guardian": self.guardian.pid}
        if self._logger:
            helpers["log"] = self._logger.child.process.pid
        if self.guardian.pid:
            self._inbox.register(self.guardian.lifeline, select.POLLIN)
        self._connection.send(helpers)

    def beat(self, slow_work: bool = False) -> None:
        self.guardian.beat(slow_work)

    def record(self, row: bytes) -> None:
        self.guardian.note(row)
        self._status.send(row)
        logged = not self._logger or self._logger.sender.send(row)
        if not logged and self._plan.robot.safety.require_log:
            raise Fault("the log has stopped taking rows")

    def close(self, summary: Summary) -> None:
        trouble = self._logger.finish(summary) if self._logger else None
        if trouble and self._plan.robot.safety.require_log:
            summary = replace(summary, stopped_by="; ".join(filter(None, (summary.stopped_by, trouble))))
        self._status.close()
        self._connection.send((summary, self._logger.sender.dropped if self._logger else 0))

    def listen(self) -> None:
        # The bound keeps a flood of goals from using up the tick.
        for _ in range(MESSAGES_A_TICK):
            if not (events := self._inbox.poll(0)):
                return
            if any(descriptor != self._connection.fileno() for descriptor, _ in events):
                raise Fault("the guardian process died")
            try:
                kind, value = self._connection.recv()
            except (EOFError, OSError):
                raise Fault("the application died") from None
            if kind == "stop":
                self._loop.stop()
            elif kind == "goal":
                self._loop.episodes.give(value)
            elif kind == "reference":
                self._loop.episodes.stream(value)
            elif self._loop.pose_feed:
                self._loop.pose_feed.give(value)


def serve_loop(connection: "Connection[Any, Any]") -> None:
    # The logger starts first, so that its imports overlap with the rest of the set-up.
    logger = _Logger() if connection.recv() == "with log" else None
    plan: Plan = connection.recv()
    robot, cores = plan.robot, os.sched_getaffinity(0)
    with ExitStack() as stack:
        ports = zip(plan.ports, robot.buses, strict=True)
        links = [stack.enter_context(closing(SerialLink(port, bus.baud))) for port, bus in ports]
        loop = Loop(robot, plan.policy, links, SystemClock(), plan.orders)
        switchboard = _Switchboard(loop, plan, connection, logger)
        stack.enter_context(on_signals(loop.stop))
        rights = enter_realtime()
        drop_priority()
        rights.check(robot.safety.require_realtime)
        stack.callback(drop_priority)
        # Without priority, spinning would only compete with the kernel's worker that delivers the bytes.
        if rights.priority:
            loop.drives.spin_ns = min(REPLY_SPIN_NS, round(REPLY_SPIN_SHARE * robot.period_s * 1e9))
        loop.connect(hurried)
        connection.send((rights, loop.state))
        if connection.recv()[0] != "start":
            return
        if logger:
            logger.open(plan, loop)
        try:
            # The operator may have taken minutes to agree, and moved the robot meanwhile.
            loop.connect(hurried)
            if plan.orders.shadow:
                summary = _run(loop, switchboard)
            else:
                summary = _run_guarded(loop, switchboard, cores)
        except (Refusal, Fault):
            if plan.log:
                plan.log.unlink()
            raise
    switchboard.close(summary)


def _run_guarded(loop: Loop, switchboard: _Switchboard, cores: set[int]) -> Summary:
    """Returns in one process only: the loop's, or the guardian's if that had to take over."""
    guardian = switchboard.guardian
    if cause := guardian.fork(cores):
        return loop.take_over(switchboard, guardian.last_row, guardian.ticks, Fault(cause))
    try:
        # Forking made every page copy-on-write, and locking takes those faults now rather than in a tick.
        lock_memory()
        return _run(loop, switchboard)
    finally:
        guardian.dismiss()


def _run(loop: Loop, switchboard: _Switchboard) -> Summary:
    raise_priority(LOOP_PRIORITY)
    return loop.run(switchboard)
