"""The training run: collect, learn, evaluate, keep snapshots."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import torch

from controller.policy_description import passes
from controller.robot import Robot
from controller.robot_file import load_robot
from controller.signals import on_signals
from controller.tasks import make_task
from firmware_bridge.errors import Fault, Refusal
from sim.evaluation import SELECTION, Evaluation, episode_seed, evaluation_pool, play_episodes, stored_subject
from sim.pool import Pool
from training.agent import Agent, learning_mode, product_threads
from training.algorithms import family_of
from training.bias import Rollouts, true_bias
from training.board import Board
from training.collector import Collector, training_pool
from training.run_folder import RunDescription, RunFolder, describe
from training.settings import Settings, layered, resolve_settings

REPORT_EVERY = 500
SNAPSHOT_EVERY_S = 60
FIXED_FOR_THE_RUN = (
    "algorithm",
    "recipe",
    "seed",
    "envs",
    "hidden",
    "activation",
    "critics",
    "shared_critic_layers",
    "replay_size",
    "n_step",
    "gamma",
    "decision_seconds",
    "episode_seconds",
    "simulation_hz",
    "random_steps",
    "updates_per_step",
    "eval_episodes",
    "critic_delay",
    "dueling",
    "commands",
)
FIXED_FOR_PPO = ("rollout_steps", "epochs", "batch_size")


@dataclass(frozen=True)
class TrainResult:
    """The scores are those of the best snapshot, and None before the first evaluation."""

    run: str
    steps: int
    total_steps: int
    seconds: float
    mean_return: float | None
    success_rate: float | None
    interrupted: bool


def train(
    robot: Robot | str | Path | None = None,
    *,
    out: str | Path,
    env: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    algorithm: str | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    on_progress: Callable[[TrainResult], object] = lambda result: None,
) -> TrainResult:
    """Train a policy on a robot or a Gymnasium environment until the run holds `steps` steps in all.

    Ctrl-C saves everything and returns with `interrupted` set. `workers` processes simulate a robot, and
    0 means this one. Their number does not change the result. Without it, all cores may be used.
    """
    if robot and env:
        raise Refusal("give a robot or --env, not both")
    folder = RunFolder(out)
    given = {"steps": steps, "seed": seed, "algorithm": algorithm, "recipe": recipe}
    overrides = dict(settings or {}) | {key: value for key, value in given.items() if value is not None}
    subject = load_robot(robot) if robot else env
    if resume and (folder.started or not subject):
        subject, resolved = _continued(folder, subject, overrides)
    elif subject:
        resolved = resolve_settings(subject, overrides)
    else:
        raise Refusal("give a robot file, a preset or --env")
    check_device(resolved.device)
    with ExitStack() as stack:
        stack.enter_context(folder.claimed())
        if folder.started and not resume:
            raise Refusal(f"{folder.path} already holds a run: add --resume, or choose another folder")
        stop = Event()
        stack.enter_context(on_signals(stop.set))
        pool = stack.enter_context(training_pool(subject, resolved, workers))
        judged = subject if isinstance(subject, str) else resolved.simulated(subject)
        judges = stack.enter_context(evaluation_pool(judged, resolved.eval_episodes, workers))
        free_cores = len(os.sched_getaffinity(0)) - pool.workers if workers is None else 1
        stack.enter_context(learning_mode(product_threads(resolved, free_cores)))
        return stack.enter_context(closing(_Run(folder, subject, resolved, pool, judges))).finish(
            stop, on_progress
        )


class _Run:
    def __init__(
        self, folder: RunFolder, subject: Robot | str, settings: Settings, pool: Pool, judges: Pool
    ) -> None:
        self._started = time.monotonic()
        self._folder, self._settings, self._judges = folder, settings, judges
        spaces = pool.spaces()
        description = describe(subject, settings, spaces)
        if folder.started:
            _check_unchanged(folder, description)
        self.agent, state = folder.load("last", settings) if folder.started else (Agent(spaces, settings), {})
        self._collector = Collector(pool, self.agent, state.get("collector"))
        self._best = Evaluation(**state["best"]) if state.get("best") else None
        self._hold = settings.hold(description.robot and settings.simulated(description.robot))
        folder.describe(description)
        self._board = Board(folder.path, self.agent.steps)
        self._reported = time.monotonic(), self.agent.learner.actor_updates

    def close(self) -> None:
        self._board.close()

    def finish(self, stop: Event, on_progress: Callable[[TrainResult], object]) -> TrainResult:
        agent, settings = self.agent, self._settings
        self._saved_at, self._saved_steps = time.monotonic(), agent.steps if self._folder.started else None
        while agent.steps < settings.steps and not stop.is_set():
            try:
                self._collector.step()
            except Fault as fault:
                if agent.learner.actor.parameters.isfinite().all():
                    self._save()
                raise Fault(f"{fault}. The last good snapshot is in {self._folder.path}") from None
            if self._passed(REPORT_EVERY):
                self._report()
                on_progress(self._result(interrupted=False))
            if self._passed(settings.eval_every) or agent.steps >= settings.steps:
                self._evaluate()
            if time.monotonic() - self._saved_at > SNAPSHOT_EVERY_S:
                self._save()
        if self._saved_steps != agent.steps:
            self._save()
        on_progress(result := self._result(interrupted=agent.steps < settings.steps))
        return result

    def _passed(self, interval: int) -> bool:
        return self.agent.steps % interval < self._settings.envs

    def _report(self) -> None:
        values = self.agent.review()
        if returns := self._collector.finished_returns:
            values["episode_return"] = float(np.mean(returns))
            returns.clear()
        (then, before), now, done = self._reported, time.monotonic(), self.agent.learner.actor_updates
        values["actor_updates_per_second"] = (done - before) / (now - then)
        self._reported = now, done
        self._board.write("train", values, self.agent.steps)

    def _evaluate(self) -> None:
        agent, settings, rollouts = self.agent, self._settings, Rollouts()
        first_seed = episode_seed(SELECTION, settings.seed, 0)
        score = play_episodes(
            agent.actor, self._judges, settings.eval_episodes, first_seed, on_step=rollouts.note
        ).summary()
        values = {name: value for name, value in asdict(score).items() if name != "episodes"}
        if bias := true_bias(agent, rollouts.ticks(), self._hold):
            values |= {
                "predicted_q": bias.predicted,
                "true_q": bias.followed,
                "true_bias": bias.predicted - bias.followed,
                "true_bias_share": bias.share,
            }
        self._board.write("eval", values, agent.steps)
        improved = bool(np.isfinite(score.mean_return)) and (
            self._best is None or _rank(score) >= _rank(self._best)
        )
        if improved:
            self._best = score
            self._save(best=True)

    def _save(self, best: bool = False) -> None:
        self._board.flush()
        state = {"agent": self.agent.state(), "collector": self._collector.state()}
        self._folder.save(state | {"best": self._best and asdict(self._best)}, best)
        self._saved_at, self._saved_steps = time.monotonic(), self.agent.steps

    def _result(self, interrupted: bool) -> TrainResult:
        return TrainResult(
            run=str(self._folder.path),
            steps=self.agent.steps,
            total_steps=self._settings.steps,
            seconds=time.monotonic() - self._started,
            mean_return=self._best.mean_return if self._best else None,
            success_rate=self._best.success_rate if self._best else None,
            interrupted=interrupted,
        )


def check_device(device: str) -> None:
    if device != "cpu" and int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise Refusal(f"torch sees no device {device}: install a CUDA build of torch, or --set device=cpu")


def _check_unchanged(folder: RunFolder, now: RunDescription) -> None:
    then = folder.description()
    free = {"format": now.format, "settings": now.settings, "env": now.env, "task_checks": now.task_checks}
    if then.model_copy(update=free) != now or (
        now.robot and not passes(make_task(now.robot), then.task_checks)
    ):
        raise Refusal(f"{folder.path} was trained on other observations or actions: start a new run")


def _rank(score: Evaluation) -> tuple[float, float]:
    return score.success_rate or 0.0, score.mean_return


def _continued(
    folder: RunFolder, subject: Robot | str | None, overrides: Mapping[str, Any]
) -> tuple[Robot | str, Settings]:
    stored = folder.description()
    if isinstance(subject, Robot) and subject != stored.robot:
        raise Refusal(f"{folder.path} was trained on another robot file: leave ROBOT out, or start a new run")
    # Naming the run's own recipe again must not undo what was set on top of it.
    settings = layered(stored.settings.model_dump() | dict(overrides))
    for key in FIXED_FOR_THE_RUN + FIXED_FOR_PPO * (family_of(settings.algorithm) == "ppo"):
        if getattr(settings, key) != getattr(stored.settings, key):
            raise Refusal(
                f"{key} is {getattr(stored.settings, key)} in {folder.path} and cannot change on --resume"
            )
    return subject or stored_subject(stored.robot, stored.env), settings
