"""Whether a servo's control table lets it do what the robot file asks."""

from firmware_bridge.dynamixel import table
from firmware_bridge.dynamixel.models import MODELS
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Motor

LARGEST_SAG = 0.3
"""Radians between goal and position beyond which a joint is not holding but blocked, or on its way."""


def goal_counts(motor: Motor, command: float) -> float:
    """Return the goal register's value for a command in joint units, before rounding."""
    zero = motor.zero if motor.mode == "position" else 0.0
    return (zero + motor.sign * command) / motor.model.command_step(motor.mode)


def check_servo(motor: Motor, content: bytes) -> None:
    """Refuse a servo that is another model, is in alarm, or would silently drop some of our goals."""
    number = table.MODEL_NUMBER.unpack(content)
    if number != motor.model.number:
        names = {model.number: model.name for model in MODELS}
        found = names.get(number, f"model {number}")
        raise Refusal(f"{motor} is {found}, but the robot file says {motor.model.name}: correct one of them")
    if table.FIRMWARE.unpack(content) < table.FIRST_FIRMWARE_WITH_WATCHDOG:
        raise Refusal(f"{motor} has firmware without a bus watchdog: update it to 38 or later")
    if alarms := table.HARDWARE_ERROR.unpack(content):
        causes = ", ".join(name for bit, name in table.HARDWARE_ERRORS.items() if alarms & bit)
        raise Refusal(f"{motor} reports a hardware error ({causes}): remove the cause, then cycle its power")
    _check_limits(motor, content)
    if table.TORQUE_ENABLE.unpack(content):
        _check_holding(motor, content)


def _check_limits(motor: Motor, content: bytes) -> None:
    if motor.mode == "position":
        low, high = table.MIN_POSITION.unpack(content), table.MAX_POSITION.unpack(content)
        wanted, setting = (motor.lower, motor.upper), "lower and upper"
    elif motor.mode == "velocity":
        high = table.VELOCITY_LIMIT.unpack(content)
        low, wanted, setting = -high, (-motor.max_speed, motor.max_speed), "max_speed"
    else:
        high = table.CURRENT_LIMIT.unpack(content)
        low, wanted, setting = -high, (-motor.max_torque, motor.max_torque), "max_torque"
    needed = sorted(round(goal_counts(motor, end)) for end in wanted)
    if needed[0] < low or needed[1] > high:
        raise Refusal(
            f"{motor} accepts {motor.mode} goals from {low} to {high}, and the robot file needs {needed[0]} "
            f"to {needed[1]}: narrow its {setting}, or widen the limit stored in the servo"
        )


def _check_holding(motor: Motor, content: bytes) -> None:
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
