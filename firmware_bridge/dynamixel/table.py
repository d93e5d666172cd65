"""The X-series control table."""

from firmware_bridge.motors import Mode
from firmware_bridge.servos.registers import TICKS_PER_TURN as TICKS_PER_TURN
from firmware_bridge.servos.registers import Register

MODEL_NUMBER = Register(0, 2)
FIRMWARE = Register(6, 1)
ID = Register(7, 1)
BAUD_RATE = Register(8, 1)
RETURN_DELAY = Register(9, 1)
DRIVE_MODE = Register(10, 1)
OPERATING_MODE = Register(11, 1)
HOMING_OFFSET = Register(20, 4, signed=True)
TEMPERATURE_LIMIT = Register(31, 1)
PWM_LIMIT = Register(36, 2)
CURRENT_LIMIT = Register(38, 2)
VELOCITY_LIMIT = Register(44, 4)
MAX_POSITION = Register(48, 4)
MIN_POSITION = Register(52, 4)
SHUTDOWN = Register(63, 1)
TORQUE_ENABLE = Register(64, 1)
STATUS_RETURN_LEVEL = Register(68, 1)
HARDWARE_ERROR = Register(70, 1)
POSITION_P_GAIN = Register(84, 2)
BUS_WATCHDOG = Register(98, 1, signed=True)
GOAL_PWM = Register(100, 2, signed=True)
GOAL_CURRENT = Register(102, 2, signed=True)
GOAL_VELOCITY = Register(104, 4, signed=True)
PROFILE_ACCELERATION = Register(108, 4)
PROFILE_VELOCITY = Register(112, 4)
GOAL_POSITION = Register(116, 4, signed=True)
REALTIME_TICK = Register(120, 2)
PRESENT_CURRENT = Register(126, 2, signed=True)
PRESENT_VELOCITY = Register(128, 4, signed=True)
PRESENT_POSITION = Register(132, 4, signed=True)
INPUT_VOLTAGE = Register(144, 2)
TEMPERATURE = Register(146, 1)

TABLE_SIZE = 147
FIRST_RAM_ADDRESS = 64
FULL_PWM = 885
WATCHDOG_STEP_S = 0.02
WATCHDOG_TRIPPED = -1
LARGEST_HOMING_OFFSET = 1024
"""In position mode a larger one is ignored."""
TORQUE_ON_BY_GOAL = 0x08
FIRST_FIRMWARE_WITH_WATCHDOG = 38

BAUDS: tuple[int, ...] = (9600, 57_600, 115_200, 1_000_000, 2_000_000, 3_000_000, 4_000_000, 4_500_000)
"""Indexed by the value of BAUD_RATE."""
OPERATING_MODES: dict[Mode, int] = {"torque": 0, "velocity": 1, "position": 3}
GOALS: dict[Mode, Register] = {"torque": GOAL_CURRENT, "velocity": GOAL_VELOCITY, "position": GOAL_POSITION}
HARDWARE_ERRORS = {0x01: "voltage", 0x04: "overheat", 0x08: "encoder", 0x10: "electrical", 0x20: "overload"}


def is_x330(model_name: str) -> bool:
    return "330" in model_name


def has_fast_sync_read(model_name: str, firmware: int) -> bool:
    return firmware >= (46 if is_x330(model_name) else 45)
