"""Fit the simulator to the logs, go on learning from both, and keep the result only if it is better."""

import json
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from controller.log_reader import Log
from controller.robot import Robot
from firmware_bridge.errors import Refusal
from sim.evaluation import SLOTS, Evaluation, evaluation_pool
from sim.identify import Identification, fit_plant
from training.agent import Agent, learning_mode
from training.finetuning.experience import gather, unfitness
from training.finetuning.gate import JUDGED_SECONDS, Standing, Verdict, episodes_in, judge
from training.finetuning.start import continued, retune
from training.logged import logs_of, trained_robot
from training.run_folder import RunFolder, describe
from training.trainer import TrainResult, train

LOGGED_SHARE = 0.5
ANCHOR, RETUNED_ANCHOR = 1.0, 0.1
"""A changed gain means that the logged actions are known to be too strong or too weak."""
FITTING, RETUNING, LEARNING = 0.2, 0.3, 0.75
"""Where each stage ends on the progress bar."""

Progress = Callable[[float, str], object]


@dataclass(frozen=True)
class Changes:
    identification: Identification
    gain: float
    """What the actor's last layer was multiplied by before it went on learning."""
    learnt: bool
    """False if the actor was better before that learning than after it, and so was kept as it then was."""


@dataclass(frozen=True)
class FinetuneResult:
    """`before`, `after` and `changes` are None if the logs were unfit to learn from."""

    accepted: bool
    reason: str
    before: Standing | None
    after: Standing | None
    run: str
    changes: Changes | None
    damaged_logs: list[str]
    seconds: float


def finetune(
    run: str | Path,
    logs: Sequence[str | Path] | str | Path,
    out: str | Path,
    *,
    robot: Robot | str | Path | None = None,
    offline: bool = False,
    logged_share: float | None = None,
    anchor: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    on_progress: Progress = lambda share, stage: None,
) -> FinetuneResult:
    """Write a new run folder that holds the new policy if it is accepted, and the old one if not.

    `logged_share` of each batch comes from the logs, and the rest from the fitted simulator. `offline`
    makes it 1. `anchor` pulls the actor toward the logged actions.
    """
    started, source, out = time.monotonic(), RunFolder(run), Path(out)
    _check_new(out, source.path)
    share = _logged_share(offline, logged_share, anchor)
    described, (old, _) = trained_robot(source, robot), source.load("best")
    given = {key: value for key, value in (("steps", steps), ("seed", seed)) if value is not None}
    overrides = dict(settings or {}) | given
    continued(old.td3.settings, described, share == 1, overrides)  # Refuses before any work is done.
    opened = logs_of(source, [logs] if isinstance(logs, str | Path) else logs, described)
    out.parent.mkdir(parents=True, exist_ok=True)
    # Until the gate has spoken, nothing stands where it could be taken for the result.
    with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
        candidate = Path(scratch, "rejected")
        job = _Job(old, overrides, described, share, anchor, workers, on_progress)
        verdict, changes = job.attempt(opened, RunFolder(candidate))
        kept = candidate if verdict.accepted else _old_run_with(candidate, source.path)
        result = FinetuneResult(
            *(verdict.accepted, verdict.reason, verdict.before, verdict.after, str(out), changes),
            damaged_logs=[log.name for log in opened if log.damaged],
            seconds=time.monotonic() - started,
        )
        (kept / "finetune.json").write_text(json.dumps(asdict(result), indent=2))
        kept.rename(out)
    return result


@dataclass(frozen=True)
class _Job:
    old: Agent
    overrides: Mapping[str, Any]
    robot: Robot
    share: float
    anchor: float | None
    workers: int | None
    on_progress: Progress

    def attempt(self, logs: Sequence[Log], folder: RunFolder) -> tuple[Verdict, Changes | None]:
        if reason := unfitness(logs):
            return Verdict(False, reason), None
        tell, seed = self.on_progress, int(self.overrides.get("seed", self.old.settings.seed))
        robot, report = fit_plant(self.robot, logs, seed, lambda done: tell(FITTING * done, "fitting"))
        settings = continued(self.old.settings, robot, self.share == 1, self.overrides)
        experience = gather(logs, settings.hold(robot), np.random.default_rng(seed))
        if not experience:
            raise Refusal(
                "the logs hold too few episodes to learn from some and check on others: record more"
            )
        with evaluation_pool(settings.simulated(robot), SLOTS, self.workers) as pool, learning_mode():
            start = self.old.heir(settings, pool.spaces())
            gain = 1.0 if self.share == 1 else retune(start, robot, pool)
            anchor = ANCHOR if gain == 1 else RETUNED_ANCHOR
            start.keep(experience.learning, self.share, anchor if self.anchor is None else self.anchor)
            tell(RETUNING, "learning")
            candidates = [self._learn(start, robot, folder), *[start] * (gain != 1)]
            tell(LEARNING, "judging")
            verdict, chosen = judge(self.old, candidates, robot, pool, experience)
        if chosen is start and verdict.after:
            score = Evaluation(
                episodes_in(JUDGED_SECONDS, robot), verdict.after.mean_return, verdict.after.success_rate
            )
            folder.save({"agent": start.state(), "best": asdict(score)}, best=True)
        tell(1, "judged")
        return verdict, Changes(report, gain, chosen is not start)

    def _learn(self, start: Agent, robot: Robot, folder: RunFolder) -> Agent:
        def tell(now: TrainResult) -> None:
            self.on_progress(RETUNING + (LEARNING - RETUNING) * now.steps / now.total_steps, "learning")

        folder.describe(describe(robot, start.settings, start.spaces))
        folder.save({"agent": start.state()}, best=False)
        if train(robot, out=folder.path, resume=True, workers=self.workers, on_progress=tell).interrupted:
            raise KeyboardInterrupt
        return folder.load("best")[0]


def _old_run_with(rejected: Path, run: Path) -> Path:
    copy = shutil.copytree(run, rejected.with_name("old"), ignore=shutil.ignore_patterns(rejected.name))
    if rejected.exists():
        rejected.rename(copy / rejected.name)
    return copy


def _check_new(out: Path, run: Path) -> None:
    if out.resolve().is_relative_to(run.resolve()):
        raise Refusal(f"the old run is never changed: choose a folder outside {run}")
    if out.is_symlink() or (out.exists() and (out.is_file() or any(out.iterdir()) or out.samefile("."))):
        raise Refusal(f"{out} is in use: choose a new folder")


def _logged_share(offline: bool, share: float | None, anchor: float | None) -> float:
    if offline and share is not None:
        raise Refusal("give --offline or --logged-share, not both")
    if not 0 <= (share or 0) <= 1:
        raise Refusal(f"--logged-share is from 0 to 1, not {share}")
    if not 0 <= (anchor or 0) < np.inf:
        raise Refusal(f"--anchor is 0 or more, not {anchor}")
    return 1 if offline else LOGGED_SHARE if share is None else share
