"""X-series servos that have a current sensor."""

import math

from firmware_bridge.motors import RPM, ServoModel


def _model(
    name: str,
    number: int,
    stall_torque: float,
    stall_amps: float,
    rpm: float,
    amps_per_unit: float,
    gain: int,
) -> ServoModel:
    tick = math.tau / 4096
    # The position loop gives gain / 128 PWM units for each tick of error, and 885 units is full drive.
    full_drive_error = 885 / (gain / 128) * tick
    torque_step = amps_per_unit * stall_torque / stall_amps
    return ServoModel(
        name, "dynamixel", number, stall_torque, rpm * RPM, full_drive_error, tick, 0.229 * RPM, torque_step
    )


# The maker's figures at the recommended supply: 12 V, or 5 V for the XL330.
MODELS = (
    _model("xm430-w210", 1030, 3.0, 2.3, 77, 0.00269, 800),
    _model("xm430-w350", 1020, 4.1, 2.3, 46, 0.00269, 800),
    _model("xm540-w150", 1130, 7.3, 4.4, 53, 0.00269, 800),
    _model("xm540-w270", 1120, 10.6, 4.4, 30, 0.00269, 800),
    _model("xl330-m288", 1200, 0.52, 1.47, 103, 0.001, 400),
)
