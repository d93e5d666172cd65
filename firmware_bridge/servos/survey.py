"""Whether a servo's control table lets it do what the robot file asks."""

from collections.abc import Sequence
from typing import NamedTuple

from firmware_bridge.driver import LARGEST_SAG
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Motor, ServoModel
from firmware_bridge.servos.registers import TICKS_PER_TURN, ControlTable, Register

LIMIT_KEYS = {"position": "lower and upper", "velocity": "max_speed", "torque": "max_torque"}


class Setting(NamedTuple):
    """Something in a servo's EEPROM that should be otherwise."""

    motor: Motor
    register: Register
    wanted: int
    name: str
    effect: str


def goal_counts(motor: Motor, command: float) -> float:
    """Return a command in joint units as steps of the servo's model, before rounding."""
    zero = motor.zero if motor.mode == "position" else 0.0
    return (zero + motor.sign * command) / motor.model.command_step(motor.mode)


def model_name(models: Sequence[ServoModel], number: int) -> str:
    return next((model.name for model in models if model.number == number), f"model {number}")


def alarm_names(table: ControlTable, bits: int) -> str:
    return ", ".join(name for bit, name in table.HARDWARE_ERRORS.items() if bits & bit) or f"code {bits}"


def position_range(table: ControlTable, content: bytes) -> tuple[int, int]:
    """Return the lowest and highest goal within one turn that the servo takes."""
    low, high = table.MIN_POSITION.unpack(content), table.MAX_POSITION.unpack(content)
    # Two zeros switch the limits off.
    return (low, min(high, TICKS_PER_TURN - 1)) if low or high else (0, TICKS_PER_TURN - 1)


def check_range(motor: Motor, low: int, high: int) -> None:
    """Refuse a servo that would silently drop or clip some of our goals."""
    largest = motor.max_speed if motor.mode == "velocity" else motor.max_torque
    wanted = (motor.lower, motor.upper) if motor.mode == "position" else (-largest, largest)
    needed = sorted(round(goal_counts(motor, end)) for end in wanted)
    if needed[0] < low or needed[1] > high:
        raise Refusal(
            f"{motor} accepts {motor.mode} goals from {low} to {high}, and the robot file needs {needed[0]} "
            f"to {needed[1]}: narrow its {LIMIT_KEYS[motor.mode]}, or widen the limit stored in the servo"
            + (". `kilotick calibrate` fits the two together" if motor.mode == "position" else "")
        )


def check_servo(table: ControlTable, motor: Motor, content: bytes) -> None:
    """Refuse a servo that is in alarm, has too narrow a range, or is busy with something else."""
    if alarms := table.HARDWARE_ERROR.unpack(content):
        raise Refusal(
            f"{motor} reports a hardware error ({alarm_names(table, alarms)}): "
            "remove the cause, then cycle its power"
        )
    if motor.mode == "position":
        check_range(motor, *position_range(table, content))
    if table.TORQUE_ENABLE.unpack(content):
        _check_holding(table, motor, content)


def _check_holding(table: ControlTable, motor: Motor, content: bytes) -> None:
    mode = table.OPERATING_MODE.unpack(content)
    holds_position = mode == table.OPERATING_MODES["position"]
    # A stop leaves joints in torque mode holding their position, so that is how the next run finds them.
    if mode != table.OPERATING_MODES[motor.mode] and not (motor.mode == "torque" and holds_position):
        raise Refusal(
            f"{motor} has torque on in operating mode {mode}, and {motor.mode} mode needs torque off "
            "first: support the robot and cycle the motors' power"
        )
    gap = abs(table.GOAL_POSITION.unpack(content) - table.PRESENT_POSITION.unpack(content))
    if holds_position and gap * motor.model.position_step > LARGEST_SAG:
        raise Refusal(f"{motor} has torque on and is {gap} ticks from its goal: free it, or let it arrive")
