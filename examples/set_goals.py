"""Steer an emulated arm from Python: python examples/set_goals.py POLICY [ROBOT]

For a real arm, pass its port, such as "/dev/ttyUSB0", in place of the emulator.
"""

import sys

import numpy as np

import kilotick

GOALS = [(0.35, 0.1, 0.3), (0.35, -0.1, 0.3)]
SECONDS_EACH = 2.0


def main(policy, robot="arm"):
    with kilotick.Emulator(robot) as motors, kilotick.Controller(policy, robot, motors, log=False) as arm:
        for goal in GOALS:
            arm.set_goal(goal)
            if arm.wait(SECONDS_EACH):
                break
            distance = np.linalg.norm(arm.status.state.pose - goal)
            print(f"{goal}: the tool is {distance * 1000:.1f} mm away")
        try:
            arm.set_goal((2.0, 0.0, 0.3))
        except (kilotick.Refusal, kilotick.Fault) as reason:
            print(f"Not sent: {reason}")
    return arm.result().stopped_by


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
