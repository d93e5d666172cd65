"""Starting, stopping, the log, and files that must be refused."""

import json
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from mcap.reader import make_reader

from controller.controller import checked_robot
from controller.drives import check_protected
from controller.log_reader import read_log
from controller.log_writer import LogWriter
from controller.loop import Orders
from controller.orders import log_header
from controller.policy import Policy
from controller.realtime import Rights
from controller.robot_file import changed
from controller.rows import Rows
from controller.tasks import make_task
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.registry import driver_class
from sim.hil.evidence import require
from sim.hil.setup import Setup
from sim.hil.trial import HOLD_S, Trial, refused


def stop_and_rearm(setup: Setup) -> str:
    trial = Trial(setup)
    trial.run(lambda: trial.rig.loop.stop())
    evidence = trial.settle()
    seen = evidence.stopped(trial.fault_at, 2 * trial.period, HOLD_S)
    evidence.within_limits(trial.first_tick_at)
    _release_and_move(trial, setup.start / 2)
    _rearm_in_place(trial)
    for delay in np.linspace(0, setup.run_up_s, 6):
        trial = Trial(setup)
        trial.clock.after(float(delay), lambda trial=trial: trial.rig.loop.stop())  # type: ignore[misc]
        try:
            require(
                trial.run().summary.ticks * trial.period < 2 * setup.run_up_s + 0.1,
                "an early stop was missed",
            )
            trial.settle().holding(HOLD_S)
        except Refusal:
            trial.evidence.untouched()
    return seen


def _release_and_move(trial: Trial, position: np.typing.NDArray[np.floating]) -> None:
    for driver in trial.rig.loop.drives.drivers:
        driver.release()
    trial.bench.move_by_hand(position)
    trial.clock.sleep(0.1)


def _rearm_in_place(trial: Trial) -> None:
    """Off its stand, a joint sags as its servo's stiffness allows. Its goal must be where it stood."""
    since, stood = trial.now, trial.bench.plant.position[0].copy()
    require(not trial.run(seconds=0.2, idle=True).summary.stopped_by, "the robot could not be armed again")
    trace = trial.evidence.trace
    expected = stood * trial.robot.in_mode("position")
    error = np.abs((trace.goals - expected) * trace.powered)[trace.changed_at > since].max()
    require(trace.powered[-1].all() and error <= 0.01, f"torque came on with a goal {error:.3f} rad away")


def clock_step(setup: Setup) -> str:
    steps, wall_clock = iter([0, 3600, -3600] * 10_000), time.time_ns
    with (
        patch("time.time_ns", lambda: wall_clock() + next(steps) * 10**9),
        tempfile.TemporaryDirectory() as folder,
    ):
        trial = Trial(setup)
        with _write_log(setup, trial.run().rows, Path(folder)).open("rb") as file:
            times = [
                message.log_time for *_, message in make_reader(file).iter_messages(log_time_order=False)
            ]
    require((np.diff(times) > 0).all(), "the log's time went back")
    heard, served = trial.evidence.tick_times(trial.first_tick_at, trial.planned_end)
    require(served == 1 and np.diff(heard).max() < 1.5 * trial.period, "the frames' timing changed")
    return "log time and frames unaffected"


def torn_log(setup: Setup) -> str:
    rows = Trial(setup).run(seconds=1.2).rows[: round(1.6 * setup.robot.rate_hz)]
    with tempfile.TemporaryDirectory() as folder:
        path = _write_log(setup, rows, Path(folder))
        whole = path.read_bytes()
        with path.open("rb") as file:
            summary = make_reader(file).get_summary()
        ends = (
            [chunk.chunk_start_offset + chunk.chunk_length for chunk in summary.chunk_indexes]
            if summary
            else []
        )
        counts: dict[int, int] = {}
        near_ends = [end + offset for end in ends for offset in range(-20, 60)]
        cuts = sorted({*np.linspace(min(ends), len(whole), 100, dtype=int).tolist(), *near_ends})
        for cut in cuts:
            damaged = (
                whole[:cut],
                whole[:cut] + bytes(512),
                whole[:cut] + bytes([~whole[cut - 1] & 255]) + whole[cut + 1 :],
            )
            for content in damaged:
                path.write_bytes(content)
                ticks = read_log(path).ticks
                require(
                    ticks.tobytes() == rows[np.isin(rows["slot"], ticks["slot"])].tobytes(),
                    "a row was invented",
                )
                intact = sum(end <= cut for end in ends)
                require(
                    len(ticks) >= counts.setdefault(intact, len(ticks)) >= intact, "an intact chunk was lost"
                )
    require(counts[len(ends)] == len(rows), "rows are missing from a log that lost only its index")
    return f"{len(cuts)} cuts, each also with a zeroed tail and a changed byte"


