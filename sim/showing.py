"""Showing a policy's first episodes: as a GIF, or in PyBullet's window."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image

from controller.files import replacing
from controller.log_view import goal_is_pose
from controller.policy import Policy
from controller.robot import Robot
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array
from sim.batch import RobotBatch
from sim.bullet import bullet, silenced
from sim.camera import Camera
from sim.plant import Plant

FILM_S = 15.0
"""Whole episodes are filmed as long as they fit in this time, and always one."""
FRAME_S = 0.08
MOST_FRAMES = 400
COLOURS = 48
PAUSE_MS = 600


class Stage(RobotBatch):
    """One robot with its looks, which plays the very episodes that are scored."""

    def __init__(self, robot: Robot, gui: bool = False) -> None:
        super().__init__(robot, 1)
        self.plant.close()
        self.plant = Plant(robot, 1, visuals=True, gui=gui)
        self.world, self._wheeled = self.plant.worlds[0], bool(robot.base)

    def play(self, policy: Policy, seed: int) -> Iterator[bool]:
        """Pause before each tick and after the last. Yield whether the episode is over."""
        observation, over = self.reset(0, seed)[None], False
        while not over:
            yield False
            outcome = self.step(policy(observation))
            observation, over = outcome.observation, bool(outcome.terminated[0] or outcome.truncated[0])
        yield True

    def place(self) -> Array:
        """Return where the tool or the base really is."""
        x, y, third = self.world.true_pose()
        return np.array([x, y, 0 if self._wheeled else third])

    def marker(self, size: float) -> list[Array]:
        """Return lines that show the goal: a cross, or an arrow for a base."""
        if not goal_is_pose(self.task):
            return []
        x, y, third = goal = self.goal[0, :3]
        if not self._wheeled:
            return [goal + np.outer((-size, size), axis) for axis in np.eye(3)]
        arrow = np.array([3, -2 + 1.7j, -1, -2 - 1.7j, 3]) * size * np.exp(1j * third) + complex(x, y)
        return [np.column_stack([arrow.real, arrow.imag, np.zeros(len(arrow))])]

    def camera(self, policy: Policy, seeds: Sequence[int]) -> Camera:
        """Rehearse the episodes, to find a view that holds the robot and its goals throughout."""
        points: list[Array] = [np.zeros((1, 3))]
        for seed in seeds:
            for tick, over in enumerate(self.play(policy, seed)):
                if over or tick % 10 == 0:
                    links = range(-1, bullet.getNumJoints(self.world.body, self.world.client))
                    points += [bullet.getAABB(self.world.body, link, self.world.client) for link in links]
                    points += self.marker(0)
        return Camera(np.concatenate(points), *((20, -50) if self._wheeled else (50, -22)))


def film(
    policy: Policy, robot: Robot, seeds: Sequence[int], path: Path, on_progress: Callable[[float], object]
) -> None:
    with closing(Stage(robot)) as stage:
        ticks = stage.task.episode_ticks
        seeds = seeds[: max(1, int(FILM_S * robot.rate_hz / ticks))]
        every = max(round(FRAME_S * robot.rate_hz), -(-ticks // MOST_FRAMES))
        # The camera draws a floor of its own, and PyBullet's would take most of the time.
        bullet.changeVisualShape(
            stage.world.floor, -1, rgbaColor=(0, 0, 0, 0), physicsClientId=stage.world.client
        )
        camera, frames, durations = stage.camera(policy, seeds), [], []
        for episode, seed in enumerate(seeds):
            trail, course = [], []
            for tick, over in enumerate(stage.play(policy, seed)):
                trail.append(stage.place())
                course.append(stage.goal[0, :3].copy())
                if over or tick % every == 0:
                    verdict = ("   success" if stage.succeeded(0) else "   failure") if over else ""
                    caption = f"simulated   episode {episode + 1}   {tick * robot.period_s:.1f} s{verdict}"
                    marker = stage.marker(camera.size / 20)
                    behind = course if marker and not robot.base else []
                    frames.append(camera.picture(stage.world, np.array(trail), marker, caption, behind))
                    durations.append(PAUSE_MS if over else round(every * robot.period_s * 1000))
                    on_progress((episode + tick / ticks) / len(seeds))
    _save_gif(frames, durations, path)


def watch(policy: Policy, robot: Robot, seeds: Sequence[int], on_progress: Callable[[float], object]) -> None:
    """Play at the robot's own speed, until the episodes end or the window is closed."""
    _check_window()
    with closing(Stage(robot)) as rehearsal:
        camera = rehearsal.camera(policy, seeds[:3])
    stage = Stage(robot, gui=True)
    lines: dict[int, int] = {}
    window = {"physicsClientId": stage.world.client}
    # Once the window is closed, every call to its physics fails.
    with suppress(bullet.error):
        try:
            bullet.configureDebugVisualizer(bullet.COV_ENABLE_GUI, 0, **window)
            bullet.resetDebugVisualizerCamera(
                2 * camera.size, camera.yaw, camera.pitch, camera.target, **window
            )
            for episode, seed in enumerate(seeds):
                started, drawn, drawn_at = time.monotonic(), stage.goal * np.nan, -np.inf
                for tick, _ in enumerate(stage.play(policy, seed)):
                    now = tick * robot.period_s
                    if (stage.goal != drawn).any() and now - drawn_at >= FRAME_S:
                        _mark(stage.marker(camera.size / 20), lines, stage.world.client)
                        drawn, drawn_at = stage.goal.copy(), now
                    time.sleep(max(started + now - time.monotonic(), 0))
                on_progress((episode + 1) / len(seeds))
        finally:
            with silenced():
                stage.close()


def _mark(marker: list[Array], lines: dict[int, int], client: int) -> None:
    """Move the lines that are there already, because new ones would pile up."""
    segments = [segment for line in marker for segment in pairwise(line)]
    for index, ends in enumerate(segments):
        lines[index] = bullet.addUserDebugLine(
            *ends, (0.85, 0.19, 0.15), 3, replaceItemUniqueId=lines.get(index, -1), physicsClientId=client
        )


def _check_window() -> None:
    """PyBullet ends the whole process if it cannot open its window, so another process tries first."""
    if not os.environ.get("DISPLAY"):
        raise Refusal("--gui needs a display, and DISPLAY is not set: use --video FILE.gif")
    trial = "import pybullet; pybullet.connect(pybullet.GUI); pybullet.disconnect(); print('opened')"
    if (
        b"opened"
        not in subprocess.run([sys.executable, "-P", "-c", trial], capture_output=True, check=False).stdout
    ):
        raise Refusal(
            f"--gui cannot open an OpenGL window on display {os.environ['DISPLAY']}: use --video FILE.gif"
        )


def _save_gif(frames: list[Image.Image], durations: list[int], path: Path) -> None:
    """With one palette for all frames, what stands still is stored only once."""
    sample = Image.fromarray(
        np.concatenate([np.asarray(frame) for frame in frames[:: len(frames) // 12 + 1]])
    )
    palette = sample.quantize(COLOURS, Image.Quantize.FASTOCTREE)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    with replacing(path) as file:
        first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0, optimize=True)
