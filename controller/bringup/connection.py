"""Reaching a robot's motors before they are fit to run."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from controller.drives import Drives
from controller.robot import Robot
from firmware_bridge.errors import Refusal
from firmware_bridge.link import Link, SerialLink
from firmware_bridge.motors import Motor
from firmware_bridge.servos.keeper import ServoKeeper


@contextmanager
def opened(robot: Robot, ports: Sequence[str]) -> Iterator[list[Link]]:
    if len(ports) != len(robot.buses):
        names = ", ".join(bus.name for bus in robot.buses)
        raise Refusal(f"give one --port for each bus, in this order: {names}")
    with ExitStack() as stack:
        pairs = zip(ports, robot.buses, strict=True)
        yield [stack.enter_context(closing(SerialLink(port, bus.baud))) for port, bus in pairs]


def identified(robot: Robot, links: Sequence[Link]) -> Drives:
    """Servos are only identified: what `connect` would refuse in them is what bring-up is there to mend."""
    drives = Drives(robot, links)
    for driver in drives.drivers:
        if isinstance(driver, ServoKeeper):
            driver.identify()
        else:
            driver.connect()
    return drives


def servos(drives: Drives) -> dict[str, tuple[ServoKeeper, Motor]]:
    """Return the joints that are on a servo bus, by name."""
    keepers = [driver for driver in drives.drivers if isinstance(driver, ServoKeeper)]
    return {motor.name: (keeper, motor) for keeper in keepers for motor in keeper.motors}
