"""Commands about a robot itself."""

import re
from pathlib import Path
from typing import Annotated

import typer

import kilotick
from kilotick.commands.options import Json, Plant, RobotArgument
from kilotick.commands.output import reporting


def init(
    source: Annotated[
        str, typer.Argument(metavar="PRESET|FILE", help="arm, agv, so101, hub-agv, or a URDF or xacro file.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The file to write.")] = Path("robot.toml"),
    task: Annotated[
        str | None, typer.Option(help="reach, track or dock. By default it suits the robot.")
    ] = None,
    rate: Annotated[float | None, typer.Option(help="Control rate in Hz.")] = None,
    bus: Annotated[str | None, typer.Option(help="dynamixel, feetech, odrive, zlac8015d or native.")] = None,
    servo: Annotated[str | None, typer.Option(metavar="MODEL", help="Use this model on every joint.")] = None,
    baud: Annotated[int | None, typer.Option(help="The baud rate that the motors are set to.")] = None,
    calibrated: Annotated[
        bool, typer.Option("--calibrated", help="Vouch for each joint's sign and zero.")
    ] = False,
    brakes: Annotated[
        bool, typer.Option("--brakes", help="Vouch that a brake holds each joint when torque is lost.")
    ] = False,
    tool: Annotated[str | None, typer.Option(metavar="LINK", help="The link that goes to the goal.")] = None,
    wheels: Annotated[
        str | None, typer.Option(metavar="LEFT,RIGHT", help="The joints of all the driven wheels.")
    ] = None,
    package: Annotated[
        list[str] | None, typer.Option(metavar="NAME=FOLDER", help="Where package://NAME is.")
    ] = None,
    arg: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A xacro argument.")] = None,
    skip_missing_meshes: Annotated[
        bool, typer.Option("--skip-missing-meshes", help="Go on without collision meshes that are absent.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a commented robot file to edit, from a preset or from your own URDF."""
    from controller.presets import write_preset
    from controller.rewire import Wiring
    from controller.robot_file import preset_names

    with reporting(as_json) as report:
        wiring = Wiring(bus, servo, baud, brakes)
        if source.lower() not in preset_names() and (Path(source).suffix or Path(source).exists()):
            robot = kilotick.import_urdf(
                source,
                out,
                task=task,
                rate_hz=rate,
                calibrated=calibrated,
                wiring=wiring,
                tool=tool,
                wheels=[name.strip() for name in wheels.split(",")] if wheels else (),
                packages=_pairs(package, "--package"),
                arguments=_pairs(arg, "--arg"),
                skip_missing_meshes=skip_missing_meshes,
            )
        elif tool or wheels or package or arg:
            raise kilotick.Refusal("--tool, --wheels, --package and --arg are for a URDF, not a preset")
        else:
            robot = write_preset(source, out, task, rate, calibrated, wiring)
        repairs = kilotick.check_robot(robot).repairs
        tip = f"tool {robot.tool}, " if robot.tool else ""
        summary = (
            f"Wrote {out}: {len(robot.joints)} joints, {tip}task {robot.task.name}, {robot.rate_hz:g} Hz."
        )
        result = {"robot": str(out), "joints": robot.joint_names, "repairs": repairs}
        report(result, "\n".join([summary, *_listed("Repairs", repairs)]))


def check(robot: RobotArgument, as_json: Json = False) -> None:
    """List a robot's mass, its limits, each repair made to its URDF, and the bus budget."""
    with reporting(as_json) as report:
        found = kilotick.check_robot(robot)
        width = max(map(len, [*found.joints, "joint"]))
        lines = [
            f"{found.name}: {found.mass_kg:.3f} kg, {len(found.joints)} joints",
            f"{'joint':{width}}  {'range':>20}  {'speed':>6}  {'accel':>6}  {'torque':>6}  servo",
        ]
        for joint in found.limits:
            span = (
                "endless"
                if None in (joint.lower, joint.upper)
                else f"{joint.lower:.3f} to {joint.upper:.3f} {joint.unit}"
            )
            motion = f"{joint.max_speed:6.3g}  {joint.max_acceleration:6.3g}  {joint.max_torque:6.4g}"
            lines.append(f"{joint.name:{width}}  {span:>20}  {motion}  {joint.servo}")
        lines += [
            f"Bus {bus.name}: {bus.protocol} at {bus.baud} baud takes {bus.wire_ms:.2f} ms of each "
            f"{1000 / found.rate_hz:.2f} ms tick."
            for bus in found.buses
        ]
        lines.append(f"The wire allows up to {found.max_rate_hz:g} Hz. An adapter's latency comes on top.")
        report(
            found,
            "\n".join([*lines, *_listed("Repairs", found.repairs), *_listed("Warnings", found.warnings)]),
        )


def emulate(
    robot: RobotArgument,
    port: Annotated[
        list[str] | None, typer.Option(metavar="DEVICE", help="Answer on this real port. Once for each bus.")
    ] = None,
    plant: Plant = None,
    fault: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[:JOINT][@SECONDS]", help="Play a fault, by default 1 s after torque comes on."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Play the robot's motors until Ctrl-C. Prints one port for each bus."""
    from threading import Event

    from controller.signals import on_signals
    from controller.validation import parse_assignments

    ended = Event()
    emulator = kilotick.Emulator(robot, parse_assignments(plant or []), serve=port or ())
    with emulator, on_signals(ended.set), reporting(as_json) as report:
        for words in fault or []:
            if not (parts := re.fullmatch(r"([^:@]+)(?::([^@]+))?(?:@(\d*\.?\d+))?", words)):
                raise kilotick.Refusal(f"--fault takes NAME[:JOINT][@SECONDS], not '{words}'")
            emulator.inject(parts[1], parts[2], float(parts[3] or 1))
        report({"ports": emulator.ports}, "\n".join(emulator.ports))
        while not ended.wait(1):
            emulator.truth()  # Raises if the emulator has died.


def _pairs(assignments: list[str] | None, flag: str) -> dict[str, str]:
    """The values stay text, whatever they look like."""
    for assignment in assignments or []:
        if "=" not in assignment:
            raise kilotick.Refusal(f"{flag} takes a name, '=' and a value, not '{assignment}'")
    return dict(assignment.split("=", 1) for assignment in assignments or [])


def _listed(title: str, items: list[str]) -> list[str]:
    return [f"{title}:", *(f"- {item}" for item in items)] if items else []
