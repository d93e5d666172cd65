"""Words that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ROBOT_HELP = "A robot file, or a preset such as arm or agv."

RobotArgument = Annotated[str, typer.Argument(metavar="ROBOT", help=ROBOT_HELP)]
PolicyArgument = Annotated[Path, typer.Argument(metavar="POLICY", help="A file that `export` wrote.")]
Json = Annotated[
    bool, typer.Option("--json", help="Print one JSON object, and nothing else, on standard output.")
]
Ports = Annotated[
    list[str] | None, typer.Option("--port", metavar="DEVICE", help="A serial port. Once for each bus.")
]
Emulate = Annotated[bool, typer.Option("--emulate", help="Start emulated motors in place of --port.")]
Plant = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=VALUE",
        help="Make the simulated robot differ: payload_kg, delay_ms, gain, friction, "
        "backlash_rad, wheel_radius_scale, joint_gain, joint_delay_ms.",
    ),
]
Env = Annotated[str | None, typer.Option(help="A Gymnasium environment: ID, module:ID or FILE.py:CLASS.")]
Algorithm = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="td3 (the default), sac-td3, ppo-twin, dqn-twin, or plain sac, ppo, dqn."
    ),
]
Recipe = Annotated[
    str | None, typer.Option(metavar="NAME", help="fast (the default), paper, guarded or ddpg.")
]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A training setting.")]
OwnRobot = Annotated[
    str | None, typer.Option("--robot", help="The robot file, if it names a task of your own.")
]
