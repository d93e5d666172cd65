"""The application's handle on a running robot."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from controller.admission import check_ports, log_path
from controller.admission import checked_robot as checked_robot
from controller.body import State
from controller.feeds import AGE_LIMIT_S, POSE, Outbox, Reading, finite_numbers
from controller.goals import checked_goal
from controller.loop import Summary, tick_type
from controller.loop_process import Plan
from controller.loop_start import start_loop
from controller.orders import PATH_COLUMNS, Orders, table_of
from controller.policy import Policy
from controller.realtime import Rights
from controller.robot import Robot
from controller.robot_file import load_robot
from controller.row_pipe import RowReceiver
from controller.rows import Rows, state_of
from controller.score import Score
from controller.signals import ENDING_SIGNALS, on_signals
from controller.tasks import make_task
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.motors import Array

LISTEN_EVERY_S = 0.02
STATUS_EVERY_S = 0.25


@runtime_checkable
class Emulated(Protocol):
    @property
    def ports(self) -> list[str]: ...

    def truth(self, time_ns: int) -> State: ...


@dataclass(frozen=True)
class Status:
    """The newest tick that the application has heard of."""

    seconds: float
    ticks: int
    missed: int
    episodes: int
    successes: int
    state: State
    goal: Array | None
    compute_us: float


@dataclass(frozen=True)
class RunResult:
    ticks: int
    missed: int
    stale: int
    saturated: float
    dropped_rows: int
    episodes: int
    success_rate: float | None
    stopped_by: str | None
    log: str | None
    emulated: bool
    realtime: Rights


class Controller:
    """Runs a policy on a robot, in a process that this one cannot stall. If this one dies, the robot stops.

    Construction opens the ports and checks everything, without torque. `start`, or `with`, switches
    torque on. `port` is a device, one for each bus, or an Emulator. `log` is a path, True for a new
    name in the working folder, or False for none. `waypoints` and `path` are CSV files, or their rows.
    `pose` is where a base starts, and makes `set_pose` its source of position. A feed that is older
    than `age_limit_s` stops the robot. `explore` adds noise to each action, in units of its half-range.
    `excite` runs a scripted motion, for which `policy` may be None. `rival` is for `compare`.
    """

    def __init__(
        self,
        policy: Policy | str | Path | None,
        robot: Robot | str | Path,
        port: str | Sequence[str] | Emulated,
        *,
        goal: Sequence[float] | None = None,
        waypoints: str | Path | ArrayLike | None = None,
        path: str | Path | ArrayLike | None = None,
        pose: Sequence[float] | None = None,
        age_limit_s: float = AGE_LIMIT_S,
        random_goals: bool = False,
        seed: int | None = None,
        seconds: float | None = None,
        episodes: int | None = None,
        speed: float = 1.0,
        shadow: bool = False,
        explore: float = 0.0,
        excite: bool = False,
        rival: Policy | None = None,
        rate_hz: float | None = None,
        log: str | Path | bool = True,
        on_rows: Callable[[Rows], object] = lambda rows: None,
    ) -> None:
        policy = Policy(policy) if isinstance(policy, str | Path | bytes) else policy
        robot = load_robot(robot, trained_on=policy.description.robot if policy else None)
        self._orders = orders = Orders(
            *(goal, random_goals, seed, seconds, episodes, speed, shadow),
            waypoints=None
            if waypoints is None
            else table_of(waypoints, "waypoint", make_task(robot).given_goals),
            path=None if path is None else table_of(path, "timed point", PATH_COLUMNS),
            pose=pose,
            age_limit_s=age_limit_s,
            explore=explore,
            excite=excite,
            rival=rival,
        )
        self.emulated = isinstance(port, Emulated)
        ports = port.ports if isinstance(port, Emulated) else [port] if isinstance(port, str) else list(port)
        self.robot = robot = checked_robot(policy, robot, orders, rate_hz)
        check_ports(robot, ports, real_motion=not (self.emulated or shadow))
        self.log = log_path(log)
        self._task, self._on_rows = make_task(robot), on_rows
        self._score = Score(self._task, port.truth if isinstance(port, Emulated) else None)
        self._result: RunResult | None = None
        self._ticks, self._sending = 0, threading.RLock()
        self._outbox, self._stop_asked = Outbox(self._tell, robot.period_s), False
        self._listener = threading.Thread(target=self._listen, name="kilotick status", daemon=True)
        self._child, reading, writing = start_loop()
        self._receiver = RowReceiver(reading, tick_type(self._task))
        self._child.send("with log" if self.log else "no log")
        self._child.send(
            Plan(robot, None if excite else policy, ports, orders, self.log, self.emulated, writing)
        )
        self.realtime: Rights
        self.realtime, state = self._answer()
        self.status = Status(0.0, 0, 0, 0, 0, state, None, 0.0)

    def __enter__(self) -> Self:
        if not self.running:
            self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        if self._listener.ident or self._stop_asked or self._child.connection.closed:
            raise Refusal("a stop is final for this Controller: make a new one to arm the robot again")
        blind = self._orders.pose is None or "pose" not in self._outbox.waiting
        if self._task.fleet_size > 1 and blind and not (self.emulated or self._orders.shadow):
            raise Refusal(
                "a fleet's base must see the others before it moves: "
                "make a Controller with pose=, and call set_pose before start"
            )
        with self._sending:
            self._tell("start")
            self._outbox.flush(time.monotonic_ns())
        answer = self._answer()
        if not isinstance(answer, dict):
            # The loop died while arming, and this is the guardian's summary.
            self._release()
            raise Fault(answer[0].stopped_by)
        self.pids: dict[str, int] = answer
        self._listener.start()

    def run(self, on_status: Callable[[Status], object] = lambda status: None) -> RunResult:
        """Start, and wait for the end. Meanwhile Ctrl-C, Ctrl-Z, SIGTERM and a hang-up stop the robot."""
        with on_signals(self.request_stop, (*ENDING_SIGNALS, signal.SIGTSTP)), self:
            while not self.wait(STATUS_EVERY_S):
                # A console that has gone away is no reason to stop, nor to lose the result.
                with suppress(OSError):
                    on_status(self.status)
        return self.result()

    @property
    def running(self) -> bool:
        return self._listener.is_alive()

    def set_goal(self, goal: Sequence[float] | Array) -> None:
        """Start a new episode toward `goal`. One outside the trained region is refused."""
        self._check_steerable()
        checked = checked_goal(self._task, goal, self.status.state)
        with self._sending:
            self._outbox.waiting.pop("reference", None)
            self._tell("goal", checked)

    def set_reference(self, goal: ArrayLike, velocity: ArrayLike | None = None, age_s: float = 0.0) -> None:
        """Say where a moving goal was `age_s` ago. Keep calling, or end the stream with `set_goal`."""
        self._check_steerable()
        self._feed("reference", checked_goal(self._task, goal, self.status.state, velocity), age_s)

    def set_pose(
        self, pose: ArrayLike, age_s: float = 0.0, others: Iterable[ArrayLike] | None = None
    ) -> None:
        """Say where a base was `age_s` ago, and in a fleet the `others`. Calls may begin before `start`."""
        if (others is None) == (self._task.fleet_size > 1):
            raise Refusal("give others=, the poses of all other bases, if and only if the task is fleet")
        if self._orders.pose is None:
            raise Refusal("this Controller steers by odometry: make it with pose=(x, y, heading)")
        if self._child.connection.closed:
            self._check_running()
        poses = [finite_numbers(each, "a pose", POSE) for each in (pose, *(() if others is None else others))]
        self._feed("pose", np.concatenate(poses), age_s)

    def request_stop(self) -> None:
        """Ask for a stop without waiting for it. Safe in a signal handler."""
        self._stop_asked = True
        self._tell("stop")

    def stop(self) -> None:
        """Bring the robot to rest, an arm holding its pose, and close the log."""
        self.request_stop()
        # `on_rows` is called by the listener, which cannot wait for itself.
        if threading.current_thread() is not self._listener:
            self.wait()
            self._release()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the run to end, for `timeout` seconds at most. Return whether it has."""
        if self._listener.ident:
            self._listener.join(timeout)
        return not self.running

    def result(self) -> RunResult:
        """Wait for the run to end, and say how it went."""
        if not (self._listener.ident and self.wait() and self._result):
            raise Refusal("there is no result, because the robot was never started")
        return self._result

    def _check_steerable(self) -> None:
        if self._orders.excite or self._orders.rival:
            raise Refusal("a run with excite or a rival chooses its own way: leave that out to set goals")
        self._check_running()

    def _check_running(self) -> None:
        if not self.running:
            raise Fault(
                f"the robot is not running: {(self._result and self._result.stopped_by) or 'it is stopped'}"
            )

    def _feed(self, kind: str, values: Array, age_s: float) -> None:
        if not 0 <= age_s < math.inf:
            raise Refusal(f"age_s is the seconds since the values were true, not {age_s}")
        with self._sending:
            self._outbox.waiting[kind] = Reading(values, time.monotonic_ns() - round(age_s * 1e9))
            self._flush()

    def _flush(self) -> None:
        # The listener must not queue behind a sender whom a frozen loop keeps waiting.
        if self.running and self._sending.acquire(blocking=False):
            try:
                self._outbox.flush(time.monotonic_ns())
            finally:
                self._sending.release()

    def _tell(self, kind: str, value: Array | Reading | None = None) -> None:
        with self._sending:
            self._child.send((kind, value))

    def _answer(self) -> Any:
        try:
            return self._child.receive()
        except BaseException:
            self._release()
            raise

    def _release(self) -> None:
        with self._sending:
            if not self._child.connection.closed:
                self._child.close()
                self._receiver.close()

    def _listen(self) -> None:
        try:
            while not self._receiver.ended:
                self._flush()
                time.sleep(LISTEN_EVERY_S)
                if len(rows := self._receiver.receive()):
                    self._hear(rows)
            summary, dropped = self._child.receive()
        except Exception as error:
            summary, dropped = Summary(self.status.ticks, self.status.missed, 0, 0.0, str(error)), 0
        self._release()
        self._result = RunResult(
            **asdict(summary),
            dropped_rows=dropped,
            episodes=self._score.episodes,
            success_rate=self._score.success_rate,
            log=str(self.log) if self.log else None,
            emulated=self.emulated,
            realtime=self.realtime,
        )

    def _hear(self, rows: Rows) -> None:
        self._score.add(rows)
        self._on_rows(rows)
        self._ticks += len(rows)
        last, slots = rows[-1], int(rows["slot"][-1]) + 1
        self.status = Status(
            seconds=slots * self.robot.period_s,
            ticks=self._ticks,
            missed=slots - self._ticks,
            episodes=self._score.episodes,
            successes=self._score.successes,
            state=state_of(last),
            goal=last["goal"] if last["acting"] else None,
            compute_us=float(np.max(rows["compute_us"])),
        )
