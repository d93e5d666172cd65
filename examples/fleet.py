"""Send emulated bases to their docks, each in its own loop: python examples/fleet.py POLICY ROBOT

On real bases, each computer runs one Controller, and a camera or the bases' own localisation gives the poses.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import combinations

import numpy as np

import kilotick

STARTS = [(-0.9, 0.0, 0.0), (0.5, -0.8, 2.1), (0.4, 0.9, -2.1)]
DOCKS = [(0.9, 0.1, 0.0), (-0.4, 0.8, 2.1), (-0.5, -0.7, -2.1)]
FEED_EVERY_S = 0.04


def on_the_floor(start, motors):
    """An emulated base counts from where it starts."""
    x, y, heading = motors.truth().pose
    place = complex(*start[:2]) + complex(x, y) * np.exp(1j * start[2])
    return np.array([place.real, place.imag, start[2] + heading])


def main(policy, robot, seconds=20):
    with ExitStack() as stack:
        emulators = [stack.enter_context(kilotick.Emulator(robot)) for _ in STARTS]
        bases = []
        for motors, start, dock in zip(emulators, STARTS, DOCKS, strict=True):
            bases.append(kilotick.Controller(policy, robot, motors, pose=start, goal=dock, log=False))
            stack.callback(bases[-1].stop)

        def feed():
            """This raises Fault once any base has stopped, which stops the others."""
            poses = list(map(on_the_floor, STARTS, emulators))
            for index, base in enumerate(bases):
                base.set_pose(poses[index], others=poses[:index] + poses[index + 1 :])
            return poses

        poses, closest = feed(), np.inf
        # Arming takes a moment, and the feed of a base that is already moving must not pause for it.
        threads = stack.enter_context(ThreadPoolExecutor())
        for base in bases:
            threads.submit(base.start)
        while bases[0].status.seconds < float(seconds):
            time.sleep(FEED_EVERY_S)
            poses = feed()
            closest = min(closest, *(np.linalg.norm((a - b)[:2]) for a, b in combinations(poses, 2)))
    for pose, dock in zip(poses, DOCKS, strict=True):
        print(f"{dock}: the base is {np.linalg.norm((pose - dock)[:2]) * 1000:.0f} mm away")
    print(f"No two centres came closer than {closest:.2f} m")


if __name__ == "__main__":
    main(*sys.argv[1:])
