"""The STS control table."""

from firmware_bridge.motors import Mode
from firmware_bridge.servos.registers import Register

FIRMWARE = Register(0, 2)
MODEL_NUMBER = Register(3, 2)
ID = Register(5, 1)
BAUD_RATE = Register(6, 1)
RETURN_DELAY = Register(7, 1)
RESPONSE_LEVEL = Register(8, 1)
MIN_POSITION = Register(9, 2)
MAX_POSITION = Register(11, 2)
TEMPERATURE_LIMIT = Register(13, 1)
MAX_TORQUE = Register(16, 2)
PHASE = Register(18, 1)
PROTECTIONS = Register(19, 1)
POSITION_P_GAIN = Register(21, 1)
HOMING_OFFSET = Register(31, 2, sign_bit=11)
OPERATING_MODE = Register(33, 1)
TORQUE_ENABLE = Register(40, 1)
ACCELERATION = Register(41, 1)
GOAL_POSITION = Register(42, 2, sign_bit=15)
GOAL_TIME = Register(44, 2)
GOAL_VELOCITY = Register(46, 2, sign_bit=15)
TORQUE_LIMIT = Register(48, 2)
LOCK = Register(55, 1)
PRESENT_POSITION = Register(56, 2, sign_bit=15)
PRESENT_VELOCITY = Register(58, 2, sign_bit=15)
PRESENT_LOAD = Register(60, 2, sign_bit=10)
INPUT_VOLTAGE = Register(62, 1)
TEMPERATURE = Register(63, 1)
HARDWARE_ERROR = Register(65, 1)

TABLE_SIZE = 71
FIRST_RAM_ADDRESS = 40
FULL_DRIVE = 1000
FACTORY_P_GAIN = 32
LARGEST_HOMING_OFFSET = 2047
CENTRE_HERE = 128
"""Written to TORQUE_ENABLE, this makes the present position read 2048."""

FINE_SPEED, ZERO_IS_TOP_SPEED, MULTI_TURN = 0x04, 0x08, 0x10
"""Bits of PHASE."""
FINE_COUNTS = 50
"""With FINE_SPEED, speeds count in ticks a second. They still move in steps of this many."""

BAUDS: tuple[int, ...] = (1_000_000, 500_000, 250_000, 128_000, 115_200, 76_800, 57_600, 38_400)
"""Indexed by the value of BAUD_RATE."""
OPERATING_MODES: dict[Mode, int] = {"position": 0, "velocity": 1}
GOALS: dict[Mode, Register] = {"position": GOAL_POSITION, "velocity": GOAL_VELOCITY}
HARDWARE_ERRORS = {
    0x01: "voltage",
    0x02: "angle sensor",
    0x04: "overheat",
    0x08: "overcurrent",
    0x20: "overload",
}


def counts_per_velocity_step(content: bytes | bytearray) -> int:
    return FINE_COUNTS if PHASE.unpack(content) & FINE_SPEED else 1
