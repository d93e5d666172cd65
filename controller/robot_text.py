"""Writing a robot file, with a comment on each key that a user is likely to change."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from controller.robot import Robot
from firmware_bridge.errors import Refusal

COMMENT_COLUMN = 33
NOTES = {
    "rate_hz": "a policy runs only at the rate it was trained for",
    "tool": "the URDF link that goes to the goal",
    "base.wheel_radius": "measure both: odometry is only as good as they are",
    "base.track_width": "difference of the sides' speeds / turn rate",
    "task.tolerance": "success: at rest, this near the goal",
    "task.centre": "goals lie in a shell around this point",
    "task.min_travel": "a random goal is at least this far from the tool",
    "task.goals_from_poses": "true: wherever a pose puts the tool; false: all of x >= 0",
    "task.joint_errors": "show the policy the error as each joint sees it",
    "task.limit_cost": "the reward lost by driving a joint to its limit",
    "task.posture_cost": "the reward leads the arm to a comfortable pose for each goal",
    "task.min_distance": "how far away a random goal is",
    "buses.baud": "must match the rate that the motors are set to",
    "joints.name": "as in the URDF",
    "joints.sign": "joint position = sign * (shaft position - zero)",
    "joints.calibrated": "`kilotick calibrate` confirms sign and zero",
    "joints.max_acceleration": "braking too",
    "joints.max_torque": "at the joint; newtons if it slides",
    "joints.counts_per_turn": "of the motor's encoder, for a board that cannot tell",
    "joints.brake": "a brake holds the joint when torque is lost",
    "safety.floor": "no joint, nor the tool, is driven below this height",
    "safety.tracking_error": "stop when a joint is this far from its goal",
    "safety.stall_s": "stop when a joint makes no progress for this long",
    "safety.start_pose": "the arm creeps here before the first episode",
    "safety.fence": "corners (x, y); the base starts at (0, 0), facing +x",
    "safety.require_realtime": "true: refuse to run without real-time priority",
    "randomisation": "How far the plant of each training episode strays, either way.",
    "randomisation.mass": "fraction of each link",
    "randomisation.delay_ms": "around plant.delay_ms, which is 10",
    "randomisation.sensor_noise": "largest standard deviation, in encoder steps",
    "training": "Any setting of `kilotick train --set`, such as hidden = [128, 128].",
}
ALWAYS_SHOWN = ("mode", "sign", "calibrated", "require_realtime")


def robot_text(robot: Robot, title: str) -> str:
    top = robot.model_dump(include={"format", "name", "urdf", "rate_hz", "tool"})
    units = "# Units are SI: metres, radians, seconds, newton metres. Paths are relative to this file."
    parts = [f"# {title}\n{units}\n{_lines('', top)}"]
    if robot.base:
        parts.append(_table("base", robot.base.model_dump()))
    parts.append(_table("task", robot.task.model_dump()))
    parts += [_table("[buses]", bus.model_dump()) for bus in robot.buses]
    for index, joint in enumerate(robot.joints):
        shown = {*joint.model_dump(exclude_defaults=True), *ALWAYS_SHOWN, *(() if robot.base else ("zero",))}
        if not joint.model.any_motor:
            shown.discard("counts_per_turn")
        parts.append(_table("[joints]", joint.model_dump(include=shown), commented=not index))
    shown = {*robot.safety.model_dump(exclude_defaults=True), *ALWAYS_SHOWN}
    shown |= {"fence"} if robot.base else {"floor", "tracking_error"}
    parts.append(_table("safety", robot.safety.model_dump(include=shown)))
    parts += [_table("randomisation", robot.randomisation.model_dump()), _table("training", robot.training)]
    return "\n".join(parts)


def write_new(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    check_unused(path)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)


def check_unused(path: Path) -> None:
    if path.exists():
        raise Refusal(f"{path} exists and may hold a calibration: choose another name")


def _table(header: str, values: Mapping[str, Any], commented: bool = True) -> str:
    name = header.strip("[]")
    above = f"# {NOTES[name]}\n" if name in NOTES else ""
    return f"{above}[{header}]\n{_lines(f'{name}.', values, commented)}"


def _lines(prefix: str, values: Mapping[str, Any], commented: bool = True) -> str:
    text = ""
    for key, value in values.items():
        if value is not None:
            line, note = f"{key} = {tomlkit.item(value).as_string()}", NOTES.get(prefix + key)
            text += f"{line:{COMMENT_COLUMN}} # {note}\n" if note and commented else f"{line}\n"
    return text
