"""From a run folder, or a Stable-Baselines3 zip, to a policy file."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from controller.files import replacing
from controller.policy import Policy
from controller.robot import Robot
from export.onnx_file import COMPARED, Subject, checked_policy
from export.sb3 import convert_sb3
from firmware_bridge.errors import Refusal
from training.agent import learning_mode
from training.run_folder import RunFolder, Snapshot


@dataclass(frozen=True)
class ExportResult:
    policy: str
    sha256: str
    max_error: float
    """The largest difference from torch on typical observations, in the action's units."""


def export_policy(
    run: str | Path,
    out: str | Path,
    snapshot: Snapshot = "best",
    *,
    robot: Robot | str | Path | None = None,
    normalizer: str | Path | None = None,
) -> ExportResult:
    """Write an actor as one ONNX file, once it has been checked against torch.

    `run` is a run folder or a Stable-Baselines3 zip. A zip holds neither joints nor normalisation, so
    `robot` and `normalizer`, a file from VecNormalize.save, supply them.
    """
    if Path(out).exists() and Path(out).suffix.lower() != ".onnx":
        raise Refusal(f"{out} exists and is not an .onnx file: choose another name")
    if Path(run).is_file() or (Path(run).suffix.lower() == ".zip" and not Path(run).is_dir()):
        policy, max_error = convert_sb3(Path(run), robot, normalizer)
    elif robot or normalizer:
        raise Refusal(f"--robot and --normalizer are for a Stable-Baselines3 zip, and {run} is not a file")
    else:
        policy, max_error = _convert(run, snapshot)
    with replacing(Path(out)) as file:
        file.write(policy.content)
    return ExportResult(str(out), policy.sha256, max_error)


def load_run(run: str | Path, snapshot: Snapshot = "best") -> Policy:
    """Return the policy that `export_policy` would write."""
    return _convert(run, snapshot)[0]


def _convert(run: str | Path, snapshot: Snapshot) -> tuple[Policy, float]:
    folder = RunFolder(run)
    description = folder.description()
    agent, state = folder.load(snapshot)
    if not (agent.steps or agent.heritage.steps):
        raise Refusal(f"{run} has not taken a step yet: train it first")
    provenance = {
        "kilotick": version("kilotick"),
        "algorithm": description.settings.algorithm,
        "steps": agent.heritage.steps + agent.steps,
        "settings": description.settings.model_dump(mode="json"),
        "evaluation": state["best"] if snapshot == "best" else None,
    }
    subject = Subject(agent.spaces, description.robot, description.env, provenance, description.task_checks)
    with learning_mode():
        return checked_policy(
            agent.actor, subject, agent.replay.observations(COMPARED, np.random.default_rng(0))
        )
