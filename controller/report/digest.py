"""One pass over a log of any length, which keeps a fixed amount: totals, and the extremes of each stretch."""

import math
from collections.abc import Callable

import numpy as np

from controller.body import relative_pose
from controller.log_view import LogView, goal_is_pose
from controller.rows import Rows
from controller.score import Score
from firmware_bridge.motors import Array

STRETCHES = 600
PATH_POINTS = 5000
TIMINGS = ("inference", "compute", "bus", "lateness")
TIMING_EDGES_US = np.geomspace(0.1, 1e9, 2315)
"""1 % apart."""
CLAMP_TOLERANCE = 1e-5


class Extremes:
    """Where each of some series is least and greatest within each stretch of rows. NaN means no value."""

    def __init__(self, stretches: int, series: int) -> None:
        self._least = np.full((stretches, 2, series), np.inf)
        """The least of the values, and of their negatives."""
        self._rows = np.zeros(self._least.shape, dtype=np.intp)

    def add(self, stretch: int, first_row: int, values: Array) -> None:
        signed = np.stack([values, -values], axis=1)
        signed[np.isnan(signed)] = np.inf
        least = signed.min(0)
        better = least < self._least[stretch]
        self._least[stretch][better] = least[better]
        self._rows[stretch] = np.where(better, first_row + signed.argmin(0), self._rows[stretch])

    def points(self, series: int) -> tuple[np.typing.NDArray[np.intp], Array]:
        """Return rows and values in order of time. A stretch without values gives NaN."""
        rows, values = self._rows[..., series], self._least[..., series] * (1, -1)
        order = rows.argsort(1)
        rows, values = (np.take_along_axis(array, order, 1).ravel() for array in (rows, values))
        return rows, np.where(np.isfinite(values), values, np.nan)


class Timing:
    def __init__(self) -> None:
        self._counts = np.zeros(len(TIMING_EDGES_US) + 1, dtype=int)
        self.max = 0.0

    def add(self, samples: Array) -> None:
        samples = samples[~np.isnan(samples)]
        self._counts += np.bincount(TIMING_EDGES_US.searchsorted(samples), minlength=len(self._counts))
        self.max = float(samples.max(initial=self.max))

    def quantile(self, share: float) -> float:
        """Never below the exact value, and at most 1 % or 0.1 us above it."""
        below = self._counts.cumsum()
        edge = below.searchsorted(math.ceil(share * (below[-1] - 1)) + 1)
        return min(float(np.append(TIMING_EDGES_US, [np.inf] * 2)[edge]), self.max)


class Digest:
    def __init__(self, view: LogView, on_progress: Callable[[float], object] = lambda share: None) -> None:
        self.view, ticks, joints = view, view.log.ticks, len(view.task.robot.joints)
        self.stride = math.ceil(len(ticks) / STRETCHES)
        self.path_stride = math.ceil(len(ticks) / PATH_POINTS)
        stretches = math.ceil(len(ticks) / self.stride)
        self.has_place = goal_is_pose(view.task)
        self.score = Score(view.task, None)
        self.timings = {name: Timing() for name in TIMINGS}
        self.acted = np.zeros(stretches, dtype=int)
        self.clamped = np.zeros((stretches, joints), dtype=int)
        self.largest_cut = np.zeros(joints)
        self.stale = self.missed = 0
        self.series = {
            name: Extremes(stretches, part.shape[1]) for name, part in self._measure(slice(0, 1)).items()
        }
        for block in view.blocks():
            self._add(block)
            on_progress(block.stop / len(ticks))

    def line(self, name: str, series: int = 0) -> tuple[Array, Array]:
        """Return seconds and values."""
        rows, values = self.series[name].points(series)
        return self.view.seconds(rows), values

    def outline(self, name: str) -> Rows:
        """Return evenly spaced rows, and those in which any entry of a pose or goal is at an extreme."""
        ticks, points = self.view.log.ticks, [self.series[name].points(series) for series in range(3)]
        extremes = [rows[~np.isnan(values)] for rows, values in points]
        kept: Rows = ticks[np.union1d(np.arange(0, len(ticks), self.path_stride), np.concatenate(extremes))]
        return kept

    def _add(self, block: slice) -> None:
        rows, measures = self.view.log.ticks[block], self._measure(block)
        stretch_of = np.arange(block.start, block.stop) // self.stride
        starts = np.flatnonzero(np.diff(stretch_of, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
            for name, values in measures.items():
                self.series[name].add(stretch_of[start], block.start + start, values[start:stop])
        acting = rows["acting"] == 1
        cut = np.abs(self.view.task.command(rows["action"][acting]) - rows["applied"][acting])
        cut[cut <= CLAMP_TOLERANCE] = 0
        np.add.at(self.acted, stretch_of, acting)
        np.add.at(self.clamped, stretch_of[acting], cut > 0)
        self.largest_cut = np.fmax(self.largest_cut, np.fmax.reduce(cut, initial=0))
        self.stale += int((rows["age_us"] > 0).sum())
        self.missed += int(measures["missed"].sum())
        self.score.add(rows)
        for timing, samples in zip(self.timings.values(), measures["timings"].T, strict=True):
            timing.add(samples)

    def _measure(self, block: slice) -> dict[str, Array]:
        """Return what is plotted, each as (rows, series)."""
        log, robot = self.view.log, self.view.task.robot
        rows = log.ticks[block]
        while_acting = np.where(rows["acting"] == 1, 1.0, np.nan)[:, None]
        pose, goal = rows["pose"], rows["goal"][:, :3] * while_acting
        if robot.base:
            # Odometry counts whole turns, and a goal's heading does not.
            pose = relative_pose(pose, np.zeros_like(pose))
        timings = np.stack([rows[f"{name}_us"] for name in TIMINGS], axis=1).astype(float)
        timings[:, :1] *= while_acting
        by_speed = np.where(robot.in_mode("velocity"), rows["velocity"], rows["effort"])
        measures = {
            "pose": pose,
            "goal": goal,
            "command": rows["command"],
            "followed": np.where(robot.in_mode("position"), rows["position"], by_speed),
            "timings": timings,
            "age_ms": rows["age_us"][:, None] / 1000,
            "missed": np.diff(rows["slot"], prepend=log["slot"][max(block.start - 1, 0)]).clip(1)[:, None]
            - 1.0,
        }
        if self.has_place:
            measures["distance"] = np.linalg.norm((goal - pose)[:, : 2 if robot.base else 3], axis=1)[:, None]
        return measures
