"""The report as one HTML file that has no script and fetches nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from html import escape
from pathlib import Path

from controller.files import replacing
from controller.log_view import LogView
from controller.report import figures
from controller.report.digest import Digest
from controller.report.html import document, facts, section, table
from controller.robot import Robot
from controller.urdf import Urdf
from firmware_bridge.errors import Refusal


@dataclass(frozen=True)
class Report:
    path: str
    ticks: int
    missed: int
    stale: int
    clamped: dict[str, int]
    """For each joint, the ticks in which the guard changed the policy's request."""
    damaged: bool


def write_report(
    log: str | Path,
    out: str | Path,
    robot: Robot | str | Path | None = None,
    on_progress: Callable[[float], object] = lambda share: None,
) -> Report:
    """Write the page to an .html file, or its plot of goal against measured to a .png file."""
    suffix = Path(out).suffix.lower()
    if suffix not in (".html", ".htm", ".png"):
        raise Refusal(f"a report is a web page or one plot: end {out} in .html or .png")
    digest = Digest(view := LogView(log, robot), on_progress)
    plot = partial(figures.goal_against_measured, digest)
    content = figures.render(plot, "png") if suffix == ".png" else _page(digest).encode()
    with replacing(Path(out)) as file:
        file.write(content)
    clamped = dict(zip(view.log.robot.joint_names, digest.clamped.sum(0).tolist(), strict=True))
    return Report(str(out), len(view.log), digest.missed, digest.stale, clamped, view.log.damaged)


def _page(digest: Digest) -> str:
    log = digest.view.log
    parts = []
    if fault := (log.summary or {}).get("stopped_by"):
        parts.append(f'<p class="alarm">Stopped by a fault: {escape(str(fault))}</p>')
    if log.damaged:
        parts.append('<p class="alarm">The log is torn or was never closed. These are its intact parts.</p>')
    parts.append(facts(_facts(digest)))
    if digest.stride > 2:
        parts.append(f"<p>Plots keep the least and the greatest value of every {digest.stride:,} ticks.</p>")
    source = (
        "The base's pose, as the robot knew it." if log.robot.base else "The tool, from the measured joints."
    )
    sections = {
        "Path": (source, figures.path, ""),
        "Goal against measured": (
            "A goal is drawn while the policy acts.",
            figures.goal_against_measured,
            "",
        ),
        "Joints": ("What each motor was told, and what it reported.", figures.joints, ""),
        "Clamps": ("Ticks in which the guard changed the policy's request.", figures.clamps, _clamps(digest)),
        "Stale reads": ("Ticks without a fresh reply, and slots without a tick.", figures.stale_reads, ""),
        "Latency": (
            "Compute runs from the reply to the command, inference included.",
            figures.latency,
            _timings(digest),
        ),
    }
    for heading, (caption, draw, below) in sections.items():
        parts.append(section(heading, caption, partial(draw, digest), below))
    return document(f"{log.robot.name}: {log.robot.task.name}", parts)


def _facts(digest: Digest) -> dict[str, str]:
    log, score, seconds = digest.view.log, digest.score, digest.view.seconds(slice(-1, None))[0]
    driver = "none: a scripted excitation" if log.excite else f"sha256 {log.policy_sha256[:16]}"
    motors = "emulated" if log.emulated else "on a serial port"
    return {
        "Log": digest.view.path.name.encode(errors="replace").decode(),
        "Motors": motors + (", in shadow: no command was sent" if log.shadow else ""),
        "Policy": f"{driver}, at {log.speed:.0%} of the speed limits",
        "Ticks": f"{len(log):,} in {seconds:,.1f} s, at {log.robot.rate_hz:g} Hz",
        "Episodes": f"{score.episodes:,} finished, {score.successes:,} successful by the robot's own sensors",
        "Stale reads": f"{digest.stale:,}",
        "Slots missed or lost": f"{digest.missed:,}",
    }


def _clamps(digest: Digest) -> str:
    acted, urdf = max(int(digest.acted.sum()), 1), Urdf(digest.view.task.robot.urdf_xml)
    joints = zip(digest.view.task.robot.joints, digest.clamped.sum(0), digest.largest_cut, strict=True)
    return table(
        ("Joint", "Ticks clamped", "Share", "Largest cut"),
        (
            (
                j.name,
                f"{ticks:,}",
                f"{ticks / acted:.1%}",
                f"{cut:.3f} {urdf.units(j.name)['torque' if j.mode == 'torque' else 'velocity']}",
            )
            for j, ticks, cut in joints
        ),
    )


def _timings(digest: Digest) -> str:
    return table(
        ("Microseconds", "p50", "p99", "p99.9", "max"),
        (
            (name, *(f"{timing.quantile(share):,.1f}" for share in (0.5, 0.99, 0.999, 1)))
            for name, timing in digest.timings.items()
        ),
    )
