"""A run on disk: settings.json, the last and the best snapshot, and TensorBoard events. Data only."""

import pickle
import shutil
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field

from controller.files import claiming, replacing
from controller.policy_description import TaskCheck, task_checks
from controller.robot import Robot
from controller.spaces import Spaces
from controller.validation import Table, check_format, read_description
from firmware_bridge.errors import Refusal
from training.agent import Agent
from training.settings import Settings

FORMAT = 2
Snapshot = Literal["best", "last"]


class RunDescription(Table):
    format: Literal[1, 2] = 2
    robot: Robot | None
    env: str | None
    settings: Settings
    observations: dict[str, str]
    actions: dict[str, str]
    action_low: list[float]
    action_high: list[float]
    discrete: bool = False
    task_checks: list[TaskCheck] = Field(default_factory=list)
    """Made when training began, so that export needs none of the task's code."""

    @property
    def spaces(self) -> Spaces:
        low, high = np.array([self.action_low, self.action_high])
        return Spaces(self.observations, self.actions, low, high, self.discrete)


def describe(subject: Robot | str, settings: Settings, spaces: Spaces) -> RunDescription:
    return RunDescription(
        robot=subject if isinstance(subject, Robot) else None,
        env=subject if isinstance(subject, str) else None,
        settings=settings,
        observations=spaces.observations,
        actions=spaces.actions,
        action_low=spaces.low.tolist(),
        action_high=spaces.high.tolist(),
        discrete=spaces.discrete,
        task_checks=task_checks(subject) if isinstance(subject, Robot) else [],
    )


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._settings = self.path / "settings.json"

    @property
    def started(self) -> bool:
        return self._snapshot("last").exists()

    def claimed(self) -> AbstractContextManager[None]:
        return claiming(self._settings)

    def describe(self, description: RunDescription) -> None:
        with replacing(self._settings) as file:
            file.write(description.model_dump_json(indent=2).encode())

    def description(self) -> RunDescription:
        if not self._settings.is_file():
            raise Refusal(f"{self.path} is not a run folder: give one that `kilotick train -o` wrote")
        return read_description(RunDescription, self._settings, FORMAT)

    def save(self, state: dict[str, Any], best: bool) -> None:
        # The best goes first: the last snapshot records its score, and must never point at a lost one.
        names: list[Snapshot] = ["best", "last"] if best else ["last"]
        with replacing(self._snapshot(names[0])) as file:
            torch.save(state | {"format": FORMAT}, file)
        for name in names[1:]:
            with self._snapshot(names[0]).open("rb") as source, replacing(self._snapshot(name)) as file:
                shutil.copyfileobj(source, file)

    def load(self, name: Snapshot, settings: Settings | None = None) -> tuple[Agent, dict[str, Any]]:
        """Return the agent, on the processor unless `settings` say otherwise, and the whole snapshot.

        A run that was never evaluated has only its last.
        """
        description = self.description()
        path = self._snapshot(name if self._snapshot(name).exists() else "last")
        if not path.exists():
            raise Refusal(f"{self.path} has no snapshot yet: train it first")
        agent = Agent(
            description.spaces, settings or description.settings.model_copy(update={"device": "cpu"})
        )
        try:
            state: dict[str, Any] = torch.load(path, "cpu", weights_only=True, mmap=True)
            check_format(state["format"], FORMAT, path)
            agent.restore(state["agent"])
        except Refusal:
            raise
        except (RuntimeError, OSError, LookupError, TypeError, ValueError, EOFError, pickle.UnpicklingError):
            raise Refusal(f"{path} is damaged, holds more than data, or belongs to another run") from None
        return agent, state

    def _snapshot(self, name: Snapshot) -> Path:
        return self.path / f"{name}.pt"
