"""The tasks that a robot file can name."""

from controller.robot import Robot
from controller.tasks.dock import Dock
from controller.tasks.reach import Reach
from controller.tasks.task import Task as Task
from firmware_bridge.errors import Refusal, suggest

TASKS: dict[str, type[Task]] = {"reach": Reach, "dock": Dock}


def make_task(robot: Robot) -> Task:
    name = robot.task.name
    if name not in TASKS:
        raise Refusal(f"unknown task '{name}': {suggest(name, TASKS)}")
    return TASKS[name](robot)
