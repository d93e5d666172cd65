"""An arm and a base on every bus that can drive them."""

from functools import cache

import numpy as np

from controller.rewire import rewired
from controller.robot_file import changed
from controller.tasks import make_task
from tests.support import constant_policy, preset

WIRINGS = {
    "arm-dynamixel": ("arm", None),
    "arm-feetech": ("so101", None),
    "arm-native": ("arm", ("native", None, 2_000_000)),
    "arm-odrive": ("arm", ("odrive", "odrive-s1", 921_600)),
    "base-dynamixel": ("agv", None),
    "base-zlac8015d": ("hub-agv", None),
    "base-native": ("agv", ("native", None, 2_000_000)),
    "base-odrive": ("agv", ("odrive", "odrive-v3", 115_200)),
}


@cache
def wired(name):
    """Return a policy and its robot. Only an ODrive arm has brakes, because it must."""
    body, wiring = WIRINGS[name]
    robot = preset(body)
    if wiring:
        robot = rewired(robot, *wiring)
        robot = changed(
            robot, "test", joints=[j.model_dump() | {"brake": name == "arm-odrive"} for j in robot.joints]
        )
    return constant_policy(robot, np.zeros(len(make_task(robot).actions))), robot
