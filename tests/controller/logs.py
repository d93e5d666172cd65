"""Logs for tests of what reads them."""

import tracemalloc
from functools import cache
from xml.sax.saxutils import quoteattr

import numpy as np
import tomlkit

from controller.log_writer import LogWriter
from controller.loop import Orders
from controller.orders import log_header
from controller.robot_file import PRESETS, changed, load_robot
from controller.tasks import make_task
from sim.virtual import VirtualRig
from tests.support import constant_policy, preset

OWN_TASK = """
import numpy as np
import kilotick


class Spin(kilotick.Task):
    goals = {"wheel_speed": "rad/s"}
    observations = {"left_error": "rad/s", "right_error": "rad/s"}

    def draw_goal(self, random, state):
        return random.uniform(1, 2, 1)

    def observe(self, state, goal):
        return goal - state.velocity

    def reward(self, before, action, after, goal):
        return -np.abs(goal - after.velocity).sum(-1)

    def success(self, state, goal):
        return np.abs(goal - state.velocity).max(-1) < 0.1
"""


def run_rows(robot, action):
    orders = Orders(random_goals=True, seed=0, episodes=2)
    return VirtualRig(robot).run(constant_policy(robot, action), orders).rows


@cache
def _short_run(name):
    robot = preset(name, task={"episode_seconds": 1.0})
    return robot, run_rows(robot, [0.6, -0.3, 0.3, -0.3, 0.3, 0.3, 0.6] if name == "arm" else [0.3, 0.2])


def short_run(name="arm"):
    """A robot, and the rows of two episodes of 50 transitions."""
    robot, rows = _short_run(name)
    return robot, rows.copy()


def repeated(rows, times):
    long = np.tile(rows, times)
    long["slot"] = np.arange(len(long))
    long["time_ns"] = long["slot"] * 20_000_000
    long["episode"] += np.repeat(np.arange(times, dtype="u4") * 3, len(rows))
    return long


def renamed(robot, name, joint_names):
    urdf = robot.urdf_xml
    for old, new in zip(robot.joint_names, joint_names, strict=False):
        urdf = urdf.replace(f'joint name="{old}"', f"joint name={quoteattr(new)}")
    names = [*joint_names, *robot.joint_names[len(joint_names) :]]
    joints = [joint.model_dump() | {"name": new} for joint, new in zip(robot.joints, names, strict=True)]
    return changed(robot, "test", name=name, joints=joints, urdf_xml=urdf)


def own_task_robot(folder):
    """Write a robot file whose task has a goal that is not a place, and return its path."""
    (folder / "spin.py").write_text(OWN_TASK)
    document = tomlkit.parse((PRESETS / "agv.toml").read_text())
    document.update(urdf="preset:agv", task={"name": "spin.py:Spin", "episode_seconds": 0.2})
    (folder / "robot.toml").write_text(tomlkit.dumps(document))
    return folder / "robot.toml"


def own_task_log(folder):
    robot = load_robot(path := own_task_robot(folder))
    return save(folder / "own.mcap", robot, run_rows(robot, [1.0, 1.0])), path


def save(path, robot, rows, shadow=False, stopped_by=None):
    with path.open("wb") as file:
        writer = LogWriter(file, rows.dtype, 50, log_header(make_task(robot), "0" * 64, True, shadow, 1.0))
        writer.write(rows)
        writer.finish({"stopped_by": stopped_by})
    return path


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
