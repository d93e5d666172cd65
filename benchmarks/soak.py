"""A long run of a trained policy on emulated motors, beside cyclictest: false stops, gaps, memory and rows.

python -m benchmarks.soak POLICY --rate 50 --seconds 1800 [--busy] [--bus native]
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path

import numpy as np

import kilotick
from benchmarks.policies import on_bus, retimed
from sim.hil.soak import SoakWatch, busy_cores


@contextmanager
def cyclictest(rate_hz: float) -> Iterator[dict]:
    """Yield a table that gets the worst wake-up on the way out, where the program is installed."""
    figures = {"cyclictest_max_us": None}
    if not shutil.which("cyclictest"):
        yield figures
        return
    # On the loop's core, and above it, so that it measures the machine and not the loop.
    words = f"-q -m -p 52 -a {max(os.sched_getaffinity(0))} -i {1e6 / rate_hz:.0f} --default-system"
    process = subprocess.Popen(["cyclictest", *words.split()], stdout=subprocess.PIPE, text=True)
    try:
        yield figures
    finally:
        process.terminate()
        if worst := re.search(r"Max:\s*(\d+)", process.communicate()[0]):
            figures["cyclictest_max_us"] = int(worst[1])


def soak(policy: kilotick.Policy, seconds: float, busy: bool, bus: str | None) -> dict:
    robot, watch = on_bus(policy.description.robot, bus), SoakWatch(seconds)
    with tempfile.TemporaryDirectory() as folder, kilotick.Emulator(robot) as emulator:
        file = Path(folder) / "log"
        controller = kilotick.Controller(
            policy, robot, emulator, random_goals=True, seconds=seconds, log=file
        )
        with busy_cores() if busy else nullcontext(), cyclictest(robot.rate_hz) as machine:
            result = controller.run(
                lambda status: watch.note(status.seconds, controller.pids | {"application": os.getpid()})
            )
        log = kilotick.read_log(file)
    return {
        "rate_hz": robot.rate_hz,
        **asdict(watch.figures(result, log)),
        **machine,
        "episodes": result.episodes,
        "success_rate": result.success_rate,
        "lateness_max_us": float(log["lateness_us"].max()),
        "compute_us_p50_p999": np.quantile(log["compute_us"], [0.5, 0.999]).round(1).tolist(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy")
    parser.add_argument("--rate", type=float, default=50)
    parser.add_argument("--seconds", type=float, default=1800)
    parser.add_argument("--busy", action="store_true", help="keep every core busy meanwhile")
    parser.add_argument("--bus")
    options = parser.parse_args()
    print(
        json.dumps(
            soak(
                retimed(kilotick.Policy(options.policy), options.rate),
                options.seconds,
                options.busy,
                options.bus,
            ),
            indent=2,
        )
    )
