"""The rows of the campaign, and running them."""

import time
import xml.etree.ElementTree as ET
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from controller.controller import checked_robot
from controller.files import replacing
from controller.loop import Orders
from controller.policy import Policy
from controller.robot import Robot
from controller.robot_file import load_robot
from firmware_bridge.errors import Fault, Refusal, suggest
from sim.hil import feed_rows, link_rows, motor_rows, process_rows, session_rows
from sim.hil.evidence import NotApplicable, Violation
from sim.hil.setup import Setup

ROWS: dict[str, Callable[[Setup], str]] = {
    "sparse-loss": link_rows.sparse_loss,
    "corruption": link_rows.corruption,
    "split-late-doubled-echoed": link_rows.split_late_doubled_echoed,
    "replies-lost": link_rows.replies_lost,
    "commands-lost": link_rows.commands_lost,
    "unplugged": process_rows.unplugged,
    "output-jammed": link_rows.output_jammed,
    "second-owner": process_rows.second_owner,
    "silent-motor": motor_rows.silent_motor,
    "alarm": motor_rows.alarm,
    "brown-out": motor_rows.brown_out,
    "blocked-joint": motor_rows.blocked_joint,
    "impossible-value": motor_rows.impossible_value,
    "frozen-sensor": motor_rows.frozen_sensor,
    "wrap": feed_rows.wrap,
    "policy-not-finite": motor_rows.policy_not_finite,
    "policy-wild": motor_rows.policy_wild,
    "policy-slow": motor_rows.policy_slow,
    "host-killed": process_rows.host_killed,
    "host-frozen": process_rows.host_frozen,
    "guardian-lost": process_rows.guardian_lost,
    "soak": process_rows.load_and_soak,
    "signals": process_rows.operator_signals,
    "blocked-console": process_rows.blocked_console,
    "stop-and-rearm": session_rows.stop_and_rearm,
    "clock-step": session_rows.clock_step,
    "disk": process_rows.disk,
    "torn-log": session_rows.torn_log,
    "bad-values": session_rows.bad_values,
    "wrong-model": session_rows.wrong_model,
    "rate-cannot-be-met": session_rows.rate_cannot_be_met,
    "reversed-joint": motor_rows.reversed_joint,
    "unprotected-drive": session_rows.unprotected_drive,
    "leftover-state": session_rows.leftover_state,
    "shutdown": session_rows.shutdown,
}
NUMBERS = {name: number for number, name in enumerate(ROWS, 1)}
SHORTEST_SOAK_S = 5


@dataclass(frozen=True)
class RowResult:
    row: int
    name: str
    outcome: Literal["passed", "failed", "skipped"]
    detail: str
    seconds: float


@dataclass(frozen=True)
class HilReport:
    robot: str
    passed: int
    failed: int
    skipped: int
    faults: list[RowResult]
    emulated: bool = True

    def write_junit(self, path: Path) -> None:
        counts = {"tests": len(self.faults), "failures": self.failed, "skipped": self.skipped, "errors": 0}
        suites = ET.Element("testsuites")
        suite = ET.SubElement(
            suites, "testsuite", {k: str(v) for k, v in counts.items()}, name=f"hil {self.robot}"
        )
        for row in self.faults:
            case = ET.SubElement(
                suite, "testcase", classname="kilotick.hil", name=row.name, time=f"{row.seconds:.2f}"
            )
            if row.outcome != "passed":
                ET.SubElement(case, "failure" if row.outcome == "failed" else "skipped", message=row.detail)
            ET.SubElement(case, "system-out").text = row.detail
        with replacing(path) as file:
            ET.ElementTree(suites).write(file, "utf-8", xml_declaration=True)


def run_hil(
    policy: Policy | str | Path,
    robot: Robot | str | Path,
    faults: Sequence[str] = ("all",),
    *,
    seed: int = 0,
    soak_s: float = 20.0,
    on_row: Callable[[RowResult, int], object] = lambda result, total: None,
) -> HilReport:
    """Play the named rows, by name or number, on an emulation of `robot`."""
    names = _chosen(faults)
    if not soak_s >= SHORTEST_SOAK_S:
        raise Refusal(f"--soak must be at least {SHORTEST_SOAK_S} seconds")
    policy = policy if isinstance(policy, Policy) else Policy(policy)
    robot = checked_robot(policy, load_robot(robot, trained_on=policy.description.robot), Orders())
    setup, results = Setup.of(robot, policy, seed, soak_s), []
    for name in names:
        results.append(_play(name, setup))
        on_row(results[-1], len(names))
    outcomes = [result.outcome for result in results]
    return HilReport(
        robot.name, outcomes.count("passed"), outcomes.count("failed"), outcomes.count("skipped"), results
    )


def _chosen(faults: Sequence[str]) -> list[str]:
    by_word = {str(number): name for name, number in NUMBERS.items()} | {name: name for name in ROWS}
    words = [word.strip().lower() for word in faults]
    for word in words:
        if word not in by_word and word != "all":
            raise Refusal(f"unknown fault '{word}': {suggest(word, ROWS)}")
    return list(ROWS) if "all" in words else [by_word[word] for word in words]


def _play(name: str, setup: Setup) -> RowResult:
    started = time.monotonic()
    outcome: Literal["passed", "failed", "skipped"]
    try:
        outcome, detail = "passed", ROWS[name](setup)
    except NotApplicable as reason:
        outcome, detail = "skipped", str(reason)
    except (Violation, Refusal, Fault) as failure:
        outcome, detail = "failed", str(failure)
    return RowResult(NUMBERS[name], name, outcome, detail, time.monotonic() - started)
