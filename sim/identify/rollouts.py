"""Playing logged commands through the plant that training uses."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter1d

from controller.robot import PlantSettings, Robot
from firmware_bridge.motors import Array
from sim.identify.windows import LONGEST_DELAY_S, Window
from sim.plant import MODE_CODES, Plant

SLOTS = 8


class Rollouts:
    def __init__(self, robot: Robot) -> None:
        self._plant = Plant(robot, SLOTS)
        self._modes = np.array([MODE_CODES[joint.mode] for joint in robot.joints])
        self._command_steps = np.array([joint.model.command_step(joint.mode) for joint in robot.joints])
        self._speed_controlled = robot.in_mode("velocity")
        self._random = np.random.default_rng(0)

    def errors(self, windows: Sequence[Window], settings: PlantSettings, smoothed: bool = False) -> Array:
        """Return simulated minus measured, as (window, sample, position | velocity | effort, joint).

        Commands come in stairs, which leave a false minimum in the delay at every period. `smoothed`
        makes ramps of them.
        """
        self._plant.settings = settings.model_copy(update={"delay_ms": 0.0})
        batches = [windows[first : first + SLOTS] for first in range(0, len(windows), SLOTS)]
        errors = np.concatenate([self._play(batch, settings.delay_ms / 1000, smoothed) for batch in batches])
        # A speed loop never makes up for where it started, so there only the way travelled counts.
        errors[:, :, 0] -= errors[:, :, 0].mean(1, keepdims=True) * self._speed_controlled
        return errors

    def close(self) -> None:
        self._plant.close()

    def _play(self, windows: Sequence[Window], delay_s: float, smoothed: bool) -> Array:
        plant = self._plant
        filled = [*windows, *[windows[0]] * (SLOTS - len(windows))]
        commands = np.stack([window.commands for window in filled], axis=1)
        sent = np.rint(commands / self._command_steps) * self._command_steps
        goals = self._delayed(uniform_filter1d(sent, plant.substeps, axis=0) if smoothed else sent, delay_s)
        for slot, window in enumerate(filled):
            position, velocity, effort = window.start
            plant.reset(slot, position, self._random, randomise=False)
            plant.set_moving(slot, velocity, effort, goals[0, slot] * self._speed_controlled)
        states = np.empty((len(goals) + 1, 3, *plant.position.shape))
        changes = np.append(False, (goals[1:] != goals[:-1]).any((1, 2)))
        plant.command(self._modes, goals[0])
        plant.skip_delay(slice(None))
        for step, goal in enumerate(goals):
            if changes[step]:
                plant.command(self._modes, goal)
            plant.substep()
            states[step + 1] = plant.position, plant.velocity, plant.torque
        return np.array([states[w.steps, :, slot] - w.samples for slot, w in enumerate(windows)])

    def _delayed(self, sent: Array, delay_s: float) -> Array:
        """The plant delays by whole steps. Blending two of them gives the optimiser a slope to follow."""
        lead = round(LONGEST_DELAY_S / self._plant.timestep)
        whole, part = divmod(min(delay_s / self._plant.timestep, lead - 1), 1)
        steps = np.arange(lead, len(sent)) - int(whole)
        delayed: Array = sent[steps] + part * (sent[steps - 1] - sent[steps])
        return delayed
