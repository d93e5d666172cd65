"""Commands about a robot itself."""

import re
from pathlib import Path
from typing import Annotated

import typer

import kilotick
from kilotick.commands.options import Json, Plant, RobotArgument
from kilotick.commands.output import reporting


def init(
    preset: Annotated[str, typer.Argument(metavar="PRESET", help="arm, agv, so101 or hub-agv.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The file to write.")] = Path("robot.toml"),
    task: Annotated[str | None, typer.Option(help="The task, if not the preset's own.")] = None,
    rate: Annotated[float | None, typer.Option(help="Control rate in Hz.")] = None,
    bus: Annotated[str | None, typer.Option(help="The protocol, if not the preset's own.")] = None,
    servo: Annotated[str | None, typer.Option(metavar="MODEL", help="Use this model on every joint.")] = None,
    baud: Annotated[int | None, typer.Option(help="The baud rate that the motors are set to.")] = None,
    calibrated: Annotated[
        bool, typer.Option("--calibrated", help="Vouch for each joint's sign and zero.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a commented robot file to edit."""
    from controller.presets import write_preset

    with reporting(as_json) as report:
        robot = write_preset(
            preset, out, task=task, rate_hz=rate, protocol=bus, servo=servo, baud=baud, calibrated=calibrated
        )
        result = {"robot": str(out), "joints": robot.joint_names}
        report(
            result, f"Wrote {out}: {len(robot.joints)} joints, task {robot.task.name}, {robot.rate_hz:g} Hz."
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
