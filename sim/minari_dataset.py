"""A log's transitions as a Minari dataset, for offline learners."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import minari  # type: ignore[import-untyped]
import numpy as np
from gymnasium.spaces import Box
from minari.data_collector import EpisodeBuffer  # type: ignore[import-untyped]
from minari.dataset.minari_storage import MinariStorage  # type: ignore[import-untyped]

from controller.convert import Conversion, creating
from controller.log_reader import Transitions
from controller.log_view import LogView
from controller.robot import Robot
from firmware_bridge.errors import Refusal


def write_minari(
    log: str | Path,
    out: str | Path,
    robot: Robot | str | Path | None = None,
    on_progress: Callable[[float], object] = lambda share: None,
) -> Conversion:
    """Write the folder `out`. Each unbroken chain of transitions becomes one episode."""
    with creating(Path(out), folder=True):
        view = LogView(log, robot)
        storage = _new_storage(Path(out).absolute(), view)
        episodes = _Episodes()
        for block in view.blocks():
            storage.update_episodes(episodes.pieces(view.transitions(block)))
            on_progress(block.stop / len(view.log))
        if not episodes.lengths:
            cause = "is a shadow run, whose actions were never applied" if view.log.shadow else "never acted"
            raise Refusal(f"{log} {cause}, so it has no transitions: convert it to csv or npz")
        # Minari notes only the last piece's length for an episode that came in several.
        storage.update_episode_metadata({"total_steps": length} for length in episodes.lengths)
    return Conversion(str(out), len(view.log), sum(episodes.lengths), view.log.damaged)


class _Episodes:
    """Cuts blocks of transitions at the episodes' ends. An episode may go on in the next block."""

    def __init__(self) -> None:
        self.lengths: list[int] = []
        self._ended = True

    def pieces(self, steps: Transitions) -> Iterator[EpisodeBuffer]:
        ends = steps.terminated | steps.truncated
        for piece in np.split(np.arange(len(ends)), np.flatnonzero(ends) + 1):
            if not len(piece):
                continue
            observations = steps.next_observation[piece]
            if self._ended:
                self.lengths.append(0)
                observations = np.concatenate([steps.observation[piece[:1]], observations])
            self.lengths[-1] += len(piece)
            self._ended = bool(ends[piece[-1]])
            yield EpisodeBuffer(
                id=len(self.lengths) - 1,
                observations=list(observations),
                actions=list(steps.action[piece]),
                rewards=list(steps.reward[piece]),
                terminations=list(steps.terminated[piece]),
                truncations=list(steps.truncated[piece]),
            )


def _new_storage(folder: Path, view: LogView) -> MinariStorage:
    task, log = view.task, view.log
    storage = MinariStorage.new(
        folder / "data",
        Box(-np.inf, np.inf, (len(task.observations),), np.float32),
        Box(task.action_low.astype(np.float32), task.action_high.astype(np.float32)),
    )
    name = re.sub(r"[^-\w]", "_", folder.name)
    storage.update_metadata(
        {
            "dataset_id": name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0",
            "minari_version": minari.__version__,
            "description": f"{log.robot.name}, task {log.robot.task.name}, at {log.robot.rate_hz:g} Hz",
            "emulated": log.emulated,
            "policy_sha256": log.policy_sha256,
            "observation_names": view.names["observation"],
            "action_names": view.names["action"],
        }
    )
    return storage
