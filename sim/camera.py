"""Pictures of a simulated robot and its goal, drawn on the processor, so that no display is needed."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from firmware_bridge.motors import Array
from sim.bullet import bullet
from sim.world import World

WIDTH, HEIGHT = 480, 360
OVERSAMPLING = 2
FIELD_OF_VIEW = 30
PAPER, GRID, INK, TRAIL, GOAL = "#f8f9fa", "#dadce0", "#3c4043", "#1a73e8", "#d93025"
COURSE = "#f6aea9"


class Camera:
    """Stands still, as near as it can while it sees all of `points`."""

    def __init__(self, points: Array, yaw: float, pitch: float) -> None:
        self.target = (points.min(0) + points.max(0)) / 2
        self.size = float(np.linalg.norm(points - self.target, axis=1).max())
        self.yaw, self.pitch, self.distance = yaw, pitch, self.size
        self._lens = bullet.computeProjectionMatrixFOV(
            FIELD_OF_VIEW, WIDTH / HEIGHT, self.size / 20, self.size * 20
        )
        while True:
            self.distance *= 1.05
            self._view = bullet.computeViewMatrixFromYawPitchRoll(
                self.target, self.distance, yaw, pitch, 0, 2
            )
            if np.abs(self._project(points)).max() < 0.9:
                break
        self._font = ImageFont.load_default(13)
        self._floor = self._draw_floor(points)

    def picture(
        self, world: World, trail: Array, marker: Sequence[Array], caption: str, course: Sequence[Array] = ()
    ) -> Image.Image:
        """`trail`, the goal's `course` and each part of `marker` are lines that the robot never hides."""
        width, height = self._floor.size
        colours, _, bodies = bullet.getCameraImage(
            width,
            height,
            self._view,
            self._lens,
            lightDirection=(2, -1, 3),
            renderer=bullet.ER_TINY_RENDERER,
            physicsClientId=world.client,
        )[2:]
        robot = Image.fromarray(np.array(colours, np.uint8).reshape(height, width, 4)[..., :3])
        image = Image.composite(
            robot, self._floor, Image.fromarray(np.reshape(bodies, (height, width)) == world.body)
        )
        pen = ImageDraw.Draw(image)
        if course:
            pen.line(self._pixels(np.array(course)), COURSE, 5 * OVERSAMPLING, "curve")
        pen.line(self._pixels(trail), TRAIL, 2 * OVERSAMPLING, "curve")
        for line in marker:
            pen.line(self._pixels(line), GOAL, 2 * OVERSAMPLING, "curve")
        image = image.reduce(OVERSAMPLING)
        ImageDraw.Draw(image).text((10, 8), caption, INK, self._font)
        return image

    def _draw_floor(self, points: Array) -> Image.Image:
        image = Image.new("RGB", (WIDTH * OVERSAMPLING, HEIGHT * OVERSAMPLING), PAPER)
        pen, step = ImageDraw.Draw(image), 10 ** math.floor(math.log10(self.size / 2))
        step *= 5 if self.size / step > 10 else 1
        low, high = np.floor(points.min(0) / step) - 1, np.ceil(points.max(0) / step) + 1
        xs, ys = (np.arange(low[axis], high[axis] + 1) * step for axis in range(2))
        lines = [[(x, ys[0], 0), (x, ys[-1], 0)] for x in xs] + [[(xs[0], y, 0), (xs[-1], y, 0)] for y in ys]
        for line in lines:
            pen.line(self._pixels(np.array(line)), GRID, OVERSAMPLING)
        return image

    def _project(self, points: Array) -> Array:
        """Return where points appear, from -1 to 1 across the picture and up it."""
        homogeneous = np.column_stack([points, np.ones(len(points))])
        seen = homogeneous @ np.reshape(self._view, (4, 4)) @ np.reshape(self._lens, (4, 4))
        placed: Array = seen[:, :2] / seen[:, 3:]
        return placed

    def _pixels(self, points: Array) -> Any:
        return ((self._project(points) * (1, -1) + 1) * (WIDTH, HEIGHT) * OVERSAMPLING / 2).ravel().tolist()
