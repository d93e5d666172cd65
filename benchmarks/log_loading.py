"""How long a 1 kHz log takes to load, and in how much memory.

python -m benchmarks.log_loading [--robot arm] [--hours 1 10]

Each log is written by the real writer into TMPDIR, read by a fresh process, and deleted.
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from controller.log_reader import read_log
from controller.log_writer import LogWriter
from controller.orders import Orders
from controller.robot_file import changed, load_robot

RATE_HZ = 1000
BLOCK_S = 10


def write(path: Path, robot_name: str, hours: float) -> None:
    """Repeat a few emulated seconds. Each chunk is compressed alone, so repeats do not shrink the file."""
    from sim.virtual import VirtualRig

    robot, random = load_robot(robot_name), np.random.default_rng(0)
    run = VirtualRig(robot).run(None, Orders(excite=True, seed=0, seconds=20))
    rows = np.resize(run.rows, BLOCK_S * RATE_HZ)
    # An excitation leaves these columns empty, where a policy leaves values that hardly compress.
    for name in ("observation", "action", "inference_us", "compute_us", "bus_us", "lateness_us"):
        rows[name] = random.random(rows[name].shape)
    rows["acting"], rows["ending"] = 1, 0
    header = run.header | {"robot": changed(robot, "--robot", rate_hz=RATE_HZ).model_dump(mode="json")}
    with path.open("xb") as file, tempfile.TemporaryFile("w+") as index:
        writer = LogWriter(file, rows.dtype, RATE_HZ, header, index)
        for block in range(round(hours * 3600 / BLOCK_S)):
            rows["slot"] = block * len(rows) + np.arange(len(rows))
            rows["time_ns"] = rows["slot"] * (10**9 // RATE_HZ)
            writer.write(rows)
        writer.finish({})


def load(path: Path) -> dict[str, float]:
    started, used = time.perf_counter(), time.process_time()
    log = read_log(path)
    seconds, processor = time.perf_counter() - started, time.process_time() - used
    assert not log.damaged and log["slot"][-1] == len(log) - 1
    return {
        "ticks": len(log),
        "file_mb": round(path.stat().st_size / 1e6),
        "rows_mb": round(log.ticks.nbytes / 1e6),
        "seconds": round(seconds, 1),
        "processor_s": round(processor, 1),
        "peak_memory_mb": round(peak_kib() * 1024 / 1e6),
    }


def peak_kib() -> int:
    """Unlike getrusage's figure, this one is not inherited from the parent process."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robot", default="arm")
    parser.add_argument("--hours", type=float, nargs="+", default=[1, 10])
    options = parser.parse_args()
    for hours in options.hours:
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as reader:
            write(path := Path(folder, "long.mcap"), options.robot, hours)
            print(json.dumps({"hours": hours, **reader.submit(load, path).result()}), flush=True)


if __name__ == "__main__":
    main()
