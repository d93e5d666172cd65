"""Servos and the bodies they move. Training and the emulator run this same plant."""

import math

import numpy as np

from controller.body import State, WheeledBase
from controller.robot import Robot
from controller.urdf import Urdf
from firmware_bridge.motors import Array, Mode
from sim.bullet import bullet
from sim.physical_urdf import modelled_wheel_radius
from sim.tyres import Tyres
from sim.world import World

LONGEST_SUBSTEP_S = 0.005
"""A third of a rotor's time constant, which keeps the back-EMF term stable."""
METRES_PER_RADIAN = 0.05
"""How a servo's figures carry over to a sliding joint, as through a pinion."""
FLAT_OUT = 0.98
MODE_CODES: dict[Mode | None, int] = {None: 0, "position": 1, "velocity": 2, "torque": 3}


def physics_step(robot: Robot) -> float:
    return robot.period_s / math.ceil(robot.period_s / LONGEST_SUBSTEP_S - 1e-9)


class Plant:
    """`count` copies of a robot, each with its own random draws. Arrays are (count, joints).

    A servo is a DC motor behind a proportional position loop, so it sags under load and slows as it
    pulls. In velocity mode the same loop chases a moving reference, which makes it a PI speed loop.
    """

    def __init__(
        self, robot: Robot, count: int = 1, visuals: bool = False, gui: bool = False, together: int = 1
    ) -> None:
        """Each `together` copies share a floor. PyBullet has one window, so `gui` shows the first floor."""
        self._robot = robot
        self.settings = robot.plant
        """May be replaced before a `reset`, except for a longer delay, joint delays or the wheel radius."""
        self.timestep = physics_step(robot)
        self.substeps = round(robot.period_s / self.timestep)
        self.worlds: list[World] = []
        for slot in range(count):
            host = self.worlds[slot - slot % together] if slot % together else None
            self.worlds.append(World(robot, self.timestep, visuals, gui and not slot, host))
        self._floors = [self.worlds[first : first + together] for first in range(0, count, together)]
        self._tyres = Tyres(robot, self.worlds, self.timestep) if self.worlds[0].skids else None
        self._twist_of_wheels = None
        if robot.base:
            scale = robot.plant.wheel_radius_scale * modelled_wheel_radius(robot) / robot.base.wheel_radius
            self._twist_of_wheels = scale * WheeledBase(robot, robot.base).twist_of_wheels
        models = [joint.model for joint in robot.joints]
        self._damping = np.array([model.damping for model in models])
        self._speed_gain = self._damping * [model.speed_gain for model in models]
        self._full_drive = np.array([joint.torque_limit for joint in robot.joints])
        self._lag_limit = np.array([model.full_drive_error for model in models])
        urdf = Urdf(robot.urdf_xml)
        slides = np.array([urdf.joints[name].kind == "prismatic" for name in robot.joint_names])
        self._lag_limit *= np.where(slides, METRES_PER_RADIAN, 1)
        self._stiffness = np.array([model.stall_torque for model in models]) / self._lag_limit
        self._sensor_steps = np.array([[m.position_step, m.velocity_step, m.torque_step] for m in models]).T[
            :, None
        ]
        self._state = np.zeros((3, count, len(models)))
        self.position, self.velocity, self.torque = self._state
        self._reference, self._gain = np.zeros_like(self.position), np.ones_like(self.position)
        # The wheels of one side are belted or speed-controlled together, and do not fight each other.
        sides = (robot.base.left, robot.base.right) if robot.base else ()
        leaders = {name: side[0] for side in sides for name in side}
        self._gain_leaders = [robot.joint_names.index(leaders.get(name, name)) for name in robot.joint_names]
        self.polarity = np.ones(len(models))
        """-1 for a motor that is wired backwards against its encoder."""
        longest_delay = (robot.plant.delay_ms + robot.randomisation.delay_ms) / 1000
        self._late_joints = {
            robot.joint_names.index(name): round(delay_ms / 1000 / self.timestep)
            for name, delay_ms in robot.plant.joint_delay_ms.items()
        }
        longest_delay += max(self._late_joints.values(), default=0) * self.timestep
        # Rows: position goal, speed goal, torque goal, 1 in position mode, 1 while a loop is closed.
        self._order = np.zeros((count, 5, len(models)))
        self._orders_in_flight = np.zeros((round(longest_delay / self.timestep) + 1, *self._order.shape))
        self._delay = np.zeros(count, dtype=int)
        self._noise = np.zeros(count)
        self._randoms = [np.random.default_rng(0)] * count
        self._slots = np.arange(count)
        self._steps = 0

    def reset(self, slot: int, position: Array, random: np.random.Generator, randomise: bool = True) -> None:
        """Put one robot at rest at `position` with torque off."""
        plant, spread = self.settings, self._robot.randomisation

        def stray(size: float, shape: tuple[int, ...] = ()) -> Array:
            return random.uniform(-size, size, shape) * randomise

        friction = plant.friction * (1 + float(stray(spread.friction)))
        self.worlds[slot].reset(position, random, spread.mass * randomise, friction, plant.payload_kg)
        self._gain[slot] = plant.gain * (1 + stray(spread.gain, position.shape))[self._gain_leaders]
        self._gain[slot] *= [plant.joint_gain.get(name, 1) for name in self._robot.joint_names]
        self._delay[slot] = round(
            max(plant.delay_ms + float(stray(spread.delay_ms)), 0) / 1000 / self.timestep
        )
        self._noise[slot] = spread.sensor_noise * (0.5 + stray(0.5))
        self._randoms[slot] = random
        self._state[:, slot] = self._order[slot] = self._orders_in_flight[:, slot] = 0
        self.position[slot] = self._reference[slot] = position
        if self._tyres:
            self._tyres.reset(slot)

    def set_moving(self, slot: int, velocity: Array, torque: Array, speed_goal: Array) -> None:
        """After a `reset`, put a robot in mid-motion, its speed loops wound up so as to give `torque`."""
        twist = None if self._twist_of_wheels is None else velocity @ self._twist_of_wheels
        self.worlds[slot].set_moving(velocity, twist)
        self.velocity[slot], speed = velocity, speed_goal * self._gain[slot]
        drive = torque + self._damping * velocity
        lag = (drive - self._damping * speed) / self._stiffness
        lag += np.sign(lag) * self.settings.backlash_rad / 2
        # A loop that is flat out has soon wound up as far as it can.
        lag = np.where(np.abs(drive) > FLAT_OUT * self._full_drive, np.sign(drive) * self._lag_limit, lag)
        self._reference[slot] += lag - speed * self.timestep

    def command(
        self, modes: np.typing.NDArray[np.integer], goals: Array, slot: int | slice = slice(None)
    ) -> None:
        """Give each servo a mode from MODE_CODES and a goal. They take effect after the plant's delay."""
        order = self._order[slot]
        for row in range(3):
            order[..., row, :] = goals * (modes == row + 1)
        order[..., 3, :] = modes == MODE_CODES["position"]
        order[..., 4, :] = (modes == MODE_CODES["position"]) | (modes == MODE_CODES["velocity"])

    def skip_delay(self, slot: int | slice) -> None:
        """Make it as if the present command had always stood."""
        self._orders_in_flight[:, slot] = self._order[slot]

    def substep(self) -> None:
        in_flight = self._orders_in_flight
        self._steps += 1
        in_flight[self._steps % len(in_flight)] = self._order
        arrived = in_flight[(self._steps - self._delay) % len(in_flight), self._slots]
        for joint, steps in self._late_joints.items():
            sent = (self._steps - self._delay - steps) % len(in_flight)
            arrived[..., joint] = in_flight[sent, self._slots, :, joint]
        self.torque[:] = self._servo_torque(*arrived.swapaxes(0, 1))
        apply, step, measure = bullet.setJointMotorControlArray, bullet.stepSimulation, bullet.getJointStates
        applied = self.torque + self._tyres.grip(self.velocity) if self._tyres else self.torque
        readings, torques, mode = [], iter(applied.tolist()), bullet.TORQUE_CONTROL
        for worlds in self._floors:
            client = worlds[0].client
            for world in worlds:
                apply(world.body, world.joints, mode, forces=next(torques), physicsClientId=client)
            step(client)
            for world in worlds:
                for joint in measure(world.body, world.joints, client):
                    readings += joint[:2]
        self._state[:2] = np.array(readings).reshape(len(self.worlds), -1, 2).transpose(2, 0, 1)

    def measure(self, slot: int | None = None) -> Array:
        """Return position, velocity and torque as the servos report them: noisy, and in whole steps."""
        slots = slice(None) if slot is None else slice(slot, slot + 1)
        shape = (3, self.position.shape[1])
        noise = np.array([random.standard_normal(shape) for random in self._randoms[slots]]).swapaxes(0, 1)
        counts = self._state[:, slots] / self._sensor_steps + noise * self._noise[slots, None]
        measured: Array = np.rint(counts) * self._sensor_steps
        return measured

    def truth(self, slot: int) -> State:
        """Return how things really stand. Only scoring may use it."""
        position, velocity, torque = self._state[:, slot].copy()
        return State(
            position, velocity, torque, np.zeros_like(position), np.array(self.worlds[slot].true_pose())
        )

    def close(self) -> None:
        for world in self.worlds:
            world.close()

    def _servo_torque(
        self, position: Array, speed: Array, torque: Array, positioned: Array, looped: Array
    ) -> Array:
        speed = speed * self._gain
        lag = (self._reference - self.position + speed * self.timestep) * looped
        lag = np.minimum(np.maximum(lag, -self._lag_limit), self._lag_limit)
        error = np.where(positioned, position - self.position, lag)
        self._reference = self.position + error
        if play := self.settings.backlash_rad / 2:
            error = error - np.clip(error, -play, play)
        back_emf = self._damping * self.velocity
        closed = self._stiffness * error * np.where(positioned, self._gain, 1) + self._damping * speed
        closed += self._speed_gain * (speed - self.velocity)
        drive = np.where(looped, closed * self.polarity, torque * self._gain + back_emf)
        result: Array = np.minimum(np.maximum(drive, -self._full_drive), self._full_drive) - back_emf
        return result
