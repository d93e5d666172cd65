"""The bench in a process of its own, in real time, behind serial ports."""

import gc
import os
import threading
import time
from collections.abc import Mapping, Sequence
from itertools import repeat
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

import numpy as np

from controller.body import State
from controller.process import Child
from controller.realtime import LOOP_PRIORITY, drop_priority, pin, raise_priority
from controller.robot import Robot
from controller.robot_file import load_robot, with_plant
from firmware_bridge.arrivals import Arrivals
from firmware_bridge.errors import Refusal, suggest
from firmware_bridge.registry import driver_class
from sim.bench import Bench
from sim.faults import find_fault
from sim.terminal import Terminal
from sim.trace import Trace

PRIORITY = LOOP_PRIORITY - 1
FAST_STEP_NS = 2_000_000
SPIN_NS = 300_000
"""A reply that is due this soon is waited for awake, since waking would make it late."""


class Emulator:
    """Emulated motors that any serial client can open at `port`.

    `plant` makes the robot differ from its file. `serve` names real serial ports, one for each bus, to
    answer on in place of pseudo-terminals. `record` keeps a `trace`, which grows as long as it runs.
    """

    def __init__(
        self,
        robot: Robot | str | Path,
        plant: Mapping[str, Any] | None = None,
        seed: int = 0,
        *,
        start: Sequence[float] | None = None,
        serve: Sequence[str] = (),
        record: bool = False,
    ) -> None:
        self.robot = load_robot(robot)
        if serve and len(serve) != len(self.robot.buses):
            raise Refusal(f"give one --port for each bus: {', '.join(bus.name for bus in self.robot.buses)}")
        if start is not None and len(start) != len(self.robot.joints):
            raise Refusal(f"start needs a position for each of {', '.join(self.robot.joint_names)}")
        setup = (
            with_plant(self.robot, plant),
            seed,
            None if start is None else np.array(start, float),
            record,
        )
        self._asking = threading.Lock()
        self._child = Child(f"{__name__}:_serve", "emulator")
        try:
            self.ports: list[str] = self._ask(setup, serve)
        except BaseException:
            self.close()
            raise
        self.port = self.ports[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def truth(self, time_ns: int | None = None) -> State:
        """Return the simulator's own state: now, or at a monotonic time within the last minute."""
        state: State = self._ask("truth", time.monotonic_ns() if time_ns is None else time_ns)
        return state

    def trace(self) -> Trace:
        """Return all that the motors have received and done. They pause while it is put together."""
        trace: Trace | None = self._ask("trace", None)
        if not trace:
            raise Refusal("there is no trace: make the Emulator with record=True")
        return trace

    def inject(self, fault: str, joint: str | None = None, after_torque_s: float | None = None) -> None:
        """Play a fault on a joint (by default the first) or its bus: now, or some time after torque is on."""
        find_fault(fault)
        names = self.robot.joint_names
        if joint is not None and joint not in names:
            raise Refusal(f"unknown joint '{joint}': {suggest(joint, names)}")
        self._ask("inject", (fault, names.index(joint) if joint else 0, after_torque_s))

    def close(self) -> None:
        self._child.close()

    def _ask(self, *question: Any) -> Any:
        with self._asking:
            self._child.send(question)
            return self._child.receive()


class _Server:
    def __init__(self, bench: Bench, terminals: list[Terminal], connection: "Connection[Any, Any]") -> None:
        self._bench, self._connection = bench, connection
        self._terminals = {terminal.descriptor: terminal for terminal in terminals}
        self._waiting: list[tuple[str, int, float]] = []
        self._torque_since = 0
        self._arrivals = Arrivals()
        self._arrivals.watch(connection.fileno(), port=False)
        for descriptor in self._terminals:
            self._arrivals.watch(descriptor)

    def serve(self) -> None:
        bench, terminals = self._bench, self._terminals
        while True:
            replies_due = [wire.outbox[0][0] for wire in bench.wires if wire.outbox]
            wake_at = min([*replies_due, self._step_at_latest()])
            spin_ns = SPIN_NS if replies_due and wake_at - time.monotonic_ns() < SPIN_NS else 0
            for descriptor in self._arrivals.wait(wake_at, spin_ns):
                if descriptor in terminals:
                    terminals[descriptor].listen()
                else:
                    self._connection.send(self._answer(*self._connection.recv()))
            now = time.monotonic_ns()
            for terminal in list(terminals.values()):
                terminal.speak(now)
                if terminal.wire.unplugged:
                    terminals.pop(terminal.descriptor).close()
            answered = replies_due and not any(wire.outbox for wire in bench.wires)
            if now >= (bench.next_step_at if answered else self._step_at_latest()):
                bench.advance(now)
                self._play_waiting_faults(now)

    def _step_at_latest(self) -> int:
        """Physics must not hold up a reply. A fast host may ask at any moment, except just after one."""
        bench = self._bench
        in_the_way = bench.step_ns <= FAST_STEP_NS or any(wire.outbox for wire in bench.wires)
        return bench.next_step_at + bench.step_ns * in_the_way

    def _answer(self, question: str, value: Any) -> object:
        if question == "truth":
            return self._bench.truth(value)
        if question == "trace":
            # This can take seconds, for which another robot's emulator cannot spare the core.
            drop_priority()
            trace = self._bench.recorder and self._bench.recorder.trace()
            raise_priority(PRIORITY)
            return trace
        if value[2] is None:
            find_fault(value[0])(self._bench, value[1])
        else:
            self._waiting.append(value)
        return None

    def _play_waiting_faults(self, now: int) -> None:
        if not self._torque_since and not all(self._bench.propped):
            self._torque_since = now
        for fault in [
            f for f in self._waiting if self._torque_since and now > self._torque_since + f[2] * 1e9
        ]:
            self._waiting.remove(fault)
            find_fault(fault[0])(self._bench, fault[1])


def _serve(connection: "Connection[Any, Any]") -> None:
    setup, devices = connection.recv()
    bench = Bench(*setup)
    robot: Robot = setup[0]
    terminals = [
        Terminal(wire, device, driver_class(bus.protocol).cycle_bytes(robot.motors_on(bus)))
        for wire, bus, device in zip(bench.wires, robot.buses, devices or repeat(None), strict=False)
    ]
    gc.disable()
    # Real motors do not share the host's processor, so stay off the loop's core and ahead of other work.
    pin(min(os.sched_getaffinity(0)))
    raise_priority(PRIORITY)
    bench.advance(time.monotonic_ns())
    connection.send([terminal.name for terminal in terminals])
    try:
        _Server(bench, terminals, connection).serve()
    finally:
        drop_priority()
