"""The tasks that a robot file can name."""

from controller.robot import Robot
from controller.tasks.dock import Dock
from controller.tasks.own import own_task
from controller.tasks.reach import Reach
from controller.tasks.task import Task as Task
from controller.tasks.track import Track
from firmware_bridge.errors import Refusal, suggest

TASKS: dict[str, type[Task]] = {"reach": Reach, "track": Track, "dock": Dock}


def make_task(robot: Robot) -> Task:
    name = robot.task.name
    if ":" in name:
        return own_task(robot)
    if name not in TASKS:
        raise Refusal(f"unknown task '{name}': {suggest(name, TASKS)}. Your own is named FILE.py:CLASS")
    return TASKS[name](robot)
