"""Commands for the first hour with real motors."""

from __future__ import annotations

import math
import os
import select
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import kilotick
from kilotick.commands.options import Json, Ports, RobotArgument
from kilotick.commands.output import progress, reporting

if TYPE_CHECKING:
    from controller.bringup.doctor import Diagnosis
    from controller.bringup.mounting import Mounting
    from controller.bringup.scan import FoundBus

SAMPLE_EVERY_S = 0.02
NOTHING_FOUND = (
    "No motor answered. Check the motors' own power supply, the cable, and that no two share an id."
)


def scan(
    device: Annotated[str, typer.Argument(metavar="DEVICE", help="A serial port.")],
    bus: Annotated[str | None, typer.Option(help="Try only this protocol.")] = None,
    baud: Annotated[int | None, typer.Option(help="Try only this baud rate.")] = None,
    exhaustive: Annotated[bool, typer.Option("--all", help="Go on after the first answer.")] = False,
    as_json: Json = False,
) -> None:
    """Find the protocol, baud rate and motors on a port. Writes nothing to them."""
    from controller.bringup import scan as scanning
    from firmware_bridge.link import SerialLink

    with reporting(as_json) as report:
        pairs = scanning.candidates(bus, baud)
        with progress("scan") as update:
            buses = scanning.scan(partial(SerialLink, device), pairs, exhaustive, update)
        report({"port": device, "buses": buses}, "\n".join(map(_found, buses)) or NOTHING_FOUND)
    raise typer.Exit(0 if buses else 1)


def calibrate(
    robot: Annotated[
        Path, typer.Argument(metavar="ROBOT", help="The robot file, which is changed in place.")
    ],
    port: Ports = None,
    from_lerobot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Import a LeRobot calibration. Nothing has to be moved."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before torque goes off.")] = False,
    write_eeprom: Annotated[
        bool, typer.Option("--write-eeprom", help="Re-centre, without asking, a servo that needs it.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Find each joint's sign, zero and travel, with torque off, and record them in the robot file."""
    from controller.bringup.calibrate import calibrate_by_hand, calibrate_from_lerobot
    from controller.bringup.connection import opened

    with reporting(as_json) as report:
        described = kilotick.load_robot(robot)
        if not robot.is_file():
            raise kilotick.Refusal(f"{robot} is a preset: first run `kilotick init {robot} -o robot.toml`")
        with ExitStack() as stack:
            links = [] if from_lerobot and not port else stack.enter_context(opened(described, port or []))
            if from_lerobot:
                joints = calibrate_from_lerobot(described, robot, from_lerobot, links)
            else:
                joints = calibrate_by_hand(described, robot, links, _Console(), yes, write_eeprom)
        ending = f"Wrote {robot}."
        if not port:
            ending += " The joints stay unconfirmed until --port lets the servos be compared with the file."
        elif not from_lerobot:
            ending += " Torque is off."
        report({"robot": str(robot), "joints": joints}, "\n".join([*map(_mounted, joints), ending]))


def doctor(
    robot: RobotArgument,
    port: Ports = None,
    write_eeprom: Annotated[
        bool, typer.Option("--write-eeprom", help="Mend the servos' stored settings. Needs torque off.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Measure the link and the host, and give the highest safe rate. Moves nothing."""
    from controller.bringup.connection import opened
    from controller.bringup.doctor import diagnose
    from controller.realtime import enter_realtime

    with reporting(as_json) as report:
        described = kilotick.load_robot(robot)
        with opened(described, port or []) as links:
            diagnosis = diagnose(described, links, enter_realtime(), write_eeprom)
        report(diagnosis, _diagnosed(diagnosis))
    raise typer.Exit(0 if diagnosis.passed else 1)


class _Console:
    """Reads the descriptor itself, because a line in Python's buffer is invisible to select."""

    def agrees(self, question: str) -> bool:
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        return self._line().strip().lower() in (b"y", b"yes")

    def does(self, instruction: str) -> Iterator[None]:
        print(f"{instruction} Then press Enter. ", end="", file=sys.stderr, flush=True)
        while not select.select([sys.stdin], [], [], SAMPLE_EVERY_S)[0]:
            yield
        if not self._line():
            raise kilotick.Refusal("the input ended, so the robot file is unchanged: calibrate at a terminal")

    def _line(self) -> bytes:
        line = b""
        while not line.endswith(b"\n") and (byte := os.read(sys.stdin.fileno(), 1)):
            line += byte
        return line


def _found(bus: FoundBus) -> str:
    lines = [f"{bus.protocol} at {bus.baud} baud"]
    for motor in bus.motors:
        readings = [
            f"{value:g} {unit}" for value, unit in ((motor.volts, "V"), (motor.celsius, "C")) if value
        ]
        lines.append(f"  id {motor.id:<4}" + "  ".join([motor.model, *readings]))
    return "\n".join(lines)


def _mounted(joint: Mounting) -> str:
    line = f"{joint.name}: sign {joint.sign:+d}"
    if joint.travel:
        line += f", zero {joint.zero:.4f}, limits {joint.lower} to {joint.upper}"
        line += f", travel {math.degrees(joint.travel):.0f} degrees"
    return line + "".join(f"\n  {note}" for note in joint.notes)


def _diagnosed(diagnosis: Diagnosis) -> str:
    lines = []
    for bus in diagnosis.buses:
        trips = ", ".join(f"{key} {value:.0f} us" for key, value in bus.round_trip_us.items())
        timer = "none" if bus.latency_timer_ms is None else f"{bus.latency_timer_ms} ms"
        delay = "" if bus.return_delay_us is None else f", return delay {bus.return_delay_us:g} us"
        lines += [
            f"Bus {bus.name} on {bus.port}: round trip {trips}, {bus.lost} lost.",
            f"  USB latency timer {timer}{delay}, {'echo' if bus.echo else 'no echo'}.",
        ]
    lines.append(f"Real time: {diagnosis.realtime}.")
    for finding in diagnosis.findings:
        lines += [
            f"{'FAIL' if finding.blocking else 'Note'}: {finding.problem}.",
            f"  Remedy: {finding.remedy}",
        ]
    rates = (
        f"the highest safe rate is {diagnosis.max_rate_hz} Hz, and the robot file asks {diagnosis.rate_hz:g}"
    )
    return "\n".join([*lines, f"{'PASS' if diagnosis.passed else 'FAIL'}: {rates} Hz."])
