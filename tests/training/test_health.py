"""Recipes, schedules, monitors and the reactions to them."""

import numpy as np
import pytest

import kilotick
from controller.log_reader import Transitions
from controller.robot_file import changed
from controller.spaces import Spaces
from sim.batch import Outcome
from training.agent import Agent, learning_mode
from training.bias import true_bias
from training.decisions import decisions
from training.health import LASTING, Health, read
from training.pace import Alarms, pace_at
from training.settings import Settings, resolve_settings

GUARDED = resolve_settings("Pendulum-v1", {"recipe": "Guarded", "steps": 90_000})
SPACES = Spaces({"s": ""}, {"a": ""}, -np.ones(1), np.ones(1))


def test_a_recipe_ranks_with_whatever_names_it():
    robot = changed(kilotick.load_robot("arm"), "test", training={"recipe": "ddpg", "gamma": 0.5})
    from_file, on_top = resolve_settings(robot, {}), resolve_settings(robot, {"recipe": "paper", "tau": 0.1})
    assert (from_file.critics, from_file.gamma) == (1, 0.5)
    assert (on_top.critics, on_top.gamma, on_top.tau, on_top.learn_action_scale) == (2, 0.99, 0.1, False)
    assert resolve_settings(robot, {"recipe": "fast", "lr_decay_steps": "None"}).lr_decay_steps is None


@pytest.mark.parametrize(
    ("steps", "tau", "delay", "correction"),
    [(9999, 0.01, 1, None), (10_000, 0.005, 1, None), (18_000, 0.005, 2, None), (60_000, 0.005, 2, 0.7)],
)
def test_the_guarded_schedules(steps, tau, delay, correction):
    pace = pace_at(GUARDED, steps, Alarms())
    assert (pace.tau, pace.policy_delay, pace.priority_correction) == (tau, delay, pytest.approx(correction))


def reacting(readings, progress=0.6, settings=GUARDED):
    health = Health()
    for reading in readings:
        state = health.state() | {"readings": {k: [v] for k, v in ({"q": 1, "q_size": 1} | reading).items()}}
        (health := Health(**state)).review()
    return pace_at(settings, int(progress * settings.steps), health.alarms)


def test_conservative_mode_starts_late_and_lasts_until_recovery():
    def ratios(*values, **options):
        pace = reacting([{"overestimation_ratio": value} for value in values], **options)
        return pace.policy_delay, round(pace.smoothing_noise, 6)

    assert ratios(0.3) == ratios(0.3, 0.2) == (4, 0.24)
    assert ratios(0.2) == ratios(0.3, 0.1) == ratios(0.3, progress=0.4) == (2, 0.2)
    assert ratios(0.3, settings=Settings()) == (2, 0.2)


def test_a_swinging_q_lengthens_the_delay_and_a_rising_one_does_not():
    assert reacting([{"q": 1 + 0.2 * (-1) ** i} for i in range(LASTING)]).policy_delay == 3
    assert reacting([{"q": float(i)} for i in range(LASTING)]).policy_delay == 2


def test_only_lasting_saturation_restrains_the_actor():
    lasting = reacting([{"saturation": 0.99}] * LASTING)
    assert (lasting.actor_lr, lasting.actor_weight_decay) == (5e-5, 0.01)
    assert reacting([{"saturation": 0.5}] + [{"saturation": 0.99}] * (LASTING - 1)).actor_weight_decay == 0


def constant_critics(values, **settings):
    agent = Agent(SPACES, Settings(hidden=(4,), n_step=1, envs=8, **settings))
    for network in (agent.learner.critics, agent.learner.target_critics):
        network.layers[-1].zero_()
        for critic, value in zip(network.layers[-1], values, strict=True):
            critic[0, 0] = value
    return agent


@pytest.mark.parametrize(("reward", "ratio"), [(1.0, 1.0), (-1.0, 4000.0)])
def test_the_monitors_of_known_critics(reward, ratio):
    agent, zeros = constant_critics((4, 2), gamma=0.5), np.zeros((8, 1))
    over = np.arange(8) < 4
    agent.remember(zeros, zeros, Outcome(zeros, np.where(over, 100, reward), over, over, zeros))
    with learning_mode():
        agent.learner.update(agent.replay, agent.pace)
        values = read(agent.learner, agent.pace)
    assert values["overestimation_ratio"] == pytest.approx(ratio)
    assert (values["q"], values["critic_gap"], values["rarest_minimum"]) == pytest.approx((4, 2, 0))


def ticks(count, truncated=(), terminated=()):
    index = np.arange(count)
    column = index[:, None].astype(float)
    flags = np.isin(index, terminated), np.isin(index, truncated)
    return Transitions(column, column, np.ones(count), column + 1, *flags, index)


def test_ticks_become_steps_that_never_span_two_episodes():
    steps = decisions(ticks(16, truncated=[7, 15], terminated=[12]), hold=3, offset=1)
    assert steps.row.tolist() == [1, 4, 9, 12]
    assert steps.action[:, 0].tolist() == [2, 5, 10, 12] and steps.reward.tolist() == [3, 3, 3, 1]
    assert steps.next_observation[:, 0].tolist() == [4, 7, 12, 13]
    assert steps.truncated.tolist() == [0, 1, 0, 0] and steps.terminated.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("count", [10, 200])
def test_true_bias_sees_past_a_time_limit(count):
    """A reward of 2 a step for ever is worth 20, however soon the episode was cut off."""
    with learning_mode():
        bias = true_bias(constant_critics((30, 0), gamma=0.9), ticks(count, truncated=[count - 1]), hold=2)
    assert (bias.predicted, bias.followed, bias.share) == pytest.approx((30, 20, 0.5))
