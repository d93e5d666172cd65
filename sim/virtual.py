"""The production loop against the bench on a virtual clock: the same bytes, without the waiting."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from controller.feeds import Reading
from controller.log_writer import LogWriter
from controller.loop import Loop, Orders, Summary, Witness, tick_type
from controller.policy import Policy
from controller.robot import Robot
from controller.rows import Rows
from controller.score import Score
from firmware_bridge.errors import Fault
from sim.bench import Bench
from sim.wire import Wire


class VirtualClock:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._now = 1_000_000_000
        self._alarms: list[tuple[int, Callable[[], object]]] = []
        bench.advance(self._now)

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        self._alarms.append((self._now + round(seconds * 1e9), action))
        self._alarms.sort(key=lambda alarm: alarm[0])

    def now(self) -> int:
        return self._now

    def sleep_until(self, deadline: int, spin: int = 0) -> None:
        while self._alarms and self._alarms[0][0] <= deadline:
            moment, action = self._alarms.pop(0)
            self._move_to(moment)
            action()
        self._move_to(deadline)

    def sleep(self, seconds: float) -> None:
        self.sleep_until(self._now + round(seconds * 1e9))

    def _move_to(self, moment: int) -> None:
        self._now = max(self._now, moment)
        self._bench.advance(self._now)


class VirtualLink:
    def __init__(self, wire: Wire, clock: VirtualClock) -> None:
        self._wire, self._clock = wire, clock
        self.name, self.baud, self.spin_ns = "virtual", wire.device.baud, 0
        self._queue: list[bytes] | None = None

    def now(self) -> int:
        return self._clock.now()

    def write(self, frame: bytes) -> None:
        self._check_plugged()
        if self._queue is None:
            self._wire.carry(frame, self.now())
        else:
            self._queue.append(frame)

    def read(self, deadline: int) -> bytes:
        self._check_plugged()
        outbox = self._wire.outbox
        self._clock.sleep_until(min(deadline, outbox[0][0]) if outbox else deadline)
        return self._wire.due(self.now())

    def jam(self, seconds: float) -> None:
        """Hold the host's frames back, and then let all that are still queued through at once."""
        self._queue = []
        self._clock.after(seconds, self._clear)

    def drop_output(self) -> None:
        if self._queue:
            self._queue.clear()

    def close(self) -> None:
        """A virtual line holds nothing to release."""

    def _clear(self) -> None:
        queued, self._queue = self._queue or [], None
        for frame in queued:
            self.write(frame)

    def _check_plugged(self) -> None:
        if self._wire.unplugged:
            raise Fault(f"port {self.name} was unplugged")


@dataclass(frozen=True)
class VirtualRun:
    summary: Summary
    score: Score
    rows: Rows
    header: dict[str, Any]

    def write_log(self, path: Path) -> Path:
        """Write a new file that is what `run` would have logged."""
        with path.open("xb") as file:
            writer = LogWriter(file, self.rows.dtype, self.header["robot"]["rate_hz"], self.header)
            writer.write(self.rows)
            writer.finish(asdict(self.summary))
        return path


class VirtualRig:
    """`robot` is what the host believes. The bench may be built from another description."""

    def __init__(self, robot: Robot, bench: Bench | None = None) -> None:
        self.robot, self.bench = robot, bench or Bench(robot)
        self.clock = VirtualClock(self.bench)
        self.links = [VirtualLink(wire, self.clock) for wire in self.bench.wires]

    def run(
        self, policy: Policy | None, orders: Orders, on_row: Callable[[np.void], object] = lambda row: None
    ) -> VirtualRun:
        self.loop = loop = Loop(self.robot, policy, self.links, self.clock, orders)
        keeper = _Keeper(Score(loop.task, self.bench.truth), tick_type(loop.task), on_row)
        loop.connect()
        summary, header = loop.run(keeper), orders.log_header(loop.task, policy, emulated=True)
        return VirtualRun(summary, keeper.score, np.frombuffer(keeper.recorded, keeper.dtype), header)

    @property
    def true_pose(self) -> list[float]:
        return self.bench.plant.worlds[0].true_pose()

    def feed_pose(self, row: np.void) -> None:
        """As `on_row`, under `Orders(pose=rig.true_pose)`, this plays a perfect tracking system."""
        assert self.loop.pose_feed
        moment = int(row["time_ns"])
        self.loop.pose_feed.give(Reading(self.bench.truth(moment).pose, moment))


class _Keeper(Witness):
    def __init__(self, score: Score, dtype: np.dtype[np.void], on_row: Callable[[np.void], object]) -> None:
        self.score, self.dtype, self._on_row = score, dtype, on_row
        self.recorded = bytearray()

    def record(self, row: bytes) -> None:
        self.recorded += row
        self.score.add(rows := np.frombuffer(row, self.dtype))
        self._on_row(rows[0])
