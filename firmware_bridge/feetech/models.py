"""The STS3215 in its two windings. Both give the same model number."""

import math

from firmware_bridge.feetech import table
from firmware_bridge.motors import RPM, ServoModel
from firmware_bridge.servos.registers import TICKS_PER_TURN

ROTOR_INERTIA = 0.028
"""In kg m^2 at the output shaft, as in the SO-101's published simulation model."""
DRIVE_PER_GAIN_AND_RADIAN = 0.166
"""The share of the supply that the position loop applies, as the BAM project measured it."""


def _model(name: str, stall_torque: float, rpm: float) -> ServoModel:
    tick = math.tau / TICKS_PER_TURN
    return ServoModel(
        name=name,
        protocol="feetech",
        number=777,
        stall_torque=stall_torque,
        no_load_speed=rpm * RPM,
        full_drive_error=1 / (DRIVE_PER_GAIN_AND_RADIAN * table.FACTORY_P_GAIN),
        position_step=tick,
        velocity_step=table.FINE_COUNTS * tick,
        torque_step=stall_torque / table.FULL_DRIVE,
        modes=("position", "velocity"),
        time_constant=ROTOR_INERTIA * rpm * RPM / stall_torque,
    )


# 30 kg cm at 12 V, and 19 kg cm at 7.4 V.
MODELS = (_model("sts3215", 2.94, 46), _model("sts3215-7.4v", 1.86, 50))
