"""The two families of firmware: their property names and error bits, and their figures as servos."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from firmware_bridge.motors import Mode, Motor, ServoModel

IDLE, CLOSED_LOOP = 1, 8
PASSTHROUGH = 1
CONTROL_MODES: dict[Mode, int] = {"torque": 1, "velocity": 2, "position": 3}
OLDEST_VERSION = (0, 5, 4)
"""Before it, replies lost their line ending and integers could be garbled."""
VERSION = ("fw_version_major", "fw_version_minor", "fw_version_revision")
SERIAL_NUMBER = "serial_number"
VOLTAGE = "vbus_voltage"

# Below `axisN.`, in both families.
STATE = "current_state"
REQUESTED_STATE = "requested_state"
WATCHDOG_TIMEOUT = "config.watchdog_timeout"
WATCHDOG_ENABLED = "config.enable_watchdog"
CONTROL_MODE = "controller.config.control_mode"
INPUT_MODE = "controller.config.input_mode"
SPEED_LIMIT = "controller.config.vel_limit"
CIRCULAR = "controller.config.circular_setpoints"
TEMPERATURE = "motor.fet_thermistor.temperature"
INPUTS: dict[Mode, str] = {
    "position": "controller.input_pos",
    "velocity": "controller.input_vel",
    "torque": "controller.input_torque",
}


@dataclass(frozen=True)
class Family:
    model: ServoModel
    """Its number is the firmware's minor version."""
    position: str
    errors: tuple[str, ...]
    """The first one says why the axis was disarmed."""
    torque_limits: Mapping[str, int]
    """Each property, with the sign of the torque that it bounds."""
    watchdog_bit: int
    overheat_bit: int
    other_bits: Mapping[int, str]

    @property
    def axes(self) -> int:
        return len(self.model.ids or ())

    def error_names(self, bits: int) -> str:
        names = {self.watchdog_bit: "watchdog", self.overheat_bit: "motor heat", **self.other_bits}
        return ", ".join([name for bit, name in names.items() if bits & bit] + [f"error {bits:#x}"])


def _model(name: str, minor_version: int, axes: int) -> ServoModel:
    # Gains and encoder are the user's choice. These stand for a tuned axis with an 8192-count encoder.
    return ServoModel(
        name=name,
        protocol="odrive",
        number=minor_version,
        stall_torque=math.inf,
        no_load_speed=math.inf,
        full_drive_error=0.05,
        position_step=math.tau / 8192,
        velocity_step=0.005,
        torque_step=0.001,
        any_motor=True,
        ids=range(axes),
    )


V3 = Family(
    model=_model("odrive-v3", 5, axes=2),
    position="encoder.pos_estimate",
    errors=("error",),
    torque_limits={"motor.config.torque_lim": 1},
    watchdog_bit=0x800,
    overheat_bit=0x40000,
    other_bits={
        0x1: "not calibrated",
        0x40: "motor",
        0x100: "encoder",
        0x200: "controller",
        0x4000: "e-stop",
    },
)
S1 = Family(
    model=_model("odrive-s1", 6, axes=1),
    position="pos_estimate",
    errors=("disarm_reason", "active_errors"),
    torque_limits={"config.torque_soft_max": 1, "config.torque_soft_min": -1},
    watchdog_bit=0x1000000,
    overheat_bit=0x2000,
    other_bits={
        0x8: "no position estimate",
        0x10: "bad configuration",
        0x20: "gate driver",
        0x100: "overvoltage",
        0x200: "undervoltage",
        0x800: "regenerative overcurrent",
        0x1000: "overcurrent",
        0x4000: "inverter heat",
        0x8000: "overspeed",
        0x2000000: "e-stop",
        0x4000000: "spin-out",
    },
)
FAMILIES = {family.model.number: family for family in (V3, S1)}


def units_per_si(motor: Motor, mode: Mode) -> float:
    """Return the motor's turns, turns/s or N m for each rad, rad/s or N m of the shaft."""
    return 1 / motor.gear_ratio if mode == "torque" else motor.gear_ratio / math.tau
