"""Faults of the host and its operator, which only real processes can show."""

import os
import resource
import signal
import time
from collections.abc import Callable

import numpy as np

from controller.controller import Controller
from controller.watch import overrun_window_s
from firmware_bridge.registry import driver_class
from sim.hil.evidence import Evidence, require
from sim.hil.live import BLOCKED_S, HOLD_S, LiveTrial, live
from sim.hil.setup import Setup
from sim.hil.soak import SoakWatch, busy_cores
from sim.hil.trial import Trial, refused

HOST = ("guardian", "loop", "log", "application")
WRITER_BLOCKED_S = 5.0
FLAT_MEMORY_KB = 2048
NOTE_EVERY_S = 0.5


def _stopped(setup: Setup, fault: Callable[[LiveTrial], object], within: float, naming: str | None) -> str:
    """The stop must complete, and the log must be closed and name the cause."""
    with live(setup) as trial:
        fault(trial)
        result = trial.result()
        seen = trial.evidence().stopped(trial.fault_at, within, HOLD_S)
        log = trial.log()
    logged = (log.summary or {}).get("stopped_by", "nothing")
    require(
        logged is None if naming is None else naming in str(logged), f"the log gives the cause as {logged!r}"
    )
    require(not log.damaged and len(log) >= result.ticks - 1, "the log lacks ticks")
    return seen


def _left_to_the_motors(trial: LiveTrial) -> str:
    if (
        not driver_class(trial.robot.buses[0].protocol).has_watchdog
        and trial.robot.joints[0].mode != "position"
    ):
        return "no watchdog: the motors turn on, a risk that the robot file accepts"
    return trial.evidence().stopped(trial.fault_at, trial.robot.watchdog_s + 0.02, HOLD_S, beyond_reach=True)


def unplugged(setup: Setup) -> str:
    with live(setup) as trial:
        trial.emulator.inject("unplugged")
        cause = trial.result().stopped_by
        require(cause and "unplugged" in cause, f"the cause was given as {cause!r}")
        return _left_to_the_motors(trial)


def second_owner(setup: Setup) -> str:
    with live(setup, seconds=4) as trial:
        with refused("busy"):
            Controller(setup.policy, trial.robot, trial.emulator.ports, log=False)
        return f"refused; {_undisturbed(trial)}"


