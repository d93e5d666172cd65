"""A long run of a trained policy on emulated motors, beside cyclictest: false stops, gaps, memory and rows.

python -m benchmarks.soak POLICY --rate 50 --seconds 1800 [--busy]
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

import kilotick
from benchmarks.policies import retimed
from controller.process import Child
from sim.hil.process_rows import resident_kb


def start_cyclictest(rate_hz: float, seconds: float) -> subprocess.Popen | None:
    if not shutil.which("cyclictest"):
        return None
    # On the loop's core, and above it, so that it measures the machine and not the loop.
    core, interval = max(os.sched_getaffinity(0)), 1e6 / rate_hz
    words = f"-q -m -p 52 -a {core} -i {interval:.0f} -D {seconds:.0f} --default-system"
    return subprocess.Popen(["cyclictest", *words.split()], stdout=subprocess.PIPE, text=True)


def soak(policy: kilotick.Policy, seconds: float, busy: bool) -> dict:
    robot, memory = policy.description.robot, []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for _ in os.sched_getaffinity(0) if busy else ():
            stack.enter_context(closing(Child("sim.hil.process_rows:keep_busy", "busy")))
        emulator = stack.enter_context(kilotick.Emulator(robot))
        controller = kilotick.Controller(
            policy, robot, emulator, random_goals=True, seconds=seconds, log=folder / "log"
        )
        cyclictest = start_cyclictest(robot.rate_hz, seconds)

        def note_memory(status) -> None:
            if 0.1 < status.seconds / seconds < 0.95 and controller.running:
                pids = controller.pids | {"application": os.getpid()}
                memory[1:] = [{name: resident_kb(pid) for name, pid in pids.items()}]

        result = controller.run(note_memory)
        if cyclictest:
            cyclictest.terminate()
        worst = cyclictest and re.search(r"Max:\s*(\d+)", cyclictest.communicate()[0])
        log = kilotick.read_log(folder / "log")
    fresh = log["time_ns"][log["age_us"] == 0]
    return {
        "rate_hz": robot.rate_hz,
        "seconds": round(float(np.ptp(log["time_ns"])) / 1e9),
        "stopped_by": result.stopped_by,
        "ticks": result.ticks,
        "missed": result.missed,
        "stale": result.stale,
        "rows_lost": result.ticks - len(log),
        "episodes": result.episodes,
        "success_rate": result.success_rate,
        "worst_gap_ms": np.diff(log["time_ns"]).max() / 1e6,
        "worst_gap_between_samples_ms": np.diff(fresh).max() / 1e6,
        "lateness_max_us": float(log["lateness_us"].max()),
        "cyclictest_max_us": int(worst[1]) if worst else None,
        "compute_us_p50_p999": np.quantile(log["compute_us"], [0.5, 0.999]).round(1).tolist(),
        "memory_growth_kb": {name: memory[-1][name] - memory[0][name] for name in memory[0]}
        if memory
        else None,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy")
    parser.add_argument("--rate", type=float, default=50)
    parser.add_argument("--seconds", type=float, default=1800)
    parser.add_argument("--busy", action="store_true", help="keep every core busy meanwhile")
    options = parser.parse_args()
    print(
        json.dumps(
            soak(retimed(kilotick.Policy(options.policy), options.rate), options.seconds, options.busy),
            indent=2,
        )
    )
