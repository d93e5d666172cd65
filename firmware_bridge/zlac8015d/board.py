"""What the board's manual says: its registers, their units, and its figures as a servo."""

import math

from firmware_bridge.motors import RPM, Mode, ServoModel

BAUDS = (128_000, 115_200, 57_600, 38_400, 19_200, 9_600)
"""In the order of their codes, which start at 1."""
ADDRESSES = range(1, 128)

# Where each channel has a register, the left one's comes first.
OFFLINE_TIME = 0x2000
ADDRESS = 0x2001
BAUD = 0x2002
ZERO_POSITION = 0x2005
TOP_SPEED = 0x2008
MODE = 0x200D
CONTROL = 0x200E
SPEED_DIVISOR = 0x2022
RAMPS = 0x2080
TARGETS = 0x2088
VOLTAGE = 0x20A1
STATUS = 0x20A2
TEMPERATURES = 0x20A4
STATE = 0x20A5
STATE_SIZE = 10
"""Two faults, two positions of two words each, two speeds and two currents."""

VELOCITY_MODE = 3
EMERGENCY_STOP, CLEAR_FAULTS, STOP, ENABLE = 5, 6, 7, 8
FREE, HELD, EMERGENCY_STOPPED, FAULTED = 0x00, 0x40, 0x80, 0xC0
CONDITION = 0xC0
"""The bits of a channel's status byte that hold one of the four above."""
LONGEST_OFFLINE_MS = 32_767
FASTEST_TARGET = 3000
OVERHEAT = 0x400
FAULTS = {
    0x1: "overvoltage",
    0x2: "undervoltage",
    0x4: "overcurrent",
    0x8: "overload",
    0x20: "following error",
    0x80: "reference voltage",
    0x100: "EEPROM",
    0x200: "Hall sensor",
    OVERHEAT: "motor heat",
    0x800: "encoder",
    0x2000: "target above rated speed",
}


class _Board(ServoModel):
    def command_step(self, mode: Mode) -> float:
        """Targets are whole rpm, though speed is measured in tenths."""
        return RPM


MODEL = _Board(
    name="zlac8015d",
    protocol="zlac8015d",
    number=0,
    stall_torque=math.inf,
    no_load_speed=math.inf,
    full_drive_error=0.02,
    # A hub motor has no gearbox, so its back-EMF alone leaves a heavy base ringing.
    speed_gain=3.0,
    position_step=math.tau / 4096,
    velocity_step=0.1 * RPM,
    # The board measures 0.1 A and cannot know the motor's torque constant, so 1 N m/A is assumed.
    torque_step=0.1,
    modes=("velocity",),
    any_motor=True,
    ids=range(1, 3),
)


def place(joint_id: int) -> tuple[int, int]:
    """Return the Modbus address and the channel (0 left, 1 right). Ids 1 and 2 are at address 1."""
    return (joint_id + 1) // 2, (joint_id + 1) % 2


def channel_bytes(word: int) -> bytes:
    """Split a register that both channels share."""
    return (word & 0xFFFF).to_bytes(2, "big")


def fault_names(bits: int) -> str:
    return ", ".join(name for bit, name in FAULTS.items() if bits & bit) or f"fault {bits:#x}"
