"""Faults of the serial line."""

from itertools import count

import numpy as np

from sim.faults import FAULTS, flipped
from sim.hil.evidence import require
from sim.hil.setup import Setup
from sim.hil.trial import Trial


def sparse_loss(setup: Setup) -> str:
    return "; ".join(f"{share:.0%}: {_lose(Trial(setup), share)}" for share in (0.01, 0.05))


def _lose(trial: Trial, share: float) -> str:
    def maybe(data: bytes) -> bytes:
        lost = trial.random.random() < share and trial.slot % 3 and trial.now < ends_at
        return b"" if lost else data

    def begin() -> None:
        trial.wire.on_request = trial.wire.on_reply = maybe

    ends_at, trial.lossy = trial.now + 6, True
    run = trial.run(begin, seconds=6)
    reused = run.rows[1:][
        (run.rows["position"][1:] == run.rows["position"][:-1]).all(1) & (run.rows["age_us"][1:] > 0)
    ]
    require(len(reused) == run.summary.stale, "a reused sample was not flagged with its age")
    require(not run.summary.missed, "waiting for a reply cost a slot")
    return trial.expect_no_stop()


def corruption(setup: Setup) -> str:
    """Each bit of a state reply is flipped in turn, and noise goes between. Two ticks in three are clean."""
    trial = Trial(setup)
    lengths: list[int] = []

    def measure(data: bytes) -> bytes:
        lengths.append(len(data))
        return data

    trial.run(lambda: setattr(trial.wire, "on_reply", measure), seconds=0.2)
    bits, spoilt, last_slot = 8 * max(lengths), count(), -1

    def spoil(data: bytes) -> bytes:
        nonlocal last_slot
        if trial.slot % 3 or trial.slot == last_slot or trial.now > ends_at:
            return data
        last_slot, turn = trial.slot, next(spoilt)
        noise = (trial.random.bytes(40), data[:5] + b"\xff" * 4, data[: len(data) // 2], b"\xff" * 5000)
        return flipped(data, turn % (8 * len(data))) if turn < bits else noise[turn % 4] + data

    trial, seconds = Trial(setup), 3 * (bits + 40) * trial.period
    ends_at = trial.now + seconds
    run = trial.run(lambda: setattr(trial.wire, "on_reply", spoil), seconds=seconds)
    stale = run.rows["age_us"] > 0
    require(not (stale[2:] & stale[1:-1] & stale[:-2]).any(), "the parser took over two frames to recover")
    return trial.expect_no_stop()


def split_late_doubled_echoed(setup: Setup) -> str:
    for name, value in (("bytewise", True), ("on_reply", lambda data: data * 2), ("echoes", True)):
        trial = Trial(setup)
        setattr(trial.wire, name, value)
        require(not trial.run().summary.stale, f"replies were lost ({name})")
        trial.expect_no_stop()
    trial = Trial(setup)

    def delay(seconds: float) -> None:
        trial.wire.adapter_delay_s = seconds

    def delay_one_tick() -> None:
        delay(1.5 * trial.period)
        trial.clock.after(trial.period, lambda: delay(0))

    run = trial.run(delay_one_tick)
    require(run.summary.stale and not run.rows["age_us"][-20:].any(), "lag built up after a late reply")
    seen = trial.expect_no_stop()
    trial = Trial(setup)
    run = trial.run(lambda: delay(1.5 * trial.period))
    trial.settle().samples_were_true(run.rows)
    return f"one late: {seen}; all late: none taken as fresh"


def replies_lost(setup: Setup) -> str:
    trial = Trial(setup)
    trial.run("replies-lost")
    return trial.expect_stop(trial.robot.stale_limit_s + trial.period, "no valid reply", beyond_reach=True)


def commands_lost(setup: Setup) -> str:
    """No brake can be heard either, so the loop must notice, give up, and leave it to the watchdog."""
    trial = Trial(setup)

    def slow_down() -> None:
        trial.policy.action[0] /= 2

    def begin() -> None:
        FAULTS["commands-lost"](trial.bench, 0)
        # While the command stays the same, nothing is lost.
        trial.policy.misbehave = slow_down

    run = trial.run(begin, seconds=3)
    noticed = run.rows["time_ns"][~run.rows["acting"].astype(bool)][0] / 1e9 - trial.fault_at
    require(
        run.summary.stopped_by and noticed <= 0.25 + trial.period, f"noticed after {noticed * 1000:.0f} ms"
    )
    gave_up = trial.now - trial.fault_at
    evidence = trial.settle()
    delay = evidence.stop_delay(trial.fault_at)
    require(
        delay <= gave_up + trial.robot.watchdog_s + 0.02 and delay < 3, f"the motors ran on for {delay:.2f} s"
    )
    return f"noticed after {noticed * 1000:.0f} ms, motors stopping after {delay * 1000:.0f} ms"


def output_jammed(setup: Setup) -> str:
    trial = Trial(setup)
    jam_s = 8.0
    trial.run(lambda: trial.rig.links[0].jam(jam_s))
    require(trial.now < trial.fault_at + jam_s, "the host hung on a jammed line")
    trial.clock.sleep(jam_s)
    evidence = trial.settle()
    trace = evidence.trace
    require(
        evidence.stop_delay(trial.fault_at) <= trial.robot.watchdog_s + 0.02 or not trial.robot.base,
        "it ran on",
    )
    after = trace.goals[trace.by_host & (trace.changed_at > trial.fault_at + jam_s - 1e-6), 0]
    burst = len(np.unique(after))
    require(burst <= 2 and (not trial.robot.base or not after.any()), f"{burst} old goals arrived in a burst")
    require(np.abs(trace.velocity[-1, 0]) < 0.05 or not trace.powered[-1, 0], "the robot is still moving")
    return "only the hold was left in the queue"
