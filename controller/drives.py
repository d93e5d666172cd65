"""All of a robot's buses as one, in the robot's joint order."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from controller.robot import Robot
from firmware_bridge.driver import Driver
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.link import Link
from firmware_bridge.motors import Array
from firmware_bridge.registry import driver_class


def check_rate_fits(robot: Robot) -> None:
    """Refuse a rate for which the wire alone is too slow."""
    for bus in robot.buses:
        driver, motors = driver_class(bus.protocol), robot.motors_on(bus)
        needed = driver.cycle_seconds(motors, bus.baud)
        if needed > robot.period_s:
            fitting = [baud for baud in driver.bauds if driver.cycle_seconds(motors, baud) <= robot.period_s]
            faster = f"use {min(fitting)} baud or more, or " if fitting else ""
            raise Refusal(
                f"{robot.rate_hz:g} Hz does not fit bus {bus.name}: {len(motors)} motors at {bus.baud} baud "
                f"need {needed * 1000:.2f} ms of wire time in each {robot.period_s * 1000:.2f} ms tick. "
                f"To mend it, {faster}run at {int(1 / needed)} Hz or less"
            )


def check_protected(robot: Robot) -> None:
    """A position goal ends by itself. A speed or a torque goes on for ever unless a watchdog ends it."""
    for bus in robot.buses:
        endless = [motor.name for motor in robot.motors_on(bus) if motor.mode != "position"]
        if endless and not (driver_class(bus.protocol).has_watchdog or robot.safety.accept_no_watchdog):
            raise Refusal(
                f"{bus.protocol} motors have no watchdog, so {', '.join(endless)} would keep turning "
                "if the cable were cut or this computer died. Use position mode, or accept the risk "
                "with safety.accept_no_watchdog = true"
            )


class Drives:
    def __init__(self, robot: Robot, links: Sequence[Link]) -> None:
        self.drivers = [
            driver_class(bus.protocol)(link, robot.motors_on(bus))
            for bus, link in zip(robot.buses, links, strict=True)
        ]
        columns = [robot.joints_on(bus) for bus in robot.buses]
        self._shares = list(zip(self.drivers, columns, strict=True))
        self._joint_order = np.argsort(np.concatenate(columns))
        self._only = self.drivers[0] if len(self.drivers) == 1 else None
        self._unanswered: list[Driver] = []
        self.received_at = self.spin_ns = 0

    def exchange(self, deadline: int, meanwhile: Callable[[], object] = lambda: None) -> list[bytes] | None:
        """Ask every bus for its state at once. Return the replies, or None unless all came in time."""
        for driver in self.drivers:
            driver.request()
        meanwhile()
        replies, self._unanswered = [], []
        for driver in self.drivers:
            driver.link.spin_ns = self.spin_ns
            reply, driver.link.spin_ns = driver.receive(deadline), 0
            if reply is not None:
                replies.append(reply)
                self.received_at = driver.received_at
            else:
                self._unanswered.append(driver)
        return replies if len(replies) == len(self.drivers) else None

    def decode(self, replies: list[bytes]) -> Array:
        if self._only:
            return self._only.decode(replies[0])
        return self._joined(
            [driver.decode(reply) for driver, reply in zip(self.drivers, replies, strict=True)]
        )

    def encode(self, command: Array, harmless: bool) -> list[bytes]:
        if self._only:
            return [self._only.encode(command, harmless)]
        return [driver.encode(command[columns], harmless) for driver, columns in self._shares]

    def send(self, frames: list[bytes]) -> None:
        """One dead port must not keep a command, least of all a braking one, from the others."""
        failure = None
        for driver, frame in zip(self.drivers, frames, strict=True):
            try:
                driver.send(frame)
            except Fault as fault:
                failure = failure or fault
        if failure:
            raise failure

    @property
    def send_waited(self) -> int:
        return sum(driver.send_waited for driver in self.drivers)

    def drop_output(self) -> None:
        for driver in self.drivers:
            with suppress(Fault):
                driver.link.drop_output()

    def goals(self) -> Array:
        return self._joined([driver.goals() for driver in self.drivers])

    def hold(self, position: Array) -> list[str]:
        """Buses that answer go first, because a silent one takes longer than their watchdogs wait."""
        complaints = []
        shares = sorted(self._shares, key=lambda share: share[0] in self._unanswered)
        for turn, (driver, columns) in enumerate(shares):
            for waiting, _ in shares[turn + 1 :]:
                with suppress(Fault):
                    waiting.keep_alive()
            try:
                complaints += driver.hold(position[columns])
            except Fault as fault:
                complaints.append(f"the stop was not confirmed: {fault}")
        return complaints

    def cut(self, joint: int) -> str:
        """Switch one joint off, and say how that went."""
        driver, columns = next(share for share in self._shares if joint in share[1])
        motor = driver.motors[columns.index(joint)]
        try:
            driver.cut(motor)
        except (Fault, Refusal) as failure:
            return f"{motor} runs away: {failure}"
        return f"{motor} ran away, so its torque is off: check the motor's wiring"

    def _joined(self, parts: list[Array]) -> Array:
        return np.concatenate(parts, axis=-1)[..., self._joint_order]
