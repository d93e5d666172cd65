"""The tasks that a robot file can name."""

from controller.robot import Robot
from controller.tasks.dock import Dock
from controller.tasks.fleet import Fleet
from controller.tasks.own import own_task
from controller.tasks.reach import Reach
from controller.tasks.task import Task as Task
from controller.tasks.track import Track
from firmware_bridge.errors import Refusal, suggest

TASKS: dict[str, type[Task]] = {"reach": Reach, "track": Track, "dock": Dock, "fleet": Fleet}


def make_task(robot: Robot) -> Task:
    name = robot.task.name
    if ":" in name:
        return own_task(robot)
    if name not in TASKS:
        raise Refusal(f"unknown task '{name}': {suggest(name, TASKS)}. Your own is named FILE.py:CLASS")
    return TASKS[name](robot)


def as_trained(robot: Robot, trained_on: Robot | None) -> Robot:
    """Return `robot`, with a task that shows the policy its joints against the ranges it was trained with.

    Calibration narrows an arm's limits. The guard must keep to the new ones, and the policy's inputs must
    keep their meaning.
    """
    if not trained_on or TASKS.get(robot.task.name) not in (Reach, Track):
        return robot
    ranges = _input_ranges(trained_on)
    if trained_on.joint_names != robot.joint_names or ranges == _input_ranges(robot):
        return robot
    return robot.model_copy(update={"task": robot.task.model_copy(update={"trained_ranges": ranges})})


def _input_ranges(robot: Robot) -> list[list[float]]:
    limits = [[joint.motor.lower, joint.motor.upper] for joint in robot.joints]
    return getattr(robot.task, "trained_ranges", None) or limits
