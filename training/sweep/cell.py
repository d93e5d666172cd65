"""The work of one cell, wherever it runs: train one variant on one seed, then score the last snapshot."""

import math
import os
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from controller.robot import Robot
from controller.validation import Table
from firmware_bridge.errors import Fault, Refusal
from sim.evaluation import Evaluation, evaluate
from training.board import read_curves
from training.export_run import load_run
from training.settings import Settings
from training.trainer import train

Curve = list[tuple[int, float]]


@dataclass(frozen=True)
class Cell:
    run: Path
    robot: Robot | None
    env: str | None
    settings: Settings
    episodes: int
    disturb: dict[str, Any]


class CellResult(Table):
    format: Literal[1] = 1
    state: Literal["finished", "failed", "interrupted"]
    error: str | None = None
    score: Evaluation | None = None
    disturbed: Evaluation | None = None
    curves: dict[str, Curve] = Field(default_factory=dict)
    """TensorBoard's `eval/` tags, as pairs of step and value."""
    seconds: float = 0
    processor_seconds: float = 0


def run_cell(cell: Cell, workers: int, on_steps: Callable[[int], object] = lambda steps: None) -> CellResult:
    """Whatever goes wrong is the cell's result, so that the other cells go on."""
    started, used = time.monotonic(), _processor_seconds()
    try:
        result = _train_and_score(cell, workers, on_steps)
    except KeyboardInterrupt:
        result = CellResult(state="interrupted")
    except (Fault, Refusal) as error:
        result = CellResult(state="failed", error=str(error))
    except Exception:
        result = CellResult(state="failed", error=traceback.format_exc().strip())
    spent = {"seconds": time.monotonic() - started, "processor_seconds": _processor_seconds() - used}
    return result.model_copy(update=spent)


def _train_and_score(cell: Cell, workers: int, on_steps: Callable[[int], object]) -> CellResult:
    trained = train(
        cell.robot,
        env=cell.env,
        out=cell.run,
        resume=True,
        settings=cell.settings.model_dump(),
        workers=workers,
        on_progress=lambda now: on_steps(now.steps),
    )
    if trained.interrupted:
        return CellResult(state="interrupted")
    policy = load_run(cell.run, "last")
    play = partial(evaluate, policy, cell.episodes, robot=cell.robot, env=cell.env, workers=workers)
    score, disturbed = play(), play(plant=cell.disturb) if cell.disturb else None
    if not all(math.isfinite(each.mean_return) for each in (score, disturbed) if each):
        raise Fault("the last snapshot's return is not finite")
    curves = {
        tag: [(int(step), float(value)) for step, value in zip(*curve, strict=True) if math.isfinite(value)]
        for tag, curve in read_curves(cell.run).items()
        if tag.startswith("eval/")
    }
    return CellResult(state="finished", score=score, disturbed=disturbed, curves=curves)


def _processor_seconds() -> float:
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system
