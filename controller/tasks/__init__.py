"""The tasks that a robot file can name."""

from inspect import isabstract
from pathlib import Path

from controller.robot import Robot
from controller.tasks.dock import Dock
from controller.tasks.reach import Reach
from controller.tasks.task import Task as Task
from controller.user_code import load_class
from firmware_bridge.errors import Refusal, suggest

TASKS: dict[str, type[Task]] = {"reach": Reach, "dock": Dock}


def make_task(robot: Robot) -> Task:
    name = robot.task.name
    if ":" in name:
        return _own_task(name, robot.folder)(robot)
    if name not in TASKS:
        raise Refusal(f"unknown task '{name}': {suggest(name, TASKS)}")
    return TASKS[name](robot)


def _own_task(reference: str, folder: Path | None) -> type[Task]:
    if folder is None:
        raise Refusal(f"the task is {reference}, and code is never loaded on a file's word: pass --robot")
    task = load_class(str(folder / reference))
    if not issubclass(task, Task) or isabstract(task):
        needed = ", ".join(sorted(Task.__abstractmethods__))
        raise Refusal(f"{reference} must be a subclass of kilotick.Task that defines {needed}")
    return task
