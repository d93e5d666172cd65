"""The report's figures. Users' names reach them only as plain text."""

import io
import math
import warnings
from collections.abc import Callable
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter

from controller.log_view import pose_units
from controller.report.digest import TIMINGS, Digest
from controller.urdf import Urdf

WIDTH = 9.6
MEASURED, ASKED, ALARM = "#1769aa", "#e8710a", "#c5221f"
LONGEST_CHORD_S = 0.3
"""Points of a path that lie further apart than this are not joined: the line would be invented."""
LONGEST_LABEL = 32
STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.xmargin": 0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#80868b",
    "axes.formatter.useoffset": False,
    "grid.color": "#e8eaed",
    "lines.linewidth": 1.1,
    "legend.frameon": False,
}


def render(draw: Callable[[], Figure], kind: Literal["svg", "png"]) -> bytes:
    content = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type")) if kind == "svg" else None
        draw().savefig(content, format=kind, dpi=100, metadata=metadata)
    return content.getvalue()


def path(digest: Digest) -> Figure:
    robot = digest.view.task.robot
    views = {"From above": 1} if robot.base else {"From above": 1, "From the side": 2}
    figure, panels = _panels(1, len(views), 4.4, timed=False)
    pose, goals = digest.outline("pose")["pose"], np.zeros((0, 3))
    if digest.has_place:
        rows = digest.outline("goal")
        goals = np.unique(rows["goal"][rows["acting"] == 1, :3], axis=0)
    style = "-" if digest.path_stride * robot.period_s <= LONGEST_CHORD_S else "."
    few = len(goals) <= 100
    for panel, (title, up) in zip(panels, views.items(), strict=True):
        panel.plot(pose[:, 0], pose[:, up], style, color=MEASURED, markersize=2, label="measured", zorder=3)
        panel.plot(pose[0, 0], pose[0, up], "o", color="black", markersize=5, label="start", zorder=3)
        if len(goals):
            marker, size = ("x", 7) if few else (".", 2)
            panel.plot(
                goals[:, 0], goals[:, up], marker, color=ASKED, markersize=size, mew=size / 4, label="goal"
            )
        panel.set(title=title, xlabel="x (m)", ylabel=f"{'xyz'[up]} (m)", xmargin=0.05)
        panel.set_aspect("equal", "datalim")
    return _with_legend(figure)


def goal_against_measured(digest: Digest) -> Figure:
    task = digest.view.task
    goals = list(task.goals.items())[:3]
    titles = goals if digest.has_place else [*pose_units(task.robot).items(), *goals]
    figure, panels = _panels(len(titles) + digest.has_place, 1, 1.3)
    for panel, (name, unit) in zip(panels, titles, strict=False):
        panel.set_title(f"{_label(name)} ({_label(unit)})")
    for index in range(len(goals)):
        panel = panels[index if digest.has_place else 3 + index]
        panel.plot(*digest.line("goal", index), color=ASKED, linewidth=2, label="goal")
    for index in range(3):
        panels[index].plot(*digest.line("pose", index), color=MEASURED, label="measured")
    if digest.has_place:
        seconds, distance = digest.line("distance")
        panels[-1].plot(seconds, distance * 1000, color=MEASURED)
        if isinstance(tolerance := getattr(task.settings, "tolerance", None), float):
            panels[-1].axhline(tolerance * 1000, color="black", linestyle=":", label="tolerance")
        panels[-1].set_title("distance to the goal (mm)")
        _logarithmic(panels[-1])
    return _with_legend(figure)


def joints(digest: Digest) -> Figure:
    robot = digest.view.task.robot
    listed, urdf = robot.joints, Urdf(robot.urdf_xml)
    columns = 1 if len(listed) < 3 else 2
    figure, panels = _panels(math.ceil(len(listed) / columns), columns, 1.3)
    for index, (panel, joint) in enumerate(zip(panels, listed, strict=False)):
        panel.plot(*digest.line("command", index), color=ASKED, linewidth=2, label="command")
        panel.plot(*digest.line("followed", index), color=MEASURED, label="measured")
        panel.set_title(f"{_label(joint.name)} ({urdf.units(joint.name)[joint.mode]})")
    if len(panels) > len(listed):
        panels[-1].remove()
        panels[-3].tick_params(labelbottom=True)
    return _with_legend(figure)


def clamps(digest: Digest) -> Figure:
    view, names = digest.view, digest.view.task.robot.joint_names
    figure, (panel,) = _panels(1, 1, 0.5 + 0.24 * len(names))
    edges = view.seconds(np.minimum(np.arange(len(digest.acted) + 1) * digest.stride, len(view.log) - 1))
    share = np.ma.masked_equal(digest.clamped / np.maximum(digest.acted, 1)[:, None], 0)
    # The scale starts at a visible tint, so that one clamp in a long stretch still shows.
    tints = matplotlib.colors.LinearSegmentedColormap.from_list("clamps", ["#fbc9a0", ALARM])
    rows = np.arange(len(names) + 1) - 0.5
    mesh = panel.pcolormesh(edges, rows, share.T, cmap=tints, vmin=0, vmax=1, rasterized=True)
    panel.set_yticks(range(len(names)), [_label(name) for name in names])
    panel.invert_yaxis()
    panel.grid(False)
    figure.colorbar(mesh, label="ticks clamped", format=PercentFormatter(1), aspect=8, pad=0.02)
    return figure


def stale_reads(digest: Digest) -> Figure:
    figure, (age, missed) = _panels(2, 1, 1.2)
    age.plot(*digest.line("age_ms"), color=MEASURED)
    age.axhline(digest.view.task.robot.stale_limit_s * 1000, color=ALARM, linestyle=":", label="stale limit")
    age.set_title("age of a stale sample (ms)")
    missed.plot(*digest.line("missed"), color=MEASURED)
    most = max(missed.get_ylim()[1], 1)
    missed.set(title="slots missing before a tick", ylim=(-0.05 * most, most))
    missed.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    return _with_legend(figure)


def latency(digest: Digest) -> Figure:
    figure, panels = _panels(2, 2, 1.6)
    for index, (panel, name) in enumerate(zip(panels, TIMINGS, strict=True)):
        panel.plot(*digest.line("timings", index), color=MEASURED, linewidth=0.7)
        panel.set_title(f"{name} (\u00b5s)")
        _logarithmic(panel)
    return figure


def _panels(rows: int, columns: int, height: float, timed: bool = True) -> tuple[Figure, list[Any]]:
    figure = Figure((WIDTH, rows * height + 0.6), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=timed, squeeze=False)
    if timed:
        figure.supxlabel("seconds", fontsize="medium")
    return figure, list(grid.flat)


def _logarithmic(panel: Any) -> None:
    """Linear below 1, so that a zero has a place."""
    top = 10 ** math.ceil(math.log10(max(panel.get_ylim()[1], 10)))
    panel.set_yscale("symlog", linthresh=1, linscale=0.6)
    panel.set_ylim(0, top)
    panel.yaxis.set_major_formatter("{x:,.0f}")
    panel.yaxis.set_minor_formatter(NullFormatter())


def _with_legend(figure: Figure) -> Figure:
    entries: dict[str, Any] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(list(entries.values()), list(entries), loc="outside upper right", ncols=len(entries))
    return figure


def _label(name: str) -> str:
    line = " ".join(name.split())
    return line if len(line) <= LONGEST_LABEL else f"\u2026{line[1 - LONGEST_LABEL :]}"
