"""Testing your own policy against emulated motors. The `emulated_robot` fixture comes with kilotick.

POLICY=policy.onnx ROBOT=robot.toml pytest test_my_robot.py
"""

import os
import time

import kilotick

POLICY, ROBOT = os.environ.get("POLICY", "policy.onnx"), os.environ.get("ROBOT", "robot.toml")


def test_the_robot_stops_when_a_motor_falls_silent(emulated_robot, tmp_path):
    motors = emulated_robot(ROBOT)
    joint = motors.robot.joint_names[-1]
    with kilotick.Controller(
        POLICY, ROBOT, motors, random_goals=True, log=tmp_path / "log.mcap"
    ) as controller:
        time.sleep(0.5)
        motors.inject("silent-motor", joint)
        assert controller.wait(timeout=20)
    assert joint in controller.result().stopped_by
    time.sleep(0.5)
    assert abs(motors.truth().velocity).max() < 0.05