def _write_log(setup: Setup, rows: Rows, folder: Path) -> Path:
    path, header = (
        folder / "log.mcap",
        log_header(make_task(setup.robot), setup.policy.sha256, True, False, 1.0),
    )
    with path.open("wb") as file:
        writer = LogWriter(file, rows.dtype, setup.robot.rate_hz, header)
        for block in np.array_split(rows, 5):
            writer.write(block)
        writer.finish({})
    return path


def bad_values(setup: Setup) -> str:
    robot = setup.robot
    first, *others = (joint.model_dump() for joint in robot.joints)
    without_speed = {key: value for key, value in first.items() if key != "max_speed"}
    for naming, joints in (
        ("max_speed", [first | {"max_sped": 1}, *others]),
        ("max_speed", [without_speed, *others]),
        ("finite", [first | {"max_acceleration": float("nan")}, *others]),
        ("less than upper", [first | {"lower": 1, "upper": -1}, *others]),
        ("twice", [first, *others[:-1], (others or [first])[-1] | {"id": first["id"], "bus": first["bus"]}]),
    ):
        with refused(naming):
            changed(robot, "robot file", joints=joints)
    with refused("watchdog_s"):
        setup.with_safety(watchdog_s=robot.stale_limit_s)
    return "6 mistakes refused before any port is opened"


