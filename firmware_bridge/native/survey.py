"""Whether a board, as it describes itself, can do what the robot file asks."""

from typing import NamedTuple

from firmware_bridge.driver import LARGEST_SAG
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Motor
from firmware_bridge.native import codec
from firmware_bridge.native.codec import Drive, Limits, Message


class Description(NamedTuple):
    allowed: Limits
    faults: int
    centivolts: int
    celsius: int


def described(hello: Message, port: str) -> list[Description]:
    if hello.body[:1] != bytes([codec.VERSION]):
        raise Refusal(
            f"the board on {port} speaks version {int.from_bytes(hello.body[:1])} of the native protocol, "
            f"and this kilotick speaks version {codec.VERSION}: rebuild its firmware from this package"
        )
    stride = codec.LIMITS.size + codec.CONDITION.size
    if len(hello.body) != 1 + hello.joints * stride:
        raise Refusal(f"the board on {port} does not describe its {hello.joints} joints: mend its firmware")
    return [
        Description(
            Limits(*codec.LIMITS.unpack_from(hello.body, at)),
            *codec.CONDITION.unpack_from(hello.body, at + codec.LIMITS.size),
        )
        for at in range(1, len(hello.body), stride)
    ]


def wanted_limits(motor: Motor) -> Limits:
    lower, upper = sorted(motor.zero + motor.sign * end for end in (motor.lower, motor.upper))
    values = (lower, upper, motor.max_speed, motor.max_torque)
    return Limits(codec.MODES[motor.mode], *map(codec.saturated, values))


def check_joint(motor: Motor, description: Description, drive: Drive) -> None:
    if description.faults & codec.SILENT:
        raise Refusal(f"the board gets no answer from {motor}: check motor power and its encoder's cable")
    if description.faults:
        alarms = codec.alarms_in(description.faults)
        raise Refusal(f"{motor} reports an alarm ({alarms}): remove the cause, then restart the board")
    _check_limits(motor, description.allowed)
    gap = abs(drive.goal - drive.position) / codec.ONE
    if drive.mode == codec.POSITION and gap > LARGEST_SAG:
        raise Refusal(f"{motor} has torque on and is {gap:.2f} rad from its goal: free it, or let it arrive")


def _check_limits(motor: Motor, allowed: Limits) -> None:
    wanted = wanted_limits(motor)
    if not allowed.modes & wanted.modes:
        raise Refusal(f"the board has no {motor.mode} mode for {motor}: choose another mode")
    if motor.mode == "torque" and not allowed.modes & codec.POSITION:
        raise Refusal(f"the board has no position mode to hold {motor} after a stop: add one to its firmware")
    if wanted.lower < allowed.lower or wanted.upper > allowed.upper:
        raise Refusal(
            f"the board keeps the shaft of {motor} within {_si(allowed.lower)} to {_si(allowed.upper)} "
            f"rad, and the robot file needs {_si(wanted.lower)} to {_si(wanted.upper)}: correct its zero, "
            "narrow its lower and upper, or widen the limits in the firmware"
        )
    for key in ("max_speed", "max_torque"):
        if getattr(wanted, key) > getattr(allowed, key):
            raise Refusal(
                f"the board allows {motor} a {key} of {_si(getattr(allowed, key))}, and the robot file asks "
                f"for {_si(getattr(wanted, key))}: lower it, or raise the limit in the firmware"
            )


def _si(counts: int) -> str:
    return f"{counts / codec.ONE:g}"
