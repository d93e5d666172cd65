"""The Sync Writes that carry each tick's goals."""

import struct
from collections.abc import Sequence

from firmware_bridge.motors import Mode, Motor
from firmware_bridge.servos.packets import BROADCAST, SYNC_WRITE, Codec
from firmware_bridge.servos.registers import Register

SERVO_IDS = range(253)


class GoalWriter:
    """One Sync Write, for the motors that share a mode."""

    def __init__(self, codec: Codec, register: Register, mode: Mode, motors: Sequence[Motor]) -> None:
        self._codec, self._frame, self.register = codec, codec.frame, register
        self._columns = [column for column, motor in enumerate(motors) if motor.mode == mode]
        self._as_raw = register.raw if register.sign_bit else None
        number = "H" if register.sign_bit else {2: "h", 4: "i"}[register.size]
        self._layout = struct.Struct(codec.span_format + f"B{number}" * len(self._columns))
        self._fields = [register.address, register.size]
        for column in self._columns:
            self._fields += [motors[column].id, 0]
        self._unused_id = max(set(SERVO_IDS) - {motor.id for motor in motors})

    def frame(self, counts: list[int], harmless: bool) -> bytes:
        ours = counts if len(counts) == len(self._columns) else [counts[c] for c in self._columns]
        self._fields[3::2] = map(self._as_raw, ours) if self._as_raw else ours
        parameters = self._layout.pack(*self._fields)
        if harmless:
            # Servos ignore one another's status packets.
            return self._frame(self._unused_id, self._codec.status_instruction, parameters)
        return self._frame(BROADCAST, SYNC_WRITE, parameters)

    def goals_in(self, frames: bytes) -> dict[int, int]:
        """Return what goal frames say of this register, for comparison with what the servos stored."""
        for packet in self._codec.split(frames)[0]:
            address, _, data = self._codec.sync_write_entries(packet.parameters)
            if address == self.register.address:
                return {servo_id: self.register.unpack(value, address) for servo_id, value in data.items()}
        return {}
