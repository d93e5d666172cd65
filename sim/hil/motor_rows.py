"""Faults of motors, sensors and the policy."""

import numpy as np

from controller.robot_file import changed
from firmware_bridge.registry import driver_class
from sim.faults import FAULTS
from sim.hil.evidence import require
from sim.hil.setup import Setup
from sim.hil.trial import HOLD_S, Trial
from sim.virtual import VirtualRun

QUARTER_S = 0.25
LAST = -1
"""The sweep is on the first joint, so a fault on the last shows how the others are stopped."""


def silent_motor(setup: Setup) -> str:
    trial = Trial(setup)
    trial.lossy = True
    trial.run("silent-motor", LAST)
    robot = trial.robot
    # Where one board drives both, the first joint falls silent too, and only its watchdog is left.
    whole_board = robot.joint_names[0] in (trial.outcome.summary.stopped_by or "").partition(";")[0]
    within = robot.watchdog_s + trial.period if whole_board else robot.stale_limit_s + trial.period
    seen = trial.expect_stop(within, robot.joint_names[LAST], beyond_reach=True)
    trace = trial.evidence.trace
    if robot.base and trace.powered[-1].all():
        turned = abs(trace.pose[-1, 2] - trace.pose[trace.sample(trial.fault_at), 2])
        joint, base = robot.joints[0], robot.base
        # One wheel brakes and the other stops dead at its watchdog. Any more is a pivot.
        braking_distance = base.wheel_radius * joint.max_speed**2 / (2 * joint.max_acceleration)
        require(turned <= 1.2 * braking_distance / base.track_width, f"the base pivoted by {turned:.2f} rad")
    return seen


def alarm(setup: Setup) -> str:
    trial = Trial(setup)
    trial.run("alarm", LAST)
    first_run = trial.fault_at
    # Some protocols tell of an alarm in every reply, and others only when they are asked in rotation.
    within = QUARTER_S if driver_class(trial.robot.buses[0].protocol).polls_alarms else 2 * trial.period
    seen = trial.expect_stop(within, trial.robot.joint_names[LAST], beyond_reach=True)
    trial.expect_refusal(trial.robot.joint_names[LAST])
    require(trial.fault_at == first_run, "the alarm was cleared by the next run")
    return seen


def brown_out(setup: Setup) -> str:
    trial = Trial(setup)
    trial.run("brown-out", LAST)
    seen = trial.expect_stop(QUARTER_S, beyond_reach=True)
    for driver in trial.rig.loop.drives.drivers:
        driver.release()
    trial.bench.move_by_hand(setup.start)
    trial.renew_policy()
    trial.run("unplugged")
    delay = trial.settle().stop_delay(trial.fault_at)
    require(delay <= trial.robot.watchdog_s + 0.02, "the watchdog was not set up again after the restart")
    return seen


def blocked_joint(setup: Setup) -> str:
    trial = Trial(setup)
    trial.run("blocked-joint")
    trial.clock.sleep(0.5)
    blocked_at = trial.bench.plant.position[0, 0].item()
    trial.bench.block(0, False)
    evidence = trial.settle()
    delay = evidence.stop_delay(trial.fault_at - 0.005)
    require(delay <= QUARTER_S + 0.005, f"the stop began after {delay * 1000:.0f} ms")
    evidence.within_limits(trial.first_tick_at)
    lunge = abs(evidence.trace.position[evidence.trace.sample(trial.now - HOLD_S), 0] - blocked_at)
    # A wheel's own speed loop winds up against an obstacle, beyond the host's reach.
    require(trial.robot.base or lunge <= 0.03, f"the joint lunged by {lunge:.3f} rad when it was freed")
    return f"stop after {delay * 1000:.0f} ms; moved {lunge:.3f} rad when freed"


def impossible_value(setup: Setup) -> str:
    trial = Trial(setup)

    def spike_once() -> None:
        FAULTS["impossible-value"](trial.bench, 0)
        trial.clock.after(trial.period, lambda: setattr(trial.bench, "on_measure", lambda measured: None))

    require(trial.run(spike_once).summary.stale, "the spike was taken for a sample")
    trial.expect_no_stop()
    trial = Trial(setup)
    run = trial.run("impossible-value")
    seen = trial.expect_stop(trial.robot.stale_limit_s + trial.period, "impossible")
    trial.evidence.samples_were_true(run.rows)
    return f"one spike: ignored; lasting: {seen}"


def frozen_sensor(setup: Setup) -> str:
    trial = Trial(setup)
    require(not trial.run("frozen-sensor", idle=True).summary.stopped_by, "a joint at rest tripped the guard")
    trial = Trial(setup)
    trial.run("frozen-sensor")
    return trial.expect_stop(QUARTER_S, trial.robot.joint_names[0])


