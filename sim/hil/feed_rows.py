"""Inputs that wrap around or grow old."""

from collections.abc import Callable

from controller.feeds import AGE_LIMIT_S, PoseFeed, Reading
from controller.loop import Loop
from firmware_bridge.motors import Array
from firmware_bridge.registry import driver_class
from sim.hil.evidence import require
from sim.hil.setup import Setup
from sim.hil.trial import Trial

FEED_EVERY_S = 0.03


def wrap(setup: Setup) -> str:
    robot = setup.robot
    seen = {"reference stream": _goes_stale(setup, "reference stream", _send_reference)}
    if robot.base:
        seen["pose feed"] = _goes_stale(setup, "pose feed", _send_pose)
        if span := driver_class(robot.buses[0].protocol).wrap_angle(robot.joints[0].motor):
            seen["counter wrap"] = _cross_the_wrap(setup, span)
    return "; ".join(f"{case}: {outcome}" for case, outcome in seen.items())


def _send_reference(trial: Trial, loop: Loop) -> None:
    loop.episodes.stream(Reading(loop.episodes.goal, trial.clock.now()))


def _send_pose(trial: Trial, loop: Loop) -> None:
    now = trial.clock.now()
    loop.pose_feed = loop.pose_feed or PoseFeed(loop.task.body, AGE_LIMIT_S)
    loop.pose_feed.give(Reading(trial.bench.truth(now).pose, now))


def _goes_stale(setup: Setup, feed: str, send: Callable[[Trial, Loop], None]) -> str:
    """The last reading is sent at the moment of the fault, which leaves the loop no slack."""
    trial, feeding = Trial(setup), True

    def keep_sending() -> None:
        if feeding:
            trial.clock.after(FEED_EVERY_S, keep_sending)
            if trial.first_tick_at:
                send(trial, trial.rig.loop)

    def fall_silent() -> None:
        nonlocal feeding
        feeding = False
        send(trial, trial.rig.loop)

    trial.clock.after(FEED_EVERY_S, keep_sending)
    rows = trial.run(fall_silent).rows
    acted_until = rows["time_ns"][rows["acting"] == 1].max(initial=0) / 1e9 + 2 * trial.period
    require(acted_until >= trial.fault_at + AGE_LIMIT_S, f"the robot stopped while the {feed} was fresh")
    return trial.expect_stop(AGE_LIMIT_S + trial.period, f"{feed} went stale")


def _cross_the_wrap(setup: Setup, span: float) -> str:
    """Start just below where the counter wraps, so that the sweep crosses it and comes back."""
    trial, joint = Trial(setup), setup.robot.joints[0]

    def shift(measured: Array) -> None:
        measured[0, 0] += joint.sign * (span - joint.zero) - 2

    trial.bench.on_measure = shift
    trial.clock.sleep(0.05)
    run = trial.run(seconds=12)
    travelled = trial.evidence.trace.position[:, 0]
    require(travelled.max() > 3 and not run.summary.stale, "a sample at the wrap was rejected")
    return trial.expect_no_stop()
