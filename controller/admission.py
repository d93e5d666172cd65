"""What is refused from the files alone, before any process starts or any port is opened."""

from datetime import datetime
from pathlib import Path

from controller.drives import check_protected, check_rate_fits
from controller.orders import Orders
from controller.policy import Policy
from controller.policy_description import check_match
from controller.robot import Robot
from controller.robot_file import changed
from firmware_bridge.errors import Refusal
from firmware_bridge.link import NO_SUCH_PORT


def checked_robot(policy: Policy | None, robot: Robot, orders: Orders, rate_hz: float | None = None) -> Robot:
    """Refuse all that can be refused from the files alone. Return the robot at the rate that it will run."""
    orders.check(robot)
    if rate_hz is not None and not orders.shadow:
        raise Refusal("a policy moves a robot only at the rate it was trained for: another rate needs shadow")
    running = robot if rate_hz is None else changed(robot, "--rate", rate_hz=rate_hz)
    check_rate_fits(running)
    if not (policy or orders.excite):
        raise Refusal("give a policy, or --excite for a scripted motion that needs none")
    for given in filter(None, (policy, orders.rival)):
        check_match(given.description, robot)
    if not orders.shadow:
        check_protected(robot)
    return running


def check_ports(robot: Robot, ports: list[str], real_motion: bool) -> None:
    if len(ports) != len(robot.buses):
        raise Refusal(
            f"give one port for each bus, in this order: {', '.join(bus.name for bus in robot.buses)}"
        )
    for port in ports:
        if not Path(port).exists():
            raise Refusal(f"cannot open port {port}: {NO_SUCH_PORT}")
    if real_motion and (unconfirmed := [joint.name for joint in robot.joints if not joint.calibrated]):
        raise Refusal(
            f"nobody has confirmed the sign and zero of {', '.join(unconfirmed)}. "
            "Run `kilotick calibrate`, or if you know them already, set calibrated = true"
        )


def log_path(log: str | Path | bool) -> Path | None:
    if isinstance(log, bool):
        return Path(f"kilotick-{datetime.now():%Y%m%d-%H%M%S-%f}.mcap").resolve() if log else None
    if Path(log).exists():
        raise Refusal(f"{log} exists, and a log is never overwritten: choose another name")
    return Path(log).resolve()
