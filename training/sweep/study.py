"""The sweep itself: check everything, run the cells that are left, and write the summary."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from threading import Event
from typing import Any

from controller.files import replacing
from controller.report.figures import render
from controller.robot import Robot
from controller.robot_file import load_robot, with_plant
from controller.signals import on_signals
from firmware_bridge.errors import Refusal
from sim.environment import GymBatch
from training.sweep.cell import Cell, CellResult
from training.sweep.folder import SweepDescription, SweepFolder
from training.sweep.local import run_locally
from training.sweep.plot import draw
from training.sweep.summary import Results, SweepResult, summarise
from training.sweep.tables import as_csv
from training.sweep.variants import Changes, Variant, plan_variants, resolve
from training.trainer import check_device


@dataclass(frozen=True)
class SweepProgress:
    cells: int
    finished: int
    failed: int
    share: float
    """Of all the cells' steps."""


def sweep(
    robot: Robot | str | Path | None = None,
    *,
    out: str | Path,
    env: str | None = None,
    seeds: int = 5,
    steps: int | None = None,
    recipe: str | None = None,
    settings: Changes | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    variants: Mapping[str, Changes] | None = None,
    ladder: bool = False,
    claims: bool = False,
    episodes: int = 100,
    disturb: Mapping[str, float] | None = None,
    threshold: float | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    on_progress: Callable[[SweepProgress], object] = lambda progress: None,
) -> SweepResult:
    """Train each variant on seeds 0 to `seeds` - 1, score the last snapshots, and compare them.

    `settings` hold for all variants. `vary` adds one for each combination of its values, and `variants`
    one for each name. Ctrl-C saves everything and returns with `interrupted` set. The same call goes on.
    `cluster` is the HOST:PORT of a Ray cluster whose nodes all see `out`.
    """
    for name, count in (("seeds", seeds), ("episodes", episodes), ("jobs", jobs)):
        if count is not None and count < 1:
            raise Refusal(f"--{name} must be at least 1, not {count}")
    if threshold is not None and not math.isfinite(threshold):
        raise Refusal(f"--threshold must be a finite return, not {threshold}")
    subject = _subject(robot, env, disturb)
    given = {key: value for key, value in (("steps", steps), ("recipe", recipe)) if value is not None}
    common = {**(settings or {}), **given}
    description = SweepDescription(
        robot=subject if isinstance(subject, Robot) else None,
        env=env,
        settings=resolve(subject, common),
        episodes=episodes,
        disturb=dict(disturb or {}),
    )
    planned = plan_variants(subject, common, vary or {}, variants or {}, ladder, claims)
    folder, stop = SweepFolder(out), Event()
    with ExitStack() as stack:
        run_cells: Callable[..., None] = run_locally
        if cluster is None:
            for variant in planned:
                check_device(variant.settings.device)
        elif find_spec("ray"):
            from training.sweep.cluster import connected, run_on_cluster

            stack.enter_context(connected(cluster))
            run_cells = partial(run_on_cluster, folder.path)
        else:
            raise Refusal('--cluster needs Ray: run pip install ".[cluster]" in kilotick\'s source folder')
        stack.enter_context(folder.claimed())
        stack.enter_context(on_signals(stop.set))
        study = _Study(folder, description, planned, seeds, threshold, on_progress)
        if left := study.left():
            run_cells(left, jobs, stop, study.record, study.advance)
        result = study.summarise()
        with replacing(folder.path / "curves.png") as file:
            file.write(render(partial(draw, result, study.results()), "png"))
        return result


def _subject(robot: Robot | str | Path | None, env: str | None, disturb: Changes | None) -> Robot | str:
    if robot and not env:
        loaded = load_robot(robot)
        with_plant(loaded, disturb)
        return loaded
    if robot or not env:
        raise Refusal("give either a robot or --env")
    if disturb:
        raise Refusal("--disturb needs a robot, and this is a Gymnasium environment")
    with closing(GymBatch(env, 1)):
        return env


class _Study:
    def __init__(
        self,
        folder: SweepFolder,
        description: SweepDescription,
        variants: Sequence[Variant],
        seeds: int,
        threshold: float | None,
        on_progress: Callable[[SweepProgress], object],
    ) -> None:
        self._folder, self._variants, self._on_progress = folder, variants, on_progress
        self._seeds, self._episodes, self._threshold = seeds, description.episodes, threshold
        stored = folder.admit(description, variants)
        # Seed by seed, so that a sweep cut short has given each variant the same chances.
        cells = [folder.cell(description, stored[v.name], seed) for seed in range(seeds) for v in variants]
        self._cells = {cell.run: cell for cell in cells}
        self._runs = {v.name: _runs_of(cell) for v, cell in zip(variants, cells, strict=False)}
        # A failed cell is tried again from its snapshot: the cause may have been the machine's.
        earlier = {run: folder.result(cell) for run, cell in self._cells.items()}
        self._results = {run: kept for run, kept in earlier.items() if kept and kept.state == "finished"}
        self._steps = {run: self._cells[run].settings.steps for run in self._results}

    def left(self) -> list[Cell]:
        return [cell for run, cell in self._cells.items() if run not in self._results]

    def record(self, cell: Cell, result: CellResult) -> None:
        result = self._folder.record(cell, result)
        if result.state != "interrupted":
            self._results[cell.run] = result
            self.summarise()
            self.advance(cell, cell.settings.steps)

    def advance(self, cell: Cell, steps: int) -> None:
        self._steps[cell.run] = min(steps, cell.settings.steps)
        share = sum(self._steps.values()) / sum(each.settings.steps for each in self._cells.values())
        failed = sum(result.state == "failed" for result in self._results.values())
        self._on_progress(SweepProgress(len(self._cells), len(self._results) - failed, failed, share))

    def results(self) -> Results:
        grouped: dict[str, dict[int, CellResult]] = {runs: {} for runs in self._runs.values()}
        for run, result in self._results.items():
            cell = self._cells[run]
            grouped[_runs_of(cell)][cell.settings.seed] = result
        return grouped

    def summarise(self) -> SweepResult:
        """Write the summary of the results so far."""
        variants, threshold = summarise(self._variants, self._runs, self.results(), self._threshold)
        result = SweepResult(
            folder=str(self._folder.path),
            seeds=self._seeds,
            episodes=self._episodes,
            threshold=threshold,
            interrupted=bool(self.left()),
            variants=variants,
        )
        for name, text in (("json", result.model_dump_json(indent=2)), ("csv", as_csv(result))):
            with replacing(self._folder.path / f"summary.{name}") as file:
                file.write(text.encode())
        return result


def _runs_of(cell: Cell) -> str:
    return "/".join(cell.run.parts[-3:-1])
