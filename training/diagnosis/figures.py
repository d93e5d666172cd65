"""The figures of a run's report."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from controller.report.figures import ALARM, WIDTH
from firmware_bridge.errors import Refusal, suggest
from firmware_bridge.motors import Array
from training.agent import Agent
from training.board import Curves
from training.health import ALARMING_RATIO, SATURATED

MOST_POINTS, GRID, STATES, MOST_LABELS = 400, 48, 512, 12


class Panel(NamedTuple):
    title: str
    tags: tuple[str, ...]
    alarm: float | None = None
    logarithmic: bool = False


SECTIONS = {
    "Learning": (
        "Evaluation has no exploration noise.",
        [
            Panel("Return in evaluation", ("eval/mean_return",)),
            Panel("Success in evaluation", ("eval/success_rate",)),
            Panel("Return in training", ("train/episode_return",)),
        ],
    ),
    "True bias": (
        "Q against the discounted return that followed in evaluation. Above zero, the critic is optimistic.",
        [
            Panel("Q and the real return", ("eval/predicted_q", "eval/true_q")),
            Panel("Bias, as a share of the return", ("eval/true_bias_share",)),
            Panel(
                "Overestimation ratio: Q against its target", ("train/overestimation_ratio",), ALARMING_RATIO
            ),
        ],
    ),
    "Critics": (
        "Means over sampled batches.",
        [
            Panel("Q", ("train/q",)),
            Panel("Loss", ("train/critic_loss_after_actor", "train/critic_loss"), logarithmic=True),
            Panel("TD-error variance", ("train/td_error_variance",), logarithmic=True),
            Panel("Gap between critics", ("train/critic_gap",)),
            Panel("How often the least used is the minimum", ("train/rarest_minimum",)),
            Panel("Target actions at a bound", ("train/target_clipping",)),
        ],
    ),
    "Actor": (
        "Its loss is minus Q.",
        [
            Panel("Loss", ("train/actor_loss",)),
            Panel("Gradient norm", ("train/actor_gradient_norm",), logarithmic=True),
            Panel("Saturation: mean |tanh|", ("train/saturation",), SATURATED),
        ],
    ),
    "Replay and schedules": (
        "A replay that has never filled holds the first step, so its age is 1. That is no fault.",
        [
            Panel("Replay", ("train/replay_age", "train/replay_fill")),
            Panel("Actor updates a second", ("train/actor_updates_per_second",)),
            Panel("Actor's learning rate", ("train/actor_lr",)),
            Panel("Policy delay", ("train/policy_delay",)),
            Panel("Tau and smoothing noise", ("train/tau", "train/smoothing_noise")),
            Panel(
                "Alarms", tuple(f"train/alarm/{a}" for a in ("overestimating", "oscillating", "saturated"))
            ),
        ],
    ),
}


def panels(curves: Curves, wanted: Sequence[Panel]) -> Figure:
    shown = [panel for panel in wanted if any(tag in curves for tag in panel.tags)]
    rows = max(math.ceil(len(shown) / 3), 1)
    figure = Figure((WIDTH, 2.3 * rows if shown else 0.4), layout="constrained")
    if not shown:
        figure.text(0, 0.5, "This run did not record them.")
    for number, panel in enumerate(shown, 1):
        axes = figure.add_subplot(rows, min(len(shown), 3), number, title=panel.title)
        _plot(axes, curves, {tag: tag.rpartition("/")[2].replace("_", " ") for tag in panel.tags})
        if panel.alarm:
            axes.axhline(panel.alarm, color=ALARM, linestyle=":")
        if panel.logarithmic and all((curves[tag][1] > 0).any() for tag in panel.tags if tag in curves):
            # The default labels of a logarithmic axis are written as mathematics, which is switched off.
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
    return figure


def action_scales(curves: Curves, names: Sequence[str]) -> Figure:
    figure = Figure((WIDTH, 2.6), layout="constrained")
    each = {tag: name for name in names if (tag := f"train/action_scale/{name}") in curves}
    _plot(figure.add_subplot(ylim=(0, 1.05)), curves, each or {"train/action_scale": "mean"})
    return figure


class Surface(NamedTuple):
    names: tuple[str, str]
    across: Array
    up: Array
    q: Array

    def draw(self) -> Figure:
        figure = Figure((WIDTH, 4.4), layout="constrained")
        axes = figure.add_subplot(xlabel=self.names[0], ylabel=self.names[1])
        axes.grid(visible=False)
        extent = (self.across[0], self.across[-1], self.up[0], self.up[-1])
        figure.colorbar(axes.imshow(self.q, origin="lower", aspect="auto", extent=extent), label="Q")
        return figure


def q_surface(agent: Agent, chosen: Sequence[str]) -> Surface:
    """Sweep two observations around the most ordinary state. With only one, the first action is the other."""
    names = [*agent.spaces.observations, *agent.spaces.actions]
    states = agent.replay.observations(STATES, np.random.default_rng(0))
    count, spread = states.shape[1], states.std(0) + 1e-12
    state = states[np.square((states - states.mean(0)) / spread).sum(1).argmin(), None]
    fixed = np.append(state, agent.actor(state))
    low, high = np.quantile(states, (0.01, 0.99), axis=0)
    low, high = np.append(low, agent.spaces.low), np.append(high, agent.spaces.high)

    def q(inputs: Array) -> Array:
        first: Array = agent.values(inputs[:, :count], inputs[:, count:])[0]
        return first

    if chosen:
        if len(chosen) != 2 or chosen[0] == chosen[1]:
            raise Refusal("--surface takes two different observations: NAME,NAME")
        for name in chosen:
            if name not in names:
                raise Refusal(f"the run has no observation '{name}': {suggest(name, names)}")
        pair = [names.index(name) for name in chosen]
    else:
        alone = np.eye(count, len(names), dtype=bool)
        effect = sum(np.abs(q(np.where(alone, end, fixed)) - q(fixed[None])) for end in (low, high))
        pair = [*np.argsort(-effect).tolist(), count][:2]
    across, up = (np.linspace(low[i], high[i] + (low[i] == high[i]), GRID) for i in pair)
    grid = np.tile(fixed, (GRID, GRID, 1))
    grid[..., pair[0]], grid[..., pair[1]] = across, up[:, None]
    values = q(grid.reshape(GRID * GRID, -1)).reshape(GRID, GRID)
    return Surface((names[pair[0]], names[pair[1]]), across, up, values)


def _plot(axes: Axes, curves: Curves, labels: dict[str, str]) -> None:
    labels = {tag: label for tag, label in labels.items() if tag in curves}
    for tag in labels:
        steps, values = curves[tag]
        starts = np.arange(0, len(steps), math.ceil(len(steps) / MOST_POINTS))
        means = np.add.reduceat(values, starts) / np.diff(starts, append=len(steps))
        axes.plot(steps[starts], means, marker="." if len(starts) < 30 else "")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlim(left=0)
    if 1 < len(labels) <= MOST_LABELS:
        axes.legend(axes.lines, list(labels.values()), ncols=math.ceil(len(labels) / 4))
