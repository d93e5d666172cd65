"""Registers, and the ones that every servo's control table has."""

from typing import NamedTuple, Protocol

from firmware_bridge.motors import Mode

TICKS_PER_TURN = 4096
RETURN_DELAY_STEP_S = 2e-6
VOLTS_PER_COUNT = 0.1


class Register(NamedTuple):
    address: int
    size: int
    signed: bool = False
    """Two's complement."""
    sign_bit: int = 0
    """If not 0, the number is a sign in this bit and a size in the bits below it."""

    def pack(self, value: int) -> bytes:
        return (self.raw(value) if self.sign_bit else value).to_bytes(self.size, "little", signed=self.signed)

    def unpack(self, table: bytes | bytearray, first_address: int = 0) -> int:
        start = self.address - first_address
        value = int.from_bytes(table[start : start + self.size], "little", signed=self.signed)
        sign = 1 << self.sign_bit
        return sign - value if self.sign_bit and value >= sign else value

    def raw(self, value: int) -> int:
        """Return a number as sign and size."""
        if abs(value) >> self.sign_bit:
            raise OverflowError(f"{value} does not fit {self.sign_bit} bits")
        return value if value >= 0 else (1 << self.sign_bit) - value


class ControlTable(Protocol):
    """Each maker's `table` module is one of these."""

    MODEL_NUMBER: Register
    ID: Register
    BAUD_RATE: Register
    RETURN_DELAY: Register
    OPERATING_MODE: Register
    HOMING_OFFSET: Register
    MIN_POSITION: Register
    MAX_POSITION: Register
    POSITION_P_GAIN: Register
    TORQUE_ENABLE: Register
    HARDWARE_ERROR: Register
    GOAL_POSITION: Register
    PRESENT_POSITION: Register
    INPUT_VOLTAGE: Register
    TEMPERATURE: Register
    TABLE_SIZE: int
    FIRST_RAM_ADDRESS: int
    BAUDS: tuple[int, ...]
    OPERATING_MODES: dict[Mode, int]
    GOALS: dict[Mode, Register]
    HARDWARE_ERRORS: dict[int, str]