def host_killed(setup: Setup) -> str:
    rehearsal = Trial(setup)
    rehearsal.run(seconds=0, idle=True)
    frame = rehearsal.rig.loop.drives.encode(setup.start, harmless=False)[0]

    def die_in_mid_frame(trial: LiveTrial) -> None:
        trial.signal(signal.SIGSTOP, "loop")
        descriptor = os.open(trial.emulator.port, os.O_WRONLY | os.O_NOCTTY)
        os.write(descriptor, frame[: len(frame) // 4])
        os.close(descriptor)
        trial.signal(signal.SIGKILL, "loop")

    within = setup.robot.watchdog_s + 0.02
    seen = _stopped(setup, lambda trial: trial.signal(signal.SIGKILL, "loop"), within, "died")
    _stopped(setup, lambda trial: trial.trigger.write_text("abort"), within, "guardian")
    _stopped(setup, die_in_mid_frame, within, "died")
    with live(setup) as trial:
        trial.signal(signal.SIGKILL, "application")
        alone = trial.evidence().stopped(trial.fault_at, within, HOLD_S)
    return f"loop: {seen}; application: {alone}"


def host_frozen(setup: Setup) -> str:
    def freeze(trial: LiveTrial) -> None:
        trial.signal(signal.SIGSTOP, "loop")
        time.sleep(2)
        trial.signal(signal.SIGCONT, "loop")

    within = setup.robot.watchdog_s + 0.02
    seen = _stopped(setup, freeze, within, "froze")
    _stopped(setup, lambda trial: trial.trigger.write_text("hang"), within, "froze")
    return seen


def guardian_lost(setup: Setup) -> str:
    alone = _stopped(
        setup, lambda trial: trial.signal(signal.SIGKILL, "guardian"), setup.robot.watchdog_s, "guardian"
    )
    with live(setup) as trial:
        time.sleep(0.7)
        trial.fault_at = time.monotonic()
        trial.signal(signal.SIGSTOP, *HOST)
        trial.signal(signal.SIGKILL, *HOST)
        together, log = _left_to_the_motors(trial), trial.log()
    lost_s = trial.fault_at - log["time_ns"][-1] / 1e9 if len(log) else np.inf
    require(lost_s <= 1, f"killing the logger cost {lost_s:.1f} s of the log")
    return f"alone: {alone}; with the loop: {together}"


def load_and_soak(setup: Setup) -> str:
    watch, robot, period = SoakWatch(setup.soak_s), setup.robot, setup.robot.period_s
    with live(setup, seconds=setup.soak_s) as trial:
        with busy_cores():
            while (elapsed_s := time.monotonic() - trial.fault_at) < setup.soak_s:
                watch.note(elapsed_s + setup.run_up_s, trial.pids)
                if trial.application.connection.poll(NOTE_EVERY_S):
                    break
            result = trial.result()
        log = trial.log()
        heard, served = _ticks_heard(trial, trial.evidence())
    periods, figures = np.diff(heard), watch.figures(result, log)
    seen = f"{served:.2%} of slots served, worst gap {periods.max() * 1000:.1f} ms; the loop had {figures}"
    if result.stopped_by:
        stopped_at = log["time_ns"][log["acting"] == 1].max(initial=0) / 1e9
        # Overruns are counted over a window. Any other stop must follow its stall at once.
        window_s = overrun_window_s(robot) if "overruns" in result.stopped_by else 0
        recent = periods[heard[1:] > stopped_at - window_s - robot.stale_limit_s]
        stalls = recent[recent > 1.5 * period]
        lost_s = (stalls - period).sum() + period
        require(lost_s > robot.stale_limit_s, f"stopped without a stall: {result.stopped_by}; {seen}")
        seen = f"stopped after stalls of {lost_s * 1000:.0f} ms ({result.stopped_by}); {seen}"
    steady = abs(periods.mean() / period - 1) <= 0.01 and np.quantile(periods, 0.99) <= 1.5 * period
    whole = figures.memory_growth_kb < FLAT_MEMORY_KB and not figures.rows_lost
    require(steady and served >= 0.999 and whole, f"{seen} ({result.realtime})")
    return seen


def operator_signals(setup: Setup) -> str:
    def twice(trial: LiveTrial) -> None:
        trial.signal(signal.SIGINT, "application")
        time.sleep(3 * trial.robot.period_s)
        trial.signal(signal.SIGINT, "application")

    faults: list[Callable[[LiveTrial], object]] = [
        twice,
        lambda trial: trial.signal(signal.SIGTERM, *HOST),
        lambda trial: os.killpg(trial.pids["application"], signal.SIGHUP),
        lambda trial: trial.signal(signal.SIGTSTP, "application"),
    ]
    seen = [_stopped(setup, fault, 2 * setup.robot.period_s, None) for fault in faults]
    return f"{len(seen)} ways; on SIGINT, {seen[0]}"


def blocked_console(setup: Setup) -> str:
    with live(setup, seconds=BLOCKED_S + 1.5, blocked_console=True) as trial:
        return _undisturbed(trial)


def disk(setup: Setup) -> str:
    with live(setup, seconds=WRITER_BLOCKED_S + 2, robot=setup.with_safety(require_log=False)) as trial:
        trial.signal(signal.SIGSTOP, "log")
        time.sleep(WRITER_BLOCKED_S)
        trial.signal(signal.SIGCONT, "log")
        stalled = _undisturbed(trial)
    with live(setup, robot=setup.with_safety(require_log=True)) as trial:
        trial.signal(signal.SIGKILL, "log")
        result = trial.result()
        require(
            "log" in (result.stopped_by or "") and result.dropped_rows, "the loss of the log went unreported"
        )
        dead = trial.evidence().stopped(trial.fault_at, setup.robot.watchdog_s + 0.05, HOLD_S)
    with live(setup, robot=setup.with_safety(require_log=True)) as trial:
        resource.prlimit(trial.pids["log"], resource.RLIMIT_FSIZE, (1, 1))
        require("cannot write the log" in (trial.result().stopped_by or ""), "a full disk went unreported")
        trial.fault_at = time.monotonic()
        trial.evidence().holding(HOLD_S)
    return f"stalled: {stalled}; dead: {dead}"


def _undisturbed(trial: LiveTrial) -> str:
    result = trial.result()
    require(not result.stopped_by, f"the run was stopped: {result.stopped_by}")
    require(len(trial.log()) + result.dropped_rows == result.ticks, "a tick was neither logged nor counted")
    heard, served = _ticks_heard(trial, trial.evidence())
    gap = np.diff(heard).max()
    seen = f"{served:.1%} of slots served, worst gap {gap * 1000:.1f} ms"
    require(served > 0.97 and gap <= trial.robot.stale_limit_s, seen)
    return seen


def _ticks_heard(trial: LiveTrial, evidence: Evidence) -> tuple[np.typing.NDArray[np.floating], float]:
    """The log only says when the run began and ended. The emulator says what arrived in between."""
    times = trial.log()["time_ns"] / 1e9
    return evidence.tick_times(times[0], times[-1])
