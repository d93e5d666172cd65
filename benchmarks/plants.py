"""Plants outside the training randomisation, on which the presets' policies mostly fail.

python -m benchmarks.plants ARM_POLICY AGV_POLICY [--episodes 20] [--seconds 300] [--only NAME,..]

prints each one's success rate on the emulator, and what `identify` makes of an exploring log.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import kilotick
from controller.orders import Orders
from controller.robot_file import changed, with_plant
from sim.bench import Bench
from sim.virtual import VirtualRig

SLUGGISH = {"stall_s": 0.8, "tracking_error": 0.8}
"""With the usual watch, a joint this slow to answer passes for a blocked one, under any policy."""
EXPLORE = 0.1


@dataclass(frozen=True)
class Case:
    preset: str | kilotick.Robot
    plant: dict[str, Any]
    pose_feed: bool = False
    """Whether its logs are recorded with one. Success is always scored without."""
    patient: bool = True

    @property
    def robot(self) -> kilotick.Robot:
        """What the host believes. It holds nothing of `plant`."""
        robot = kilotick.load_robot(self.preset)
        return changed(
            robot, "the benchmark", safety=robot.safety.model_dump() | (SLUGGISH if self.patient else {})
        )

    @contextmanager
    def rig(self, seed: int, believed: kilotick.Robot | None = None) -> Iterator[VirtualRig]:
        bench = Bench(with_plant(self.robot, self.plant), seed)
        with closing(bench.plant):
            yield VirtualRig(believed or self.robot, bench)


# No motor lacks the torque or the speed for its task. In all but `agv-worn` the policy fails because it
# swings about the goal, which a calmer one does not. There odometry is wrong, until the radius is fitted.
FITTABLE = {
    "arm-late": Case("arm", {"delay_ms": 160}),
    "arm-soft": Case("arm", {"delay_ms": 100, "gain": 0.4}),
    "arm-laden": Case("arm", {"delay_ms": 130, "gain": 0.6, "payload_kg": 0.3, "backlash_rad": 0.02}),
    "agv-eager": Case("agv", {"delay_ms": 130, "gain": 3.0}),
    "agv-late": Case("agv", {"delay_ms": 200, "gain": 2.0, "friction": 3.0}),
    "agv-worn": Case("agv", {"wheel_radius_scale": 0.92, "payload_kg": 3.0}, pose_feed=True),
}
UNFITTABLE = {
    "arm-late-shoulder": Case("arm", {"joint_delay_ms": {"shoulder_pitch": 280}}),
    "agv-weak-wheel": Case("agv", {"joint_gain": {"left_wheel": 0.5}}),
}
CASES = FITTABLE | UNFITTABLE


def record(
    case: Case, policy: kilotick.Policy, seconds: float, folder: Path, seed: int = 0, explore: float = EXPLORE
) -> list[Path]:
    """Write logs of `seconds` in all, and the last stop. After a fault the next log begins."""
    logs: list[Path] = []
    while seconds >= 1:
        run_seed = 1000 * seed + len(logs)
        orders = Orders(random_goals=True, seed=run_seed, seconds=seconds, explore=explore)
        with case.rig(run_seed) as rig:
            if case.pose_feed:
                run = rig.run(policy, replace(orders, pose=rig.true_pose), rig.feed_pose)
            else:
                run = rig.run(policy, orders)
        logs.append(run.write_log(folder / f"explore-{run_seed}.mcap"))
        seconds -= len(run.rows) * case.robot.period_s
    return logs


def success_rate(
    case: Case, policy: kilotick.Policy, episodes: int, seed: int = 0, believed: kilotick.Robot | None = None
) -> float:
    """Score goals that `record` never draws, by the emulator's truth. A fault costs its episode.

    `believed` is the robot file to run with, such as a fitted one. The emulated plant stays the same.
    """
    left, successes, seeds = episodes, 0, count(2**32 + 1000 * seed)
    while left:
        with case.rig(run_seed := next(seeds), believed) as rig:
            run = rig.run(policy, Orders(random_goals=True, seed=run_seed, episodes=left))
        left -= min(left, run.score.episodes + bool(run.summary.stopped_by))
        successes += run.score.successes
    return successes / episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arm")
    parser.add_argument("agv")
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--only", default=",".join(CASES))
    options = parser.parse_args()
    for name in options.only.split(","):
        case = CASES[name]
        policy = kilotick.Policy(getattr(options, case.preset))
        with tempfile.TemporaryDirectory() as folder:
            logs = record(case, policy, options.seconds, Path(folder))
            started = time.process_time()
            report = kilotick.identify(case.robot, logs).report
        figures = {
            "fit_processor_s": round(time.process_time() - started, 1),
            "success_rate": success_rate(case, policy, options.episodes),
            "logs": report.logs,
            "fitted": {key: each.value for key, each in report.parameters.items()},
            "undetermined": report.undetermined,
            "position_error": [round(e["position"], 4) for e in (report.error_before, report.error_after)],
        }
        print(json.dumps({"case": name, "plant": case.plant, **figures}), flush=True)


if __name__ == "__main__":
    main()
