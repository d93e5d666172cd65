"""The grip of tyres that skid to steer.

PyBullet resolves sliding friction along the world's axes, so a four-wheeled base turns twice as readily
at one heading as at another. Here each tread is a spring that slides once it pulls harder than friction
allows, the same in every direction. PyBullet still carries the weight.

Planar vectors are complex numbers, in the base's frame unless named otherwise.
"""

from collections.abc import Sequence

import numpy as np

from controller.body import WheeledBase
from controller.robot import Robot
from controller.urdf import Urdf, numbers
from firmware_bridge.motors import Array
from sim.bullet import bullet
from sim.world import GRAVITY, World

FRICTION = 1.0
STIFFNESS = 0.25
DAMPING = 0.5
"""Both are in units of the lightest mass that a tread moves, and of one time step. More would be unstable."""


class Tyres:
    def __init__(self, robot: Robot, worlds: Sequence[World], timestep: float) -> None:
        assert robot.base
        urdf, self._worlds = Urdf(robot.urdf_xml), worlds
        hubs = np.array([urdf.frame_of(urdf.joints[name].child)[:3, 3] for name in robot.joint_names])
        hubs += [_tread_offset(urdf, name) for name in robot.joint_names]
        place, turn = bullet.getBasePositionAndOrientation(worlds[0].body, worlds[0].client)
        self._unturn = np.array([[-turn[1], turn[0], turn[3], -turn[2]], turn]).T @ (1j, 1)
        """A quaternion times this is the root of the heading, as a complex number."""
        self._origin = complex(*place[:2])
        self._treads = hubs[:, 0] + 1j * hubs[:, 1] - self._origin
        radius = robot.base.wheel_radius * robot.plant.wheel_radius_scale
        self._rolling = np.sign(WheeledBase(robot, robot.base).wheels_of_twist[0]) * radius
        # Springs of equal stiffness share a weight and its two moments in this way.
        self._shares = np.linalg.pinv([np.ones(len(hubs)), self._treads.real, self._treads.imag]).T
        spun = min(joint.model.rotor_inertia for joint in robot.joints) / radius**2
        lightest = min(spun, sum(map(urdf.mass, urdf.links)) / len(hubs) / 4)
        self._stiffness, self._damping = STIFFNESS * lightest / timestep, DAMPING * lightest / timestep
        self._spring = np.zeros((len(worlds), len(hubs)), dtype=complex)
        self._pull = np.zeros(len(worlds), dtype=complex)
        self._standing, self._height = np.zeros(self._spring.shape), np.zeros(len(worlds))

    def reset(self, slot: int) -> None:
        mass, (x, y, self._height[slot]) = self._worlds[slot].centre_of_mass()
        weight = mass * GRAVITY * np.array([1, x - self._origin.real, y - self._origin.imag])
        self._standing[slot] = weight @ self._shares
        self._spring[slot] = self._pull[slot] = 0

    def grip(self, wheel_speeds: Array) -> Array:
        """Push each base for the coming step, and return the floor's torque on each wheel."""
        readings = []
        for world in self._worlds:
            place, turn = bullet.getBasePositionAndOrientation(world.body, world.client)
            linear, angular = bullet.getBaseVelocity(world.body, world.client)
            readings.append((*turn, *place[:2], *linear[:2], angular[2]))
        motion = np.array(readings)
        heading = np.square(motion[:, :4] @ self._unturn)
        velocity = (motion[:, 6] + 1j * motion[:, 7]) / heading
        slip = velocity[:, None] + 1j * motion[:, 8:] * self._treads - wheel_speeds * self._rolling
        tipping = (self._pull * self._height)[:, None]
        loads = self._standing - tipping.real * self._shares[1] - tipping.imag * self._shares[2]
        most = FRICTION * np.maximum(loads, 1e-9)
        spring = self._spring - self._stiffness * slip
        self._spring = spring * most / np.maximum(np.abs(spring), most)
        force = self._spring - self._damping * slip
        force *= most / np.maximum(np.abs(force), most)
        self._pull = force.sum(-1)
        pulls, moments = (self._pull * heading).tolist(), (force @ self._treads.conj()).imag.tolist()
        for world, reading, pull, moment in zip(self._worlds, readings, pulls, moments, strict=True):
            at_the_floor, frame = (reading[4], reading[5], 0), bullet.WORLD_FRAME
            bullet.applyExternalForce(
                world.body, -1, (pull.real, pull.imag, 0), at_the_floor, frame, world.client
            )
            bullet.applyExternalTorque(world.body, -1, (0, 0, moment), frame, world.client)
        torques: Array = -force.real * self._rolling
        return torques


def _tread_offset(urdf: Urdf, wheel: str) -> Array:
    child = urdf.joints[wheel].child
    offset: Array = urdf.frame_of(child)[:3, :3] @ numbers(
        urdf.links[child], "collision/origin", "xyz", "0 0 0"
    )
    return offset
