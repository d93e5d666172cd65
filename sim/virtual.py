"""The production loop against the bench on a virtual clock: the same bytes, without the waiting."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from controller.loop import Loop, Orders, Summary, tick_type
from controller.policy import Policy
from controller.robot import Robot
from controller.rows import Rows
from controller.score import Score
from sim.bench import Bench, Wire


class VirtualClock:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._now = 1_000_000_000
        bench.advance(self._now)

    def now(self) -> int:
        return self._now

    def sleep_until(self, deadline: int, spin: int = 0) -> None:
        self._now = max(self._now, deadline)
        self._bench.advance(self._now)

    def sleep(self, seconds: float) -> None:
        self.sleep_until(self._now + round(seconds * 1e9))


class VirtualLink:
    def __init__(self, wire: Wire, clock: VirtualClock) -> None:
        self._wire, self._clock = wire, clock
        self.name, self.baud = "virtual", wire.device.baud

    def now(self) -> int:
        return self._clock.now()

    def write(self, frame: bytes) -> None:
        self._wire.carry(frame, self.now())

    def read(self, deadline: int) -> bytes:
        outbox = self._wire.outbox
        self._clock.sleep_until(min(deadline, outbox[0][0]) if outbox else deadline)
        return self._wire.due(self.now())

    def drop_output(self) -> None:
        """A virtual line has no queue."""

    def close(self) -> None:
        """Nor anything to release."""


@dataclass(frozen=True)
class VirtualRun:
    summary: Summary
    score: Score
    rows: Rows


class VirtualRig:
    """`robot` is what the host believes. The bench may be built from another description."""

    def __init__(self, robot: Robot, bench: Bench | None = None) -> None:
        self.robot, self.bench = robot, bench or Bench(robot)
        self.clock = VirtualClock(self.bench)
        self.links = [VirtualLink(wire, self.clock) for wire in self.bench.wires]

    def run(
        self, policy: Policy, orders: Orders, on_row: Callable[[np.void], object] = lambda row: None
    ) -> VirtualRun:
        self.loop = loop = Loop(self.robot, policy, self.links, self.clock, orders)
        score, dtype, recorded = Score(loop.task, self.bench.truth), tick_type(loop.task), bytearray()

        def record(content: bytes) -> None:
            recorded.extend(content)
            score.add(rows := np.frombuffer(content, dtype))
            on_row(rows[0])

        loop.connect()
        return VirtualRun(loop.run(record), score, np.frombuffer(recorded, dtype))
