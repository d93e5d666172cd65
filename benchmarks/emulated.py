"""Score a policy through the production loop and its bus's own bytes, on a virtual clock.

python -m benchmarks.emulated POLICY [--robot FILE] [--episodes 100]

Each base of a fleet has a loop and an emulator of its own. They keep step, and hear of each other's poses.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier, BrokenBarrierError

import numpy as np

import kilotick
from benchmarks.plants import Case, success_rate
from controller.body import relative_pose
from controller.feeds import Reading
from controller.orders import Orders
from controller.tasks import make_task
from sim.bench import Bench
from sim.fleet import fleet_size
from sim.virtual import VirtualRig


def fleet_episode(policy: kilotick.Policy, robot: kilotick.Robot, seed: int) -> list[tuple[bool, bool]]:
    """Return, for each base, whether it docked and whether it collided."""
    task = make_task(robot)
    starts, docks = task.draw_layout(np.random.default_rng([seed, 2]))
    poses, collided = starts.copy(), np.zeros(len(starts), dtype=bool)
    heard = poses.copy()

    def share() -> None:
        heard[:] = poses
        collided[(task.gaps(poses, poses) < 0).sum(-1) > 1] = True

    step = Barrier(len(starts), share)
    rigs = [VirtualRig(robot, Bench(robot, seed * len(starts) + index)) for index in range(len(starts))]

    def drive(index: int) -> bool:
        floor = relative_pose(np.zeros(3), starts[index])
        rig = rigs[index]

        def feed(row: np.void) -> None:
            poses[index] = relative_pose(rig.bench.truth(moment := int(row["time_ns"])).pose, floor)
            try:
                step.wait()
            except BrokenBarrierError:
                return
            rig.loop.pose_feed.give(Reading(np.roll(heard, -index, 0).ravel(), moment))

        orders = Orders(goal=docks[index], pose=starts[index], episodes=1)
        try:
            run = rig.run(kilotick.Policy(policy.content), orders, feed)
        finally:
            step.abort()
        return bool(run.score.successes) and not run.summary.stopped_by

    with ThreadPoolExecutor(len(starts)) as threads:
        docked = list(threads.map(drive, range(len(starts))))
    for rig in rigs:
        rig.bench.plant.close()
    return list(zip(docked, collided.tolist(), strict=True))


def measure(policy: kilotick.Policy, robot: kilotick.Robot, episodes: int) -> dict:
    if (size := fleet_size(robot)) == 1:
        return {
            "episodes": episodes,
            "success_rate": success_rate(Case(robot, {}, patient=False), policy, episodes),
        }
    docked, collided = np.concatenate(
        list(map(partial(fleet_episode, policy, robot), range(-(-episodes // size))))
    ).T
    return {
        "episodes": len(docked),
        "success_rate": float((docked & ~collided).mean()),
        "collision_rate": float(collided.mean()),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", type=kilotick.Policy)
    parser.add_argument("--robot", help="by default, the one that the policy was trained on")
    parser.add_argument("--episodes", type=int, default=100)
    options = parser.parse_args()
    robot = kilotick.load_robot(options.robot or options.policy.description.robot)
    print(json.dumps(measure(options.policy, robot, options.episodes)))
