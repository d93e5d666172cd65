"""One robot on a floor, in a PyBullet client of its own or of its fleet."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from controller.body import skids
from controller.robot import Robot
from controller.urdf import Urdf
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array
from sim.bullet import bullet, silenced
from sim.physical_urdf import FLYWHEEL, flywheels, physical_urdf

GRAVITY = 9.81
GEARBOX_FRICTION = 0.015
"""Dry friction of a geared servo, as a share of its stall torque. An estimate."""
CASTER_FRICTION = 0.01
LOCKED = 1e4


class World:
    def __init__(
        self,
        robot: Robot,
        timestep: float,
        visuals: bool = False,
        gui: bool = False,
        host: "World | None" = None,
    ) -> None:
        """`visuals` keeps the URDF's looks, for pictures. `gui` shows them in PyBullet's window.

        With a `host`, the robot stands on that one's floor. Reset the host first, which resets them all.
        """
        self._robot, self._is_guest = robot, bool(host)
        with silenced():
            self.client: int = host.client if host else bullet.connect(bullet.GUI if gui else bullet.DIRECT)
            self.floor: int = host.floor if host else self._lay_floor(timestep)
            self.body = self._load(visuals or gui)
        infos = [
            self._call(bullet.getJointInfo, self.body, i)
            for i in range(self._call(bullet.getNumJoints, self.body))
        ]
        joint_index = {info[1].decode(): info[0] for info in infos}
        self.joints: list[int] = [joint_index[name] for name in robot.joint_names]
        urdf = Urdf(robot.urdf_xml)
        self.skids = bool(robot.base) and skids(urdf, robot.joint_names)
        """If so the wheels have no friction here, and the plant's tyres must grip for them."""
        self._followers = {
            joint_index[name]: (robot.joint_names.index(mimic.leader), mimic)
            for name, joint in urdf.joints.items()
            if (mimic := joint.mimic) and mimic.leader in robot.joint_names and name not in robot.joint_names
        }
        self._geared = {link: (column, 1.0) for column, link in enumerate(self.joints)}
        """For each link that a listed joint turns: that joint's column, and the ratio."""
        for follower, (column, mimic) in self._followers.items():
            self._gear(follower, self.joints[column], mimic.multiplier)
        self._tool = next((info[0] for info in infos if info[12].decode() == robot.tool), -1)
        links = range(-1, len(infos))
        dynamics = {link: self._call(bullet.getDynamicsInfo, self.body, link) for link in links}
        self._masses = {link: info[0] for link, info in dynamics.items()}
        self._inertias = {link: np.array(info[2]) for link, info in dynamics.items()}
        self._root_from_centre = bullet.invertTransform(*dynamics[-1][3:5])
        # The rotor inertia that no flywheel holds goes into the driven link, about the joint's axis.
        self._rotors, apart = {}, flywheels(robot, urdf)
        for link, joint in zip(self.joints, robot.joints, strict=True):
            along, inertia = np.square(infos[link][13]), joint.model.rotor_inertia - apart.get(joint.name, 0)
            self._rotors[link] = inertia * along / np.square(along).sum()
            if joint.name in apart:
                self._gear(flywheel := joint_index[FLYWHEEL + joint.name], link, 1)
                del self._masses[flywheel]
        self._call(bullet.changeDynamics, self.floor, -1, lateralFriction=1.0)
        for link in links:
            grip = CASTER_FRICTION if robot.base and link not in self.joints else float(not self.skids)
            self._call(bullet.changeDynamics, self.body, link, lateralFriction=grip)
        # In a call of its own: given a damping, PyBullet takes the whole call to be about the root link.
        self._call(bullet.changeDynamics, self.body, -1, linearDamping=0, angularDamping=0)
        if robot.base:
            self._stand_on_floor()
        self._start: int = self._call(bullet.saveState)
        if host:
            host._start = self._start

    def reset(
        self,
        position: Array,
        random: np.random.Generator,
        mass_spread: float,
        friction: float,
        payload_kg: float,
    ) -> None:
        """Start afresh at `position`, remembering no contact, with each link's mass drawn anew."""
        if not self._is_guest:
            self._call(bullet.restoreState, self._start)
        carrier = max(self._masses, key=self._masses.__getitem__) if self._robot.base else self._tool
        for link, mass in self._masses.items():
            if mass:
                scale = 1 + random.uniform(-mass_spread, mass_spread)
                mass = mass * scale + (payload_kg if link == carrier else 0)
                inertia = self._inertias[link] * scale + self._rotors.get(link, 0)
                self._call(
                    bullet.changeDynamics, self.body, link, mass=mass, localInertiaDiagonal=inertia.tolist()
                )
        self.place(position)
        self._friction = [
            GEARBOX_FRICTION * friction * joint.model.stall_torque for joint in self._robot.joints
        ]
        self.prop_up([False] * len(self.joints))

    def place(self, position: Array) -> None:
        for link, angle in zip(self.joints, position, strict=True):
            self._call(bullet.resetJointState, self.body, link, angle, 0)
        for link, (column, mimic) in self._followers.items():
            self._call(
                bullet.resetJointState, self.body, link, mimic.multiplier * position[column] + mimic.offset, 0
            )

    def move_to(self, pose: Array) -> None:
        """After a `reset`, put a base at (x, y, heading)."""
        centre = self._call(bullet.getBasePositionAndOrientation, self.body)
        shift = (pose[0], pose[1], 0), bullet.getQuaternionFromEuler((0, 0, pose[2]))
        self._call(
            bullet.resetBasePositionAndOrientation, self.body, *bullet.multiplyTransforms(*shift, *centre)
        )

    def set_moving(self, velocity: Array, twist: Array | None) -> None:
        """Give the joints a speed, and a base that faces along x its (forward speed, turn rate)."""
        for link, (column, ratio) in self._geared.items():
            angle = self._call(bullet.getJointState, self.body, link)[0]
            self._call(bullet.resetJointState, self.body, link, angle, ratio * velocity[column])
        if twist is not None:
            x, y, _ = self._call(bullet.getBasePositionAndOrientation, self.body)[0]
            linear = (twist[0] - twist[1] * y, twist[1] * x, 0)
            self._call(bullet.resetBaseVelocity, self.body, linear, (0, 0, twist[1]))

    def prop_up(self, propped: Sequence[bool]) -> None:
        """Lock some joints, as a stand would, and leave the others with their gearbox's friction."""
        # PyBullet's default motor would fight every torque. Weakened, it is that friction.
        forces = [LOCKED if locked else force for locked, force in zip(propped, self._friction, strict=True)]
        self._call(
            bullet.setJointMotorControlArray, self.body, self.joints, bullet.VELOCITY_CONTROL, forces=forces
        )

    def true_pose(self) -> list[float]:
        """Return the simulator's own tool position, or base pose. Only scoring may use it."""
        if not self._robot.base:
            return list(self._call(bullet.getLinkState, self.body, self._tool, computeForwardKinematics=1)[4])
        centre = self._call(bullet.getBasePositionAndOrientation, self.body)
        place, turn = bullet.multiplyTransforms(*centre, *self._root_from_centre)
        return [place[0], place[1], bullet.getEulerFromQuaternion(turn)[2]]

    def centre_of_mass(self) -> tuple[float, Array]:
        """Return the whole robot's mass, and where it is."""
        masses = np.array([self._call(bullet.getDynamicsInfo, self.body, link)[0] for link in self._masses])
        root = self._call(bullet.getBasePositionAndOrientation, self.body)
        links = self._call(
            bullet.getLinkStates, self.body, list(self._masses)[1:], computeForwardKinematics=1
        )
        return float(masses.sum()), masses @ np.array([state[0] for state in (root, *links)]) / masses.sum()

    def close(self) -> None:
        if self.client >= 0 and not self._is_guest:
            self._call(bullet.disconnect)
            self.client = -1

    def _call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return function(*arguments, **options, physicsClientId=self.client)

    def _lay_floor(self, timestep: float) -> int:
        self._call(bullet.setGravity, 0, 0, -GRAVITY)
        self._call(
            bullet.setPhysicsEngineParameter,
            fixedTimeStep=timestep,
            deterministicOverlappingPairs=1,
            enableFileCaching=0,
        )
        # An arm that may go below its root is mounted above the floor, not on it.
        robot = self._robot
        depth = 0 if robot.base or robot.safety.floor >= 0 else robot.safety.floor - 1
        plane = self._call(bullet.createCollisionShape, bullet.GEOM_PLANE)
        return int(self._call(bullet.createMultiBody, 0, plane, basePosition=(0, 0, depth)))

    def _load(self, visuals: bool) -> int:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "robot.urdf")
            path.write_text(physical_urdf(self._robot, visuals), "utf-8")
            flags = bullet.URDF_USE_INERTIA_FROM_FILE | bullet.URDF_USE_IMPLICIT_CYLINDER
            try:
                return int(
                    self._call(bullet.loadURDF, str(path), useFixedBase=not self._robot.base, flags=flags)
                )
            except bullet.error:
                raise Refusal(
                    f"PyBullet cannot load {self._robot.urdf}: check its shapes and limits"
                ) from None

    def _gear(self, follower: int, leader: int, ratio: float) -> None:
        nowhere = (0, 0, 0)
        self._geared[follower] = self.joints.index(leader), ratio
        self._call(bullet.setJointMotorControl2, self.body, follower, bullet.VELOCITY_CONTROL, force=0)
        gear = self._call(
            bullet.createConstraint,
            self.body,
            follower,
            self.body,
            leader,
            bullet.JOINT_GEAR,
            (1, 0, 0),
            nowhere,
            nowhere,
        )
        self._call(bullet.changeConstraint, gear, gearRatio=-ratio, maxForce=LOCKED)

    def _stand_on_floor(self) -> None:
        gaps = self._call(bullet.getClosestPoints, self.body, self.floor, distance=10)
        place, turn = self._call(bullet.getBasePositionAndOrientation, self.body)
        lowered = (place[0], place[1], place[2] - min(gap[8] for gap in gaps))
        self._call(bullet.resetBasePositionAndOrientation, self.body, lowered, turn)
