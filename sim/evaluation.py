"""Scoring a policy on episodes that training never sees."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from controller.policy import Policy
from controller.policy_description import check_match
from controller.robot import Robot
from controller.robot_file import load_robot, with_plant
from controller.tasks.task import Flags
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array
from sim.batch import Outcome
from sim.environment import GymBatch
from sim.fleet import fleet_size, robot_batch
from sim.pool import Pool
from sim.showing import film, watch

SLOTS = 20
TRAINING, SELECTION, TEST = range(3)
"""Streams of episodes that never meet: for learning, for choosing the best snapshot, and for `eval`."""


def episode_seed(stream: int, seed: int, episode: int) -> int:
    return (seed << 42) + (stream << 40) + episode


@dataclass(frozen=True)
class Evaluation:
    episodes: int
    mean_return: float
    success_rate: float | None
    collision_rate: float | None = None
    """Only a fleet has one. Each of its bases plays an episode of its own."""


class Played(NamedTuple):
    """One entry for each episode. A success or a collision is 1 or 0, or NaN where there is no such thing."""

    returns: Array
    successes: Array
    collisions: Array

    def summary(self) -> Evaluation:
        rates = [None if np.isnan(flags).all() else float(np.nan_to_num(flags).mean()) for flags in self[1:]]
        return Evaluation(len(self.returns), float(self.returns.mean()), *rates)


def stored_subject(robot: Robot | None, env: str | None) -> Robot | str:
    """Return what a run or policy was trained on, unless making it would import code that the file names."""
    if robot:
        return robot
    if env is None:
        raise Refusal("it does not say what it was trained on: pass --env, or export it with --robot")
    if ":" in env:
        raise Refusal(f"it was trained on {env!r}, and code is never loaded on a file's word: pass --env")
    return env


def evaluation_pool(subject: Robot | str, episodes: int, workers: int | None = None) -> Pool:
    """Return environments that ask the policy on every tick, as the robot will."""
    count = min(episodes, SLOTS)
    if isinstance(subject, str):
        return Pool(partial(GymBatch, subject), count, workers=0)
    workers, size = min(os.cpu_count() or 1, 4) if workers is None else workers, fleet_size(subject)
    return Pool(partial(robot_batch, subject), count + -count % size, workers, size)


def evaluate(
    policy: Policy | str | Path,
    episodes: int = 100,
    seed: int = 0,
    *,
    robot: Robot | str | Path | None = None,
    env: str | None = None,
    plant: Mapping[str, Any] | None = None,
    video: str | Path | None = None,
    gui: bool = False,
    workers: int | None = None,
    on_progress: Callable[[int], object] = lambda finished: None,
    on_showing: Callable[[float], object] = lambda share: None,
) -> Evaluation:
    """Score a policy on randomised plants and unseen goals: by default, those of what it was trained on.

    Before that, `video` records the first of those episodes as a GIF, and `gui` plays them in a window.
    A robot is simulated in `workers` processes: by default one a core, up to four. 0 means this one.
    """
    if video and Path(video).suffix.lower() != ".gif":
        raise Refusal(f"--video writes a GIF: end {video} in .gif")
    first_seed = episode_seed(TEST, seed, 0)
    policy = policy if isinstance(policy, Policy) else Policy(policy)
    description = policy.description
    subject = load_robot(robot, trained_on=description.robot) if robot else env
    subject = subject or stored_subject(description.robot, description.env)
    if isinstance(subject, Robot):
        check_match(description, subject)
        subject, seeds = with_plant(subject, plant), range(first_seed, first_seed + episodes)
        if (gui or video) and fleet_size(subject) > 1:
            raise Refusal("--video and --gui show one robot, and this is a fleet")
        if gui:
            watch(policy, subject, seeds, on_showing)
        if video:
            film(policy, subject, seeds, Path(video), on_showing)
    elif plant or video or gui:
        raise Refusal("--plant, --video and --gui need a robot, and this is a Gymnasium environment")
    with evaluation_pool(subject, episodes, workers) as pool:
        if len(pool.spaces().actions) != len(description.actions):
            raise Refusal(f"{env} does not take the policy's {len(description.actions)} actions")
        return play_episodes(policy, pool, episodes, first_seed, on_progress).summary()


def play_episodes(
    act: Callable[[Array], Array],
    pool: Pool,
    episodes: int,
    first_seed: int,
    on_progress: Callable[[int], object] = lambda finished: None,
    on_step: Callable[[Array, Array, Outcome, Flags], object] = lambda *step: None,
) -> Played:
    """Run episodes with consecutive seeds, so that the result does not depend on the pool's size.

    `on_step` gets each slot's observation, action and outcome, and whether it is in its first episode.
    """
    playing = np.arange(pool.count)
    returns, successes, collisions = np.zeros(episodes), np.zeros(episodes), np.full(episodes, np.nan)
    observation = pool.begin([first_seed + episode for episode in playing.tolist()])
    finished = 0
    while finished < episodes:
        seen, action = observation, act(observation)
        pool.send(action, [first_seed + episode + pool.count for episode in playing.tolist()])
        outcome, observation = pool.receive()
        on_step(seen, action, outcome, playing < pool.count)
        counted = playing < episodes
        ended = outcome.terminated | outcome.truncated
        returns[playing[counted]] += outcome.reward[counted]
        if ended.any():
            successes[playing[counted & ended]] = outcome.success[counted & ended]
            if outcome.collided is not None:
                collisions[playing[counted & ended]] = outcome.collided[counted & ended]
            finished += int((counted & ended).sum())
            playing = playing + pool.count * ended
            on_progress(finished)
    return Played(returns, successes, collisions)
