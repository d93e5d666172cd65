"""Finding and reading robot files."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from controller.body import make_body
from controller.robot import FORMAT, Robot, RobotFile
from controller.tasks import as_trained, make_task
from controller.urdf import Urdf
from controller.validation import check_format, read_limited, validate
from firmware_bridge.errors import Refusal, suggest

PRESETS = Path(__file__).with_name("presets")
PRESET_PREFIX = "preset:"
MAX_ROBOT_FILE_MB = 1
MAX_URDF_MB = 32


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def load_robot(robot: Robot | str | Path, *, trained_on: Robot | None = None) -> Robot:
    """Read a robot file, or a preset by its name.

    `trained_on` stands in for a URDF that is absent, so the robot's computer needs only the robot file
    and the policy. It also keeps the policy's inputs as they were, where joint limits have changed since.
    """
    if isinstance(robot, Robot):
        return as_trained(robot, trained_on)
    path = Path(robot)
    if not path.is_file() and str(robot).lower() in preset_names():
        path = preset_file(str(robot), ".toml")
    if not path.is_file():
        raise Refusal(f"there is no robot file at {robot}, and the presets are {', '.join(preset_names())}")
    content = read_limited(path, MAX_ROBOT_FILE_MB, "robot file")
    return as_trained(parse_robot(content, path, trained_on), trained_on)


def changed(robot: Robot, source: str, **changes: Any) -> Robot:
    """Return the robot with some top-level values replaced, checked as a file would be."""
    return validate(Robot, robot.model_dump() | changes, source).found_in(robot.folder)


def with_plant(robot: Robot, plant: Mapping[str, Any] | None) -> Robot:
    return changed(robot, "--plant", plant=robot.plant.model_dump() | dict(plant)) if plant else robot


def preset_file(name: str, suffix: str) -> Path:
    if name.lower() not in preset_names():
        raise Refusal(f"unknown preset '{name}': {suggest(name, preset_names())}")
    return PRESETS / f"{name.lower()}{suffix}"


def parse_robot(content: bytes, path: Path, trained_on: Robot | None = None) -> Robot:
    try:
        data = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Refusal(f"{path} is not UTF-8 text: save the robot file as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Refusal(f"{path} is not valid TOML: {error}") from None
    check_format(data.get("format"), FORMAT, path)
    described = validate(RobotFile, data, path)
    try:
        urdf = _read_urdf(described.urdf, path.parent, trained_on)
        ordered = urdf.base_first(described.joint_names)
        joints = tuple(sorted(described.joints, key=lambda joint: ordered.index(joint.name)))
        robot = Robot.model_validate(dict(described) | {"joints": joints, "urdf_xml": urdf.xml})
        robot = robot.found_in(path.parent.resolve())
        make_body(robot)
        make_task(robot)
    except Refusal as refusal:
        raise Refusal(f"{path}: {refusal}") from None
    return robot


def _read_urdf(reference: str, folder: Path, trained_on: Robot | None) -> Urdf:
    path = folder / reference
    if reference.startswith(PRESET_PREFIX):
        path = preset_file(reference.removeprefix(PRESET_PREFIX), ".urdf")
    if trained_on and not path.exists():
        return Urdf(trained_on.urdf_xml)
    return Urdf(read_limited(path, MAX_URDF_MB, "URDF"))
