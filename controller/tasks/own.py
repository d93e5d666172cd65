"""A user's own task: loaded from the robot file's folder, tried out, and blamed for its own mistakes."""

import traceback
from collections.abc import Callable
from inspect import isabstract
from pathlib import Path
from typing import Any

import numpy as np

from controller.body import State
from controller.robot import Robot
from controller.tasks.task import MAX_OBSERVATIONS, Task
from controller.user_code import load_class
from firmware_bridge.errors import Fault, Refusal

ARRAY_METHODS = (
    "draw_start",
    "draw_goal",
    "observe",
    "reward",
    "success",
    "terminated",
    "command",
    "true_goal",
)
BATCH_ADVICE = "arrays may have leading batch axes, so index with ... and reduce over axis=-1"


def own_task(robot: Robot) -> Task:
    reference = robot.task.name
    if robot.folder is None:
        raise Refusal(
            f"the task is {reference!r}, and code is never loaded on a file's word: "
            "give the robot file that names it, as --robot or as train's ROBOT"
        )
    kind = load_class(str(robot.folder / reference))
    if not issubclass(kind, Task) or isabstract(kind):
        needed = ", ".join(sorted(Task.__abstractmethods__))
        raise Refusal(f"{reference} must be a subclass of kilotick.Task that defines {needed}")
    task: Task = _blamed(kind, reference, "__init__")(robot)
    _check_names(task, reference)
    for name in ARRAY_METHODS:
        setattr(task, name, _blamed(getattr(task, name), reference, name, np.asarray))
    for name in ("check_goal", "draw_path"):
        setattr(task, name, _blamed(getattr(task, name), reference, name))
    _try_out(task, reference)
    return task


def _blamed(
    method: Callable[..., Any], reference: str, name: str, convert: Callable[[Any], Any] = lambda value: value
) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            return convert(method(*arguments, **options))
        except (Refusal, Fault):
            raise
        except (Exception, SystemExit) as error:
            # No source is read here: the robot may be waiting to be stopped.
            filename = Path(reference.rpartition(":")[0]).name
            frames = traceback.walk_tb(error.__traceback__)
            lines = [line for frame, line in frames if Path(frame.f_code.co_filename).name == filename]
            place = f" on line {lines[-1]}" if lines else ""
            raise Refusal(f"{reference}.{name} raised {type(error).__name__}{place}: {error}") from error

    return call


def _check_names(task: Task, reference: str) -> None:
    if not hasattr(task, "settings"):
        raise Refusal(f"{reference}.__init__ must call super().__init__(robot)")
    for name in ("observations", "actions", "goals"):
        units = getattr(task, name, None)
        if not (
            isinstance(units, dict) and units and all(isinstance(w, str) for w in (*units, *units.values()))
        ):
            raise Refusal(f'{reference} must set {name} to each name with its unit, such as {{"x": "m"}}')
    if len(task.observations) > MAX_OBSERVATIONS:
        raise Refusal(
            f"{reference} has {len(task.observations)} observations, and the limit is {MAX_OBSERVATIONS}"
        )
    task.action_low, task.action_high = low, high = (
        _result(f"{reference}.action_low", np.asarray(task.action_low), (len(task.actions),)) * 1.0,
        _result(f"{reference}.action_high", np.asarray(task.action_high), (len(task.actions),)) * 1.0,
    )
    if not (low < high).all():
        raise Refusal(f"each of {reference}.action_low must be below its action_high")


def _try_out(task: Task, reference: str) -> None:
    """The loop asks about one robot and the simulator about many. Both must get the same answers."""
    random, joints = np.random.default_rng(0), len(task.robot.joints)
    cases = []
    for _ in range(2):
        start = _result(f"{reference}.draw_start", task.draw_start(random), (joints,))
        before = task.body.first_state(start * 1.0)
        goal = _result(f"{reference}.draw_goal", task.draw_goal(random, before), (len(task.goals),))
        speed = random.uniform(-0.5, 0.5, joints)
        after = task.body.next_state(before, start + 0.1 * speed, speed, speed, speed)
        cases.append((before, random.uniform(task.action_low, task.action_high), after, goal))
    befores, actions, afters, goals = zip(*cases, strict=True)
    batch = (_stacked(befores), np.array(actions), _stacked(afters), np.array(goals))
    for name, used, shape in (
        ("observe", slice(2, 4), (len(task.observations),)),
        ("command", slice(1, 2), (joints,)),
        ("reward", slice(4), ()),
        ("success", slice(2, 4), ()),
        ("terminated", slice(2, 4), ()),
    ):
        method, what = getattr(task, name), f"{reference}.{name}"
        alone = np.array([_result(what, method(*case[used]), shape) for case in cases])
        try:
            together = method(*batch[used])
        except Refusal as refusal:
            raise Refusal(f"{refusal}. That was for two robots at once: {BATCH_ADVICE}") from None
        if together.shape != alone.shape or not np.allclose(together, alone, atol=1e-6):
            raise Refusal(f"{what} answers differently for two robots at once: {BATCH_ADVICE}")
        if name in ("success", "terminated") and together.dtype != bool:
            raise Refusal(f"{what} must return True or False, not {together.dtype}")


def _stacked(states: tuple[State, ...]) -> State:
    return State(*map(np.array, zip(*states, strict=True)))


def _result(what: str, value: Any, shape: tuple[int, ...]) -> Any:
    if value.dtype.kind not in "biuf" or not np.isfinite(value).all():
        raise Refusal(f"{what} must give finite numbers, not {str(value.tolist())[:80]}")
    if value.shape != shape:
        raise Refusal(f"{what} gives an array shaped {value.shape}, and the task's names call for {shape}")
    return value
