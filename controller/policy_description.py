"""The metadata by which a policy file explains itself."""

from typing import Any, Literal

import numpy as np

from controller.body import State
from controller.robot import Robot
from controller.robot_file import changed
from controller.tasks import Task, make_task
from controller.validation import Table
from firmware_bridge.errors import Refusal

FORMAT = 1
METADATA_KEY = "kilotick"
TASK_CHECKS = 4


class Signal(Table):
    name: str
    unit: str


class TaskCheck(Table):
    """What the task made of one state, goal and action when the policy was trained."""

    state: dict[Literal["position", "velocity", "effort", "applied", "pose"], list[float]]
    goal: list[float]
    action: list[float]
    result: list[float]


class PolicyDescription(Table):
    format: Literal[1] = 1
    observations: list[Signal]
    actions: list[Signal]
    action_low: list[float]
    action_high: list[float]
    action_scale: list[float]
    hidden: list[int]
    robot: Robot | None
    """Joints, limits, rate and task, with the kinematics as URDF. None for a Gymnasium environment."""
    env: str | None
    provenance: dict[str, Any]
    check_observations: list[list[float]]
    check_actions: list[list[float]]
    task_checks: list[TaskCheck]


def task_checks(robot: Robot) -> list[TaskCheck]:
    task, random = make_task(robot), np.random.default_rng(0)
    checks = []
    for _ in range(TASK_CHECKS):
        state = task.body.first_state(task.draw_start(random))
        velocity, effort, applied = random.uniform(-0.5, 0.5, (3, len(robot.joints)))
        state = state._replace(velocity=velocity, effort=effort, applied=applied)
        check = TaskCheck.model_validate(
            {
                "state": {name: value.tolist() for name, value in state._asdict().items()},
                "goal": task.draw_goal(random, state).tolist(),
                "action": random.uniform(task.action_low, task.action_high).tolist(),
                "result": [],
            }
        )
        checks.append(check.model_copy(update={"result": _result(task, check)}))
    return checks


def check_match(description: PolicyDescription, robot: Robot) -> None:
    """Refuse a robot that would show the policy something other than what it was trained on."""
    trained = description.robot
    if trained is None and description.env is None:
        raise Refusal("the policy names no robot: export it again with --robot")
    if trained is None:
        raise Refusal(
            f"the policy was trained on {description.env}, not on a robot: train it with a robot file"
        )
    for what, then, now in (
        ("task", trained.task.name, robot.task.name),
        ("joints", trained.joint_names, robot.joint_names),
        ("joint modes", [j.mode for j in trained.joints], [j.mode for j in robot.joints]),
        ("rate_hz", trained.rate_hz, robot.rate_hz),
    ):
        if then != now:
            raise Refusal(
                f"the policy was trained with {what} {then}, and the robot file has {now}: "
                "correct the robot file, or train again"
            )
    # Measuring one's own wheels makes odometry better, and the policy's inputs keep their meaning.
    if robot.base and trained.base:
        measures = trained.base.model_dump(include={"wheel_radius", "track_width"})
        robot = changed(robot, "the policy", base=robot.base.model_dump() | measures)
    task = make_task(robot)
    same_inputs = list(task.observations) == [signal.name for signal in description.observations]
    if not (same_inputs and passes(task, description.task_checks)):
        own = f"{robot.task.name}, " * (":" in robot.task.name)
        raise Refusal(
            f"the policy's check vectors fail: {own}the URDF, the tool or the [task] tolerances have changed "
            "since training. Restore them, or train again"
        )


def passes(task: Task, checks: list[TaskCheck]) -> bool:
    """Say whether `task` still makes of each state, goal and action what it did when `checks` were made."""
    sizes = len(task.goals), len(task.actions), len(task.observations) + len(task.robot.joints)
    return all(
        (len(check.goal), len(check.action), len(check.result)) == sizes
        and np.allclose(_result(task, check), check.result, atol=1e-6)
        for check in checks
    )


def _result(task: Task, check: TaskCheck) -> list[float]:
    """Go from joints to observation, and from action to joints, as the loop does."""
    last = State(**{name: np.array(check.state[name]) for name in check.state})
    state = task.body.next_state(
        last, last.position + 0.1 * last.velocity, last.velocity, last.effort, last.applied
    )
    observation, command = task.observe(state, np.array(check.goal)), task.command(np.array(check.action))
    return [*observation.tolist(), *command.tolist()]