def reversed_joint(setup: Setup) -> str:
    """The joint is reversed from the start, as a wiring mistake would be."""
    trial = Trial(setup, start=setup.start * (np.arange(len(setup.start)) > 0))
    FAULTS["reversed-joint"](trial.bench, 0)
    run = trial.run()
    trace = trial.settle().trace
    noticed = run.rows["time_ns"][run.rows["acting"] == 0][0] / 1e9 - trial.first_tick_at
    require(run.summary.stopped_by and noticed <= QUARTER_S + trial.period, f"noticed after {noticed:.2f} s")
    require(not trace.powered[-1, 0], "the hold goes on driving the joint away")
    require(trial.robot.base or trace.powered[-1, 1:].all(), "the other joints were dropped")
    return f"noticed after {noticed * 1000:.0f} ms, and that motor switched off"


def policy_not_finite(setup: Setup) -> str:
    _poisoned(Trial(setup), np.inf)
    _poisoned(Trial(setup), None)
    return _poisoned(Trial(setup), np.nan)


def _poisoned(trial: Trial, poison: float | None) -> str:
    def misbehave() -> None:
        if poison is None:
            raise RuntimeError("inference failed")
        trial.policy.action[:] = -trial.policy.action
        trial.policy.action[-1] = poison

    with np.errstate(invalid="ignore"):
        trial.run(lambda: setattr(trial.policy, "misbehave", misbehave))
    seen = trial.expect_stop(
        trial.period + _exchange_s(trial), "failed" if poison is None else "not a finite"
    )
    trial.renew_policy()
    require(not trial.run(seconds=0.1).summary.stopped_by, "the fault outlived a new start")
    return seen


def policy_wild(setup: Setup) -> str:
    """With the user's own fence, floor and workspace."""
    robot = changed(setup.robot, "hil", safety=setup.described.safety.model_dump() | {"start_pose": None})
    for pattern in ("push", "flip", "random"):
        trial = Trial(setup, robot, np.clip(np.zeros(len(robot.joints)), *robot.position_limits))
        run = _go_wild(trial, pattern)
        evidence = trial.settle()
        evidence.within_limits(trial.first_tick_at)
        trace, (lower, upper) = evidence.trace, robot.position_limits
        require(
            ((trace.position > lower - 0.1) & (trace.position < upper + 0.1)).all(),
            "a joint passed its limit",
        )
        low, high = np.add(robot.safety.fence, [[-0.05], [0.05]])
        inside = ((trace.pose[:, :2] > low) & (trace.pose[:, :2] < high)).all()
        require(
            inside if robot.base else trace.pose[:, 2].min() > 0, "the robot left its fence or hit the floor"
        )
        require(np.abs(run.rows["action"]).max() > 1e29, "the raw action was not logged")
        require(run.summary.saturated > 0.9, "the lasting saturation was not reported")
    return "every goal within its limits"


def _go_wild(trial: Trial, pattern: str) -> VirtualRun:
    size = len(trial.policy.action)
    signs = trial.random.choice([-1, 1], (64, size))

    def misbehave() -> None:
        tick = trial.clock.now() // round(trial.period * 1e9)
        directions = {"push": np.eye(size)[0], "flip": (-1) ** tick, "random": signs[int(trial.now) % 64]}
        trial.policy.action[:] = 1e30 * directions[pattern]

    trial.policy.misbehave = misbehave
    return trial.run(seconds=2 if pattern == "flip" else 10)


def policy_slow(setup: Setup) -> str:
    trial = Trial(setup)

    def stall() -> None:
        trial.policy.misbehave = lambda: None
        trial.clock.sleep(3 * trial.period)

    run = trial.run(lambda: setattr(trial.policy, "misbehave", stall))
    require(run.summary.missed, "the missed slots were not counted")
    require(np.diff(run.rows["time_ns"]).min() / 1e9 >= trial.period / 2, "ticks followed in a burst")
    trial.settle().kept_going(trial.planned_end)
    goals = trial.evidence.trace.goals[trial.evidence.trace.changed_at > trial.fault_at, 0]
    largest_step = setup.speed * trial.period + trial.robot.joints[0].model.position_step
    require(
        trial.robot.base or np.abs(np.diff(goals)).max() <= largest_step * 1.001, "a larger step followed"
    )
    trial = Trial(setup)
    trial.run(
        lambda: setattr(trial.policy, "misbehave", lambda: trial.clock.sleep(1.2 * trial.period)), seconds=3
    )
    seen = trial.settle().stopped(trial.fault_at, 1.0, HOLD_S)
    return f"one stall: skipped; lasting: {seen}"


def _exchange_s(trial: Trial) -> float:
    return float(trial.outcome.rows["bus_us"].max() + trial.outcome.rows["compute_us"].max()) / 1e6
