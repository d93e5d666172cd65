"""The same mechanism on another bus, so that one policy can be tried through each."""

from dataclasses import dataclass
from typing import Any

from controller.robot import Robot
from controller.robot_file import changed
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import ServoModel
from firmware_bridge.registry import driver_class, servo_model

USUAL_COUNTS_PER_TURN = 4096
USUAL_BAUDS = (1_000_000, 115_200)
"""What motors and boards mostly leave the factory with."""


def rewired(
    robot: Robot, protocol: str, servo: str | None = None, baud: int | None = None, brakes: bool = True
) -> Robot:
    """Return `robot` on as many buses of `protocol` as it needs: by default its first model, at top speed."""
    driver = driver_class(protocol)
    model = servo_model(servo) if servo else driver.models[0]
    if model.protocol != protocol:
        raise Refusal(f"{model.name} does not speak {protocol}")
    ids = model.ids or driver.ids
    if not model.any_motor:
        # Servos leave the factory as 1, and kits count on from there.
        ids = range(1, ids.stop)
    joints: list[dict[str, Any]] = []
    for index, joint in enumerate(robot.joints):
        bus, place = divmod(index, len(ids))
        wiring = {"servo": model.name, "bus": f"bus{bus + 1}", "id": ids[place], "brake": brakes}
        # A limit below a servo's own strength was chosen for the mechanism, as for a gripper.
        chosen = joint.torque_limit < min(joint.model.stall_torque, model.stall_torque)
        limits = {
            "max_torque": joint.torque_limit if model.any_motor or chosen else None,
            "max_speed": joint.max_speed
            if model.any_motor
            else min(joint.max_speed, 0.9 * model.no_load_speed),
            "counts_per_turn": joint.counts_per_turn or USUAL_COUNTS_PER_TURN,
        }
        joints.append(joint.model_dump() | wiring | limits)
    names = dict.fromkeys(joint["bus"] for joint in joints)
    buses = [{"name": name, "protocol": protocol, "baud": baud or max(driver.bauds)} for name in names]
    return changed(robot, f"{robot.name} on {protocol}", joints=joints, buses=buses)


@dataclass(frozen=True)
class Wiring:
    """What a user said of the bus. A servo model implies its protocol, and a protocol its first model."""

    protocol: str | None = None
    servo: str | None = None
    baud: int | None = None
    brakes: bool = False

    @property
    def model(self) -> ServoModel:
        if self.servo:
            return servo_model(self.servo.strip().lower())
        return driver_class(self._protocol or "native").models[0]

    def changes(self, robot: Robot) -> bool:
        return bool(self.servo) or self._protocol not in (None, robot.buses[0].protocol)

    def apply(self, robot: Robot) -> Robot:
        """Without a baud rate, take the usual one, or the next that leaves half of each tick free."""
        protocol, servo = self._protocol or self.model.protocol, self.model.name
        driver = driver_class(protocol)
        usual = next((baud for baud in USUAL_BAUDS if baud in driver.bauds), min(driver.bauds))
        try:
            for baud in [self.baud] if self.baud else sorted(b for b in driver.bauds if b >= usual):
                wired = rewired(robot, protocol, servo, baud, self.brakes)
                if driver.cycle_seconds(wired.motors_on(wired.buses[0]), baud) <= robot.period_s / 2:
                    break
        except Refusal as refusal:
            raise Refusal(str(refusal).replace("set brake = true", "pass --brakes")) from None
        return wired

    @property
    def _protocol(self) -> str | None:
        return self.protocol and self.protocol.strip().lower()
