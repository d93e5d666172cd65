"""How closely a `track` policy follows unseen paths through the emulated bus, by the simulator's truth.

python -m benchmarks.tracking POLICY [--paths 50] [--speed 0.1]
"""

import argparse
import json

import numpy as np

import kilotick
from controller.goals import tracker
from controller.orders import Orders
from controller.tasks import make_task
from controller.tasks.path import TimedPath
from sim.bench import Bench, rest_pose
from sim.virtual import VirtualRig

SECONDS = 5.0


def mean_square_error(policy: kilotick.Policy, robot: kilotick.Robot, path: TimedPath, seed: int) -> float:
    """Count every sample from the moment that the path's clock starts, with the tool at rest."""
    bench, times = Bench(robot, seed, record=True), np.linspace(0, SECONDS, 101)
    run = VirtualRig(robot, bench).run(policy, Orders(path=np.column_stack([times, path.at(times)[:, :3]])))
    if run.summary.stopped_by:
        raise SystemExit(f"path {seed}: {run.summary.stopped_by}")
    assert bench.recorder
    trace = bench.recorder.trace()
    bench.plant.close()
    since = trace.sampled_at - run.rows["time_ns"][run.rows["episode"] == 1][0] / 1e9
    during = (since >= 0) & (since <= SECONDS)
    return float(np.square(trace.pose[during] - path.at(since[during])[:, :3]).sum(-1).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy")
    parser.add_argument("--paths", type=int, default=50)
    parser.add_argument("--speed", type=float, default=0.1)
    options = parser.parse_args()
    policy = kilotick.Policy(options.policy)
    robot = policy.description.robot
    assert robot
    task = tracker(make_task(robot))
    at_rest = task.body.first_state(rest_pose(robot))
    # A tool outside the region gets a path that starts at a random goal.
    far_away = at_rest._replace(pose=np.full(3, 1e3))
    for name, state in (("from the tool", at_rest), ("from anywhere", far_away)):
        errors = []
        for seed in range(options.paths):
            path = task.draw_path(np.random.default_rng([1, seed]), state, SECONDS, options.speed)
            errors.append(mean_square_error(policy, robot, path, seed))
        squares = {"rms_mm": np.mean(errors), "median_mm": np.median(errors), "worst_mm": max(errors)}
        figures = {key: round(1000 * float(square) ** 0.5, 1) for key, square in squares.items()}
        print(json.dumps({"paths": name, **figures, "over_5_mm": sum(error > 0.005**2 for error in errors)}))


if __name__ == "__main__":
    main()
