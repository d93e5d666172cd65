"""One run of the production loop on a virtual clock, with a fault played at full speed."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from controller.controller import checked_robot
from controller.loop import Orders
from controller.robot import Robot
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.motors import Array
from sim.bench import Bench
from sim.faults import FAULTS
from sim.hil.evidence import Evidence, Violation, require
from sim.hil.setup import Setup
from sim.trace import Recorder
from sim.virtual import VirtualRig, VirtualRun

HOLD_S = 5.0
SETTLE_S = 1.0
SLOPE = math.radians(5)


class Trial:
    def __init__(self, setup: Setup, robot: Robot | None = None, start: Array | None = None) -> None:
        self.setup, self.robot = setup, robot or setup.robot
        self.period = self.robot.period_s
        self.bench = Bench(self.robot, setup.seed, setup.start if start is None else start, record=True)
        self.rig = VirtualRig(self.robot, self.bench)
        self.clock, self.wire = self.rig.clock, self.bench.wire_of(0)[0]
        self.random = np.random.default_rng(setup.seed)
        self.lossy = False
        """Set where the fault keeps some goals from arriving."""
        self.renew_policy()

    def __del__(self) -> None:
        self.bench.plant.close()

    @property
    def now(self) -> float:
        return self.clock.now() / 1e9

    @property
    def slot(self) -> int:
        return int((self.now - self.first_tick_at) / self.period + 1e-3)

    @property
    def evidence(self) -> Evidence:
        assert isinstance(self.bench.recorder, Recorder)
        return Evidence(self.robot, self.bench.recorder.trace())

    def renew_policy(self) -> None:
        self.policy = self.setup.sweep()
        self.policy.now = self.clock.now

    def run(
        self,
        fault: str | Callable[[], object] | None = None,
        joint: int = 0,
        seconds: float = 1.5,
        idle: bool = False,
    ) -> VirtualRun:
        """Play `fault` at a random phase of a tick once the sweep is at speed. End `seconds` after that."""
        wait = self.setup.run_up_s + self.random.uniform(0, self.period)
        self.first_tick_at = 0.0

        def play() -> None:
            self.fault_at = self.now
            if fault:
                FAULTS[fault](self.bench, joint % len(self.robot.joints)) if isinstance(
                    fault, str
                ) else fault()

        def on_row(row: np.void) -> None:
            if not self.first_tick_at:
                self.first_tick_at = int(row["time_ns"]) / 1e9
                self.clock.after(wait, play)

        orders = Orders(random_goals=not idle, seed=self.setup.seed, seconds=wait + seconds)
        checked_robot(self.setup.policy, self.robot, orders)
        self.outcome = self.rig.run(self.policy, orders, on_row)
        self.planned_end = self.first_tick_at + wait + seconds
        return self.outcome

    def settle(self) -> Evidence:
        """Leave the robot alone: an arm outstretched, a base on a slope."""
        self.clock.sleep(SETTLE_S)
        if self.robot.base:
            self.bench.tilt(SLOPE)
        self.clock.sleep(HOLD_S)
        self.bench.tilt(0)
        return self.evidence

    def expect_stop(self, within: float, naming: str = "", beyond_reach: bool = False) -> str:
        evidence = self.settle()
        seen = evidence.stopped(self.fault_at, within, HOLD_S, beyond_reach)
        evidence.within_limits(self.first_tick_at, self.lossy)
        cause = self.outcome.summary.stopped_by
        require(cause and naming in cause, f"the cause was given as {cause!r}")
        return seen

    def expect_no_stop(self) -> str:
        evidence, summary = self.settle(), self.outcome.summary
        evidence.kept_going(self.planned_end)
        require(not summary.stopped_by, f"the run ended with: {summary.stopped_by}")
        evidence.within_limits(self.first_tick_at, self.lossy)
        evidence.samples_were_true(self.outcome.rows)
        evidence.holding(HOLD_S)
        return f"no stop; {summary.stale} of {summary.ticks} ticks stale"

    def expect_refusal(self, naming: str) -> None:
        since = self.now
        with refused(naming):
            self.run()
        self.evidence.untouched(since)


@contextmanager
def refused(naming: str) -> Iterator[None]:
    try:
        yield
    except (Refusal, Fault) as refusal:
        require(naming in str(refusal), f"the refusal does not name {naming!r}: {refusal}")
    else:
        raise Violation(f"nothing was refused ({naming})")
