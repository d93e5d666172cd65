"""Confirming each joint's sign and zero, and recording them in the robot file."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from controller.bringup import by_hand, lerobot
from controller.bringup.connection import identified, servos
from controller.bringup.mounting import Mounting, save
from controller.robot import Robot
from firmware_bridge.errors import Refusal
from firmware_bridge.link import Link
from firmware_bridge.motors import Motor
from firmware_bridge.servos.keeper import ServoKeeper
from firmware_bridge.servos.registers import TICKS_PER_TURN


def calibrate_by_hand(
    robot: Robot,
    path: Path,
    links: Sequence[Link],
    operator: by_hand.Operator,
    may_release: bool = False,
    may_write_eeprom: bool = False,
) -> list[Mounting]:
    """Sends no goal and never switches torque on. The operator is asked for what is not already allowed."""
    drives = identified(robot, links)
    danger = "it can roll. Are its wheels off the ground?" if robot.base else "it will fall. Is it supported?"
    if not (may_release or operator.agrees(f"Torque is about to go off on {robot.name}, and {danger}")):
        raise Refusal("torque was left as it is: answer y, or pass --yes")
    for driver in drives.drivers:
        driver.release()
    mountings = {mounting.name: mounting for mounting in by_hand.measure(robot, drives, operator)}
    positioned = {name: pair for name, pair in servos(drives).items() if pair[1].mode != "velocity"}
    for name in positioned:
        turns = sum(mountings[name].shaft_range()) / 2 // math.tau
        mountings[name] = replace(mountings[name], zero=mountings[name].zero - turns * math.tau)
        if turns and positioned[name][0].position_span > TICKS_PER_TURN:
            mountings[name] = mountings[name].noting("its servo has counted past one turn: cycle its power")
    wrapping = [name for name in positioned if _crosses_wrap(mountings[name])]
    for name in positioned.keys() - wrapping:
        mountings[name] = _within_stored_limits(mountings[name], *positioned[name])
    if wrapping:
        trouble = f"the travel of {', '.join(_with_ticks(mountings[n], positioned[n][1]) for n in wrapping)}"
        trouble += " crosses the encoder's wrap, so a goal could go the long way round"
        if not all(positioned[name][0].can_recentre for name in wrapping):
            raise Refusal(f"{trouble}: remount the horn half a turn round, and calibrate again")
        cost = "This writes EEPROM, and outdates any LeRobot calibration."
        if not (may_write_eeprom or operator.agrees(f"As mounted, {trouble}. Re-centre it? {cost}")):
            raise Refusal(f"{trouble}: allow re-centring with --write-eeprom, or remount the horn")
        # Were this cut short, the file's old zeros would be wrong and still marked as confirmed.
        save(path, [Mounting(j.name, j.sign, j.zero, calibrated=False) for j in robot.joints])
        for name in wrapping:
            mountings[name] = _recentred(mountings[name], *positioned[name])
    save(path, list(mountings.values()))
    return list(mountings.values())


def calibrate_from_lerobot(robot: Robot, path: Path, source: Path, links: Sequence[Link]) -> list[Mounting]:
    """Writes nothing to the servos. Without links they cannot be compared, so no joint is confirmed."""
    entries = lerobot.read_entries(source, robot)
    mountings = [replace(m, calibrated=bool(links)) for m in lerobot.mountings(robot, entries)]
    if links:
        on_bus = servos(identified(robot, links))
        for name, (keeper, motor) in on_bus.items():
            if (offset := keeper.stored(motor, keeper.table.HOMING_OFFSET)) != entries[name].homing_offset:
                raise Refusal(
                    f"{motor} has homing offset {offset}, and {source} says {entries[name].homing_offset}, "
                    "so the file is old or another arm's: give the right one, or calibrate by hand"
                )
        mountings = [_within_stored_limits(mounting, *on_bus[mounting.name]) for mounting in mountings]
    save(path, mountings)
    return mountings


def _crosses_wrap(mounting: Mounting) -> bool:
    low, high = mounting.shaft_range()
    return low < 0 or high >= math.tau


def _with_ticks(mounting: Mounting, motor: Motor) -> str:
    return f"{mounting.name} ({(mounting.travel or 0) / motor.model.position_step:.0f} ticks)"


def _within_stored_limits(mounting: Mounting, keeper: ServoKeeper, motor: Motor) -> Mounting:
    low, high = (ticks * motor.model.position_step for ticks in keeper.position_range(motor))
    return mounting.within(low, high, "the range stored in its servo", motor.model.position_step)


def _recentred(mounting: Mounting, keeper: ServoKeeper, motor: Motor) -> Mounting:
    tick = motor.model.position_step
    middle = round(sum(mounting.shaft_range()) / 2 / tick)
    moved = replace(mounting, zero=mounting.zero + (keeper.recentre(motor, middle) - middle) * tick)
    return _within_stored_limits(moved.noting("re-centred in its servo's EEPROM"), keeper, motor)
