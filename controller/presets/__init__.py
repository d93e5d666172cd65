"""Starting a robot file from one of the robots that ship with the package."""

import json
import re
from pathlib import Path

from controller.drives import check_rate_fits
from controller.robot import Robot
from controller.robot_file import parse_robot, preset_file
from firmware_bridge.errors import Refusal


def write_preset(
    name: str, path: Path, task: str | None = None, **values: str | float | bool | None
) -> Robot:
    """Write a preset's commented file, with each key in `values` set wherever it stands. None keeps a key."""
    text = preset_file(name, ".toml").read_text("utf-8")
    places = {f"(?m)(?<=^{key} = )": value for key, value in values.items()} | {
        r"(?<=\[task\]\nname = )": task
    }
    for place, value in places.items():
        if value is not None:
            text = re.sub(place + r"\S+", json.dumps(value).replace("\\", r"\\"), text)
    robot = parse_robot(text.encode(), path)
    check_rate_fits(robot)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise Refusal(f"{path} exists and may hold a calibration: choose another name") from None
    return robot