def wrong_model(setup: Setup) -> str:
    content, robot = setup.policy.content, setup.robot
    sizes = json.dumps(setup.policy.description.actions[-1].model_dump(), separators=(",", ":")).encode()
    # The IR version is the file's first field. Blanking an action leaves every length as it was.
    for naming, damaged in (
        ("cut short", content[: len(content) // 2]),
        ("IR version", content[:1] + b"\x63" + content[2:]),
        ("inputs and outputs", content.replace(b"," + sizes, b" " * (len(sizes) + 1), 1)),
    ):
        with refused(naming):
            Policy(damaged)
    reordered = robot.model_copy(update={"joints": robot.joints[::-1]})
    slower = changed(
        robot, "hil", rate_hz=robot.rate_hz * 0.9, safety=robot.safety.model_dump() | {"watchdog_s": None}
    )
    for naming, other in (("joints", reordered), ("rate_hz", slower)):
        with refused(naming):
            checked_robot(setup.policy, other, Orders())
    return "5 wrong models refused before any port is opened"


def rate_cannot_be_met(setup: Setup) -> str:
    robot = setup.robot
    buses = [bus.model_dump() | {"baud": min(driver_class(bus.protocol).bauds)} for bus in robot.buses]
    with refused("wire time"):
        checked_robot(setup.policy, changed(robot, "hil", rate_hz=5000, buses=buses), Orders())
    trial = Trial(setup)
    trial.wire.adapter_delay_s = 0.8 * trial.period
    trial.expect_refusal("" if robot.rate_hz < 40 else "cannot be met")
    trial = Trial(setup)
    trial.policy.misbehave = partial(trial.clock.sleep, 1.1 * trial.period)
    trial.expect_refusal("cannot be met")
    with refused("no real-time priority"):
        Rights(priority=False, core=None, memory_locked=False).check(required=True)
    return "slow bus, slow adapter, slow model and missing rights refused"


def unprotected_drive(setup: Setup) -> str:
    robot = setup.with_safety(accept_no_watchdog=False)
    if driver_class(robot.buses[0].protocol).has_watchdog:
        trial = Trial(setup, robot)
        trial.wire.device.ignores_watchdog = True
        with refused("watchdog"):
            trial.run()
        require(not trial.evidence.trace.powered.any(), "torque came on without a watchdog")
        return "a watchdog that does not read back is refused"
    turning = changed(
        robot, "hil", joints=[joint.model_dump() | {"mode": "velocity"} for joint in robot.joints]
    )
    with refused("no watchdog"):
        check_protected(turning)
    return "velocity mode is refused without a watchdog"


def leftover_state(setup: Setup) -> str:
    trial = Trial(setup)
    trial.run("unplugged")
    # On level ground, so that a base whose watchdog lets it coast comes to rest.
    trial.clock.sleep(10)
    trial.wire.unplugged = False
    # A tripped watchdog, and junk in both directions.
    trial.wire.carry(trial.random.bytes(50), trial.clock.now())
    trial.wire.outbox.append((trial.clock.now(), trial.random.bytes(50)))
    held, since = trial.evidence.trace.powered[-1], trial.now
    require(not trial.run(seconds=0.2, idle=True).summary.stopped_by, "a tripped watchdog was not cleared")
    trace = trial.evidence.trace
    require(
        trial.robot.base or trace.powered[trace.changed_at > since][:, held].all(),
        "a holding arm was released",
    )
    _release_and_move(trial, setup.start / 2)
    _rearm_in_place(trial)
    trial = Trial(setup)
    wire, index = trial.bench.wire_of(len(setup.start) - 1)
    wire.device.silent.add(index)
    trial.expect_refusal(trial.robot.joint_names[-1])
    if not setup.robot.base:
        outside = setup.start.copy()
        outside[-1] = setup.robot.position_limits[1][-1] + 0.15
        Trial(setup, start=outside).expect_refusal("outside")
    return "old goal, trip and junk cleared; a missing motor or bad pose refused"


def shutdown(setup: Setup) -> str:
    trial = Trial(setup)
    trial.run()
    trial.expect_no_stop()
    trial = Trial(setup)

    def stop_unheard(seconds: float) -> None:
        trial.rig.loop.stop()
        trial.wire.on_request = lambda data: b""
        trial.clock.after(seconds, lambda: setattr(trial.wire, "on_request", bytes))

    require(
        not trial.run(partial(stop_unheard, 1.5 * trial.period)).summary.stopped_by,
        "the stop was not confirmed",
    )
    trial.settle().holding(HOLD_S)
    trial = Trial(setup)
    run = trial.run(partial(stop_unheard, 600))
    require(run.summary.stopped_by, "a stop that nobody confirmed passed for a clean end")
    return f"clean end, lost stop frames, and a failure at each of {_fail_each_step(setup)} start-up writes"


def _fail_each_step(setup: Setup) -> int:
    trial, writes_left, step = Trial(setup), 0, 0

    def fail_once(data: bytes) -> bytes:
        nonlocal writes_left
        writes_left -= 1
        if writes_left == 0:
            raise Fault("the adapter failed")
        return data

    trial.wire.on_request = fail_once
    while True:
        writes_left = step = step + 1
        since, trial.fault_at = trial.now, 0.0
        try:
            trial.run(seconds=-setup.run_up_s / 2, idle=True)
            return step - 1
        except (Fault, Refusal):
            writes_left = -1
        trial.clock.sleep(2 * trial.robot.watchdog_s)
        trace = trial.evidence.trace
        recent = trace.changed_at > since
        dropped = (np.diff(trace.powered[recent].astype(int), axis=0) < 0) & trace.by_host[recent][1:, None]
        require(setup.robot.base or not dropped.any(), f"a failure at write {step} dropped the arm")
        require(abs(trace.velocity[-1, 0]) < 0.1, f"a failure at write {step} left the robot moving")
        for driver in trial.rig.loop.drives.drivers:
            with suppress(Fault, Refusal):
                driver.connect()
                driver.release()
        trial.bench.move_by_hand(setup.start)
