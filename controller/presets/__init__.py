"""Starting a robot file from one of the robots that ship with the package."""

import json
import re
from pathlib import Path

from controller.drives import check_rate_fits
from controller.rewire import Wiring
from controller.robot import Robot
from controller.robot_file import parse_robot, preset_file
from controller.robot_text import robot_text, write_new


def write_preset(
    name: str,
    path: Path,
    task: str | None = None,
    rate_hz: float | None = None,
    calibrated: bool = False,
    wiring: Wiring | None = None,
) -> Robot:
    """Write a preset's commented file. What is None stays as the preset has it."""
    wiring = wiring or Wiring()
    text = preset_file(name, ".toml").read_text("utf-8")
    text = _with(text, r"(?<=\[task\]\nname = )", task)
    text = _with(text, "(?<=^rate_hz = )", rate_hz)
    text = _with(text, "(?<=^calibrated = )", calibrated)
    if wiring.changes(robot := parse_robot(text.encode(), path)):
        text = robot_text(wiring.apply(robot), f"The {robot.name} preset on {wiring.model.name} drives.")
    else:
        text = _with(text, "(?<=^baud = )", wiring.baud)
    robot = parse_robot(text.encode(), path)
    check_rate_fits(robot)
    write_new(path, text)
    return robot


def _with(text: str, place: str, value: object) -> str:
    return text if value is None else re.sub(rf"(?m){place}\S+", lambda _: json.dumps(value), text)
