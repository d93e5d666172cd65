"""What a run is to do, and which pilot and source of goals that makes."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from controller.body import State
from controller.duel import TakingTurns, ToAndFro
from controller.feeds import AGE_LIMIT_S, LONGEST_AGE_LIMIT_S, POSE, finite_numbers
from controller.goal_file import read_columns
from controller.goals import Drawn, Route, Source, Standing, Waypoints, checked_goal
from controller.pilots import Absent, Exploration, Exploring, Pilot
from controller.policy import Policy
from controller.robot import Robot
from controller.tasks import Task
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array

PATH_COLUMNS = {"t": "s", "x": "m", "y": "m", "z": "m"}


@dataclass(frozen=True)
class Orders:
    """Without a limit the loop runs until it is stopped, or until its waypoints or path end."""

    goal: Sequence[float] | None = None
    random_goals: bool = False
    seed: int | None = None
    seconds: float | None = None
    episodes: int | None = None
    speed: float = 1.0
    shadow: bool = False
    waypoints: Array | None = None
    path: Array | None = None
    pose: Sequence[float] | None = None
    """Where a base starts, if a feed and not its odometry says where it is."""
    age_limit_s: float = AGE_LIMIT_S
    explore: float = 0.0
    """The deviation of the noise on each action, in units of its half-range."""
    excite: bool = False
    """Whether a scripted motion takes the place of policy and goals."""
    rival: Policy | None = None
    """A second policy, which takes turns with the first on random goals."""
    _spare_seed: int = field(default_factory=lambda: random.SystemRandom().getrandbits(32), compare=False)

    @property
    def noise_seed(self) -> int:
        return self._spare_seed if self.seed is None else self.seed

    def check(self, robot: Robot) -> None:
        if not 0 < self.speed <= 1:
            raise Refusal(f"--speed is a fraction above 0 and at most 1, not {self.speed}")
        given = {"--goal": self.goal, "--waypoints": self.waypoints, "--path": self.path}
        named = [name for name, value in given.items() if value is not None]
        if len(named := named + ["--random-goals"] * self.random_goals + ["--excite"] * self.excite) > 1:
            raise Refusal(f"give {named[0]} or {named[1]}, not both")
        if not all(limit is None or limit > 0 for limit in (self.seconds, self.episodes)):
            raise Refusal("--seconds and --episodes must be above 0")
        if not 0 < self.age_limit_s <= LONGEST_AGE_LIMIT_S:
            raise Refusal(
                f"age_limit_s is above 0 and at most {LONGEST_AGE_LIMIT_S:g}, not {self.age_limit_s}"
            )
        if self.pose is not None:
            if not robot.base:
                raise Refusal("a pose feed is for a wheeled base: an arm knows its pose from its joints")
            finite_numbers(self.pose, "a pose", POSE)
        if not 0 <= self.explore <= 1:
            raise Refusal(f"--explore is a fraction of each action's half-range, 0 to 1, not {self.explore}")
        if self.explore and (self.waypoints is not None or self.path is not None):
            raise Refusal("--explore keeps the robot from settling at a waypoint: use --random-goals")
        if self.rival and not self.random_goals:
            raise Refusal("two policies take turns on random goals only")
        if self.excite:
            self._check_excitation(robot)

    def pilot(
        self, policy: Policy | None, task: Task, slot: Callable[[], int], episode: Callable[[], int]
    ) -> Pilot:
        """Return what chooses the actions: in a plain run, the policy itself."""
        pilot: Pilot = policy or Absent(task)
        if self.rival:
            pilot = TakingTurns((pilot, self.rival), episode)
        if self.explore:
            pilot = Exploring(pilot, Exploration(task, self.explore, self.noise_seed), slot)
        return pilot

    def log_header(self, task: Task, policy: Policy | None, emulated: bool) -> dict[str, Any]:
        header = log_header(task, policy.sha256 if policy else "", emulated, self.shadow, self.speed)
        noise = {"explore": self.explore, "noise_seed": self.noise_seed} if self.explore else {}
        rival = {"rival_sha256": self.rival.sha256} if self.rival else {}
        return header | {"pose_feed": self.pose is not None, "excite": self.excite} | noise | rival

    def source(self, task: Task, state: State) -> Source | None:
        """Refuse every goal that training did not cover, for a robot that starts in `state`."""
        if self.goal is not None:
            return Standing(checked_goal(task, self.goal, state))
        if self.waypoints is not None:
            return Waypoints(task, self.waypoints, state, self.speed)
        if self.path is not None:
            return Route(task, self.path, state, self.speed)
        if not self.random_goals:
            return None
        return (ToAndFro if self.rival else Drawn)(task, np.random.default_rng(self.seed))

    def _check_excitation(self, robot: Robot) -> None:
        for name in ("explore", "shadow", "episodes"):
            if getattr(self, name):
                raise Refusal(f"--excite moves the robot by a script, for --seconds: leave --{name} out")
        if torqued := [joint.name for joint in robot.joints if joint.mode == "torque"]:
            raise Refusal(
                f"--excite cannot hold up {', '.join(torqued)} in torque mode: "
                "record a policy with --explore instead"
            )


def table_of(given: str | Path | ArrayLike, what: str, units: Mapping[str, str]) -> Array:
    """Return the rows of a CSV file, or the rows that were given in its place."""
    if isinstance(given, str | Path):
        return read_columns(given, units)
    rows = np.atleast_1d(np.array(given, dtype=object))
    if not len(rows):
        raise Refusal(f"give at least one {what}")
    return np.array([finite_numbers(row, f"a {what}", list(units)) for row in rows])


def log_header(task: Task, policy_sha256: str, emulated: bool, shadow: bool, speed: float) -> dict[str, Any]:
    sizes = {
        "joints": len(task.robot.joints),
        "goals": len(task.goals),
        "observations": len(task.observations),
        "actions": len(task.actions),
    }
    run = {"policy_sha256": policy_sha256, "emulated": emulated, "shadow": shadow, "speed": speed}
    return run | {"robot": task.robot.model_dump(mode="json"), "sizes": sizes}
