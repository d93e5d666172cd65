"""What a robot file and its URDF amount to."""

from dataclasses import dataclass
from pathlib import Path

from controller.drives import check_protected, check_rate_fits
from controller.robot import MAX_RATE_HZ, Joint, Robot
from controller.robot_file import load_robot
from controller.urdf import Urdf
from firmware_bridge.errors import Refusal
from firmware_bridge.registry import driver_class

ROUNDING = 1e-4


@dataclass(frozen=True)
class JointLimits:
    name: str
    servo: str
    unit: str
    lower: float | None
    upper: float | None
    max_speed: float
    max_acceleration: float
    max_torque: float


@dataclass(frozen=True)
class BusBudget:
    name: str
    protocol: str
    baud: int
    wire_ms: float
    """The least time for which the busiest tick occupies the bus."""


@dataclass(frozen=True)
class RobotCheck:
    name: str
    mass_kg: float
    joints: list[str]
    limits: list[JointLimits]
    repairs: list[str]
    warnings: list[str]
    buses: list[BusBudget]
    rate_hz: float
    max_rate_hz: float


def check_robot(robot: Robot | str | Path) -> RobotCheck:
    """Describe a robot without a simulator or a port. Refuse one whose rate its buses cannot carry."""
    robot = load_robot(robot)
    check_rate_fits(robot)
    urdf = Urdf(robot.urdf_xml)
    buses = [
        BusBudget(
            b.name,
            b.protocol,
            b.baud,
            1000 * driver_class(b.protocol).cycle_seconds(robot.motors_on(b), b.baud),
        )
        for b in robot.buses
    ]
    weightless = [
        f"link {link} has no inertial data: it weighs nothing, where PyBullet would give it 1 kg"
        for link in urdf.links
        if urdf.links[link].find("inertial") is None
    ]
    return RobotCheck(
        name=robot.name,
        mass_kg=sum(map(urdf.mass, urdf.links)),
        joints=robot.joint_names,
        limits=[_limits(joint, urdf) for joint in robot.joints],
        repairs=urdf.repairs + weightless,
        warnings=_warnings(robot, urdf),
        buses=buses,
        rate_hz=robot.rate_hz,
        max_rate_hz=min(int(1000 / max(bus.wire_ms for bus in buses)), MAX_RATE_HZ),
    )


def _limits(joint: Joint, urdf: Urdf) -> JointLimits:
    unit = urdf.units(joint.name)["position"]
    motion = (joint.lower, joint.upper, joint.max_speed, joint.max_acceleration, joint.torque_limit)
    return JointLimits(joint.name, joint.servo, unit, *motion)


def _warnings(robot: Robot, urdf: Urdf) -> list[str]:
    warnings = []
    for joint in robot.joints:
        stops, motor = urdf.stops(joint.name), joint.motor
        if stops and (motor.lower < stops[0] - ROUNDING or motor.upper > stops[1] + ROUNDING):
            warnings.append(
                f"{joint.name}: lower and upper pass the URDF's stops, {stops[0]:g} and {stops[1]:g}"
            )
        if (
            joint.model.any_motor
            and 0 < (fastest := urdf.limit(joint.name, "velocity")) < joint.max_speed - ROUNDING
        ):
            warnings.append(f"{joint.name}: max_speed is above the URDF's velocity limit of {fastest:g}")
    if unconfirmed := [joint.name for joint in robot.joints if not joint.calibrated]:
        warnings.append(f"real motors need `kilotick calibrate` first, for {', '.join(unconfirmed)}")
    try:
        check_protected(robot)
    except Refusal as refusal:
        warnings.append(str(refusal))
    return warnings
