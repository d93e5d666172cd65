"""From a URDF or xacro file to a robot file, and beside it a plain URDF that needs no other file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from controller.drives import check_rate_fits
from controller.files import replacing
from controller.rewire import Wiring
from controller.robot import Robot
from controller.robot_file import changed, parse_robot
from controller.robot_text import check_unused, robot_text, write_new
from controller.tasks import make_task
from firmware_bridge.errors import Refusal
from sim.importer.arm import describe_arm
from sim.importer.base import describe_base, find_wheels
from sim.importer.draft import Draft
from sim.importer.inertia import repair_inertia
from sim.importer.shapes import replace_meshes
from sim.importer.source import Packages, read_source

REPAIRED_SUFFIX = ".repaired.urdf"


def import_urdf(
    source: str | Path,
    out: str | Path,
    *,
    task: str | None = None,
    rate_hz: float | None = None,
    calibrated: bool = False,
    wiring: Wiring | None = None,
    tool: str | None = None,
    wheels: Sequence[str] = (),
    packages: Mapping[str, str | Path] | None = None,
    arguments: Mapping[str, str] | None = None,
    skip_missing_meshes: bool = False,
) -> Robot:
    """Write the robot file `out`. Without `tool` or `wheels`, a robot that has wheels is a base."""
    source, out = Path(source), Path(out)
    repaired = out.with_suffix(REPAIRED_SUFFIX)
    check_unused(out)
    if repaired.resolve() == source.resolve():
        raise Refusal(f"{source} would be overwritten: choose another name for the robot file")
    if tool and wheels:
        raise Refusal("give --tool for an arm or --wheels for a base, not both")
    kind = (task or "").strip().lower()
    search = Packages(source, packages or {})
    draft = Draft(
        read_source(source, search, arguments or {}), repaired, rate_hz, wiring or Wiring(), calibrated
    )
    replace_meshes(draft, search, skip_missing_meshes)
    repair_inertia(draft)
    if wheels or kind == "dock" or (not tool and kind not in ("reach", "track") and find_wheels(draft.urdf)):
        robot = describe_base(draft, wheels)
    else:
        robot = describe_arm(draft, tool)
    if task:
        robot = changed(robot, "--task", task=robot.task.model_dump() | {"name": task})
    check_rate_fits(robot)
    text = robot_text(robot, "`kilotick check` lists what was repaired and guessed in making this file.")
    make_task(robot.found_in(out.parent))
    with replacing(repaired) as file:
        file.write(draft.finished_xml().encode())
    robot = parse_robot(text.encode(), out)
    write_new(out, text)
    return robot
