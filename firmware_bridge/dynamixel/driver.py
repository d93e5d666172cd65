"""The host's side: what X-series servos add to a servo bus, chiefly a watchdog and current control."""

import math
from collections.abc import Sequence
from typing import ClassVar

from firmware_bridge.dynamixel import codec, table
from firmware_bridge.dynamixel.codec import Instruction
from firmware_bridge.dynamixel.device import DynamixelDevice
from firmware_bridge.dynamixel.models import MODELS
from firmware_bridge.errors import Refusal
from firmware_bridge.link import Link
from firmware_bridge.motors import Motor
from firmware_bridge.servos.bus import RegisterBus
from firmware_bridge.servos.driver import ServoDriver
from firmware_bridge.servos.health import Poll
from firmware_bridge.servos.packets import BROADCAST, Packet
from firmware_bridge.servos.survey import check_range

STATE_SIZE = 10
PING_SLOT_NS = 3_000_000
"""After a broadcast ping, each id has a turn of this length."""


class DynamixelDriver(ServoDriver):
    device = DynamixelDevice
    models = MODELS
    bauds = table.BAUDS
    ids = range(253)
    codec = codec.CODEC
    table: ClassVar = table
    state_address = table.PRESENT_CURRENT.address
    state_format = "hii"
    position_span = 2**32
    _watchdog = 0

    @classmethod
    def check_settings(cls, motors: Sequence[Motor], baud: int, watchdog_s: float) -> None:
        super().check_settings(motors, baud, watchdog_s)
        if _watchdog_counts(watchdog_s) > 127:
            raise ValueError("a DYNAMIXEL watchdog waits at most 2.54 s: lower safety.watchdog_s")
        if baud > 4_000_000 and any(table.is_x330(motor.model.name) for motor in motors):
            raise ValueError("an X330 servo goes no faster than 4000000 baud: lower baud")

    @classmethod
    def cycle_bytes(cls, motors: Sequence[Motor]) -> int:
        def fast_read(size: int) -> int:
            return 22 + len(motors) * (5 + size)

        goals = sum(1 + table.GOALS[motor.mode].size for motor in motors) + 14 * len({m.mode for m in motors})
        return fast_read(STATE_SIZE) + goals + fast_read(table.GOAL_POSITION.size)

    def identify(self) -> None:
        super().identify()
        fast = all(
            table.has_fast_sync_read(m.model.name, self.stored(m, table.FIRMWARE)) for m in self.motors
        )
        self._bus.sync_read_instruction = Instruction.FAST_SYNC_READ if fast else Instruction.SYNC_READ
        self._adapt([1] * len(self.motors))

    def enable(self, watchdog_s: float) -> None:
        self._watchdog = _watchdog_counts(watchdog_s)
        self._require(table.BUS_WATCHDOG, dict.fromkeys(self._ids, 0), "a cleared watchdog")
        try:
            # Armed before any goal, because a Drive Mode bit lets a goal switch torque on.
            self._require(table.BUS_WATCHDOG, dict.fromkeys(self._ids, self._watchdog), "its watchdog")
            super().enable(watchdog_s)
        except Refusal:
            # A joint that holds a position must not run into a trip. One that may be turning should.
            modes = self._bus.read_each(self._ids, table.OPERATING_MODE)
            holding = [i for i, mode in modes.items() if mode == table.OPERATING_MODES["position"]]
            self._bus.write_confirmed(table.BUS_WATCHDOG, dict.fromkeys(holding, 0))
            raise

    @classmethod
    def _roll_call(cls, link: Link, bus: RegisterBus) -> list[int]:
        ids: list[int] = []

        def note(packets: list[Packet]) -> None:
            ids.extend(packet.id for packet in packets if packet.instruction == Instruction.STATUS)

        bus.ask(codec.frame(BROADCAST, Instruction.PING))
        bus.wait(bus.patience(32) + len(cls.ids) * PING_SLOT_NS, note)
        return ids

    def _check(self, motor: Motor, content: bytes) -> None:
        if table.FIRMWARE.unpack(content) < table.FIRST_FIRMWARE_WITH_WATCHDOG:
            raise Refusal(f"{motor} has firmware without a bus watchdog: update it to 38 or later")
        if motor.mode != "position":
            limit = (table.VELOCITY_LIMIT if motor.mode == "velocity" else table.CURRENT_LIMIT).unpack(
                content
            )
            check_range(motor, -limit, limit)

    def _configure(self) -> None:
        # The guard shapes the motion, and the policy was trained without a second ramp behind it.
        for profile in (table.PROFILE_ACCELERATION, table.PROFILE_VELOCITY):
            self._require(profile, dict.fromkeys(self._ids, 0), "a cleared profile")
        drive = {m: round(table.FULL_PWM * min(m.max_torque / m.model.stall_torque, 1)) for m in self.motors}
        allowed = {m.id: min(drive[m], self.stored(m, table.PWM_LIMIT)) for m in self.motors}
        self._require(table.GOAL_PWM, allowed, "its torque limit")

    def _counts(self, reply: bytes) -> Sequence[float]:
        return self._layouts[len(reply)].unpack(reply)

    def _describe(self, error: int) -> str:
        return "a hardware alarm (heat, load or voltage)" if error & codec.ALERT else f"error {error}"

    def _restart_poll(self) -> Poll:
        def complaint(stored: int) -> str:
            if stored == table.WATCHDOG_TRIPPED:
                return "stopped, because its watchdog tripped: the host fell silent"
            return "stopped, because it restarted: check its supply"

        return Poll(table.BUS_WATCHDOG, lambda: dict.fromkeys(self._ids, self._watchdog), complaint)

    def _stop(self, at_rest: bytes) -> set[int]:
        watchdogs = self._bus.read_each(self._ids, table.BUS_WATCHDOG)
        tripped = [servo_id for servo_id, value in watchdogs.items() if value == table.WATCHDOG_TRIPPED]
        failed = set(self._bus.write_confirmed(table.BUS_WATCHDOG, dict.fromkeys(tripped, 0)))
        # Armed again, in case these servos go on to refuse the stop.
        self._bus.write(table.BUS_WATCHDOG, dict.fromkeys(tripped, self._watchdog))
        failed |= super()._stop(at_rest)
        # Current mode cannot hold a pose, and the mode is locked while torque is on.
        torqued = [servo_id for servo_id in self._in_mode("torque") if servo_id not in failed]
        powered = self._read_surely(torqued, table.TORQUE_ENABLE)
        failed.update(i for i in torqued if i not in powered or (powered[i] and not self._hold_in_place(i)))
        # The manual does not say that torque outlasts a trip, so a confirmed hold must not run into one.
        confirmed = {servo_id: 0 for servo_id in self._ids if servo_id not in failed}
        return failed.union(self._bus.write_confirmed(table.BUS_WATCHDOG, confirmed))

    def _hold_in_place(self, servo_id: int) -> bool:
        position_mode = {servo_id: table.OPERATING_MODES["position"]}
        if self._bus.read_each([servo_id], table.OPERATING_MODE) == position_mode:
            return True
        return not (
            self._bus.write_confirmed(table.TORQUE_ENABLE, {servo_id: 0})
            or self._bus.write_confirmed(table.OPERATING_MODE, position_mode)
            or self._goal_is_position([servo_id])
            or self._bus.write_confirmed(table.TORQUE_ENABLE, {servo_id: 1})
        )


def _watchdog_counts(seconds: float) -> int:
    return math.ceil(seconds / table.WATCHDOG_STEP_S - 1e-9)
