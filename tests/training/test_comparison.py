"""Paired intervals against SciPy and by their coverage, and comparisons against each policy on its own."""

import numpy as np
import pytest
from scipy import stats

import kilotick
from controller.duel import Tally
from controller.orders import Orders
from controller.paired import paired_interval
from controller.tasks import make_task
from sim.virtual import VirtualRig
from tests.support import constant_policy, preset

ARM = preset("arm", task={"episode_seconds": 0.2})


@pytest.fixture(scope="module")
def policies():
    return constant_policy(ARM, [0.0] * 7), constant_policy(ARM, [0.5] + [0.0] * 6)


@pytest.mark.parametrize("count", [2, 3, 10, 5000])
def test_returns_get_students_interval(count):
    first, second = np.random.default_rng(0).normal(size=(2, count))
    found = paired_interval(first, second, 0.9)
    expected = stats.ttest_rel(second, first).confidence_interval(0.9)
    assert (found.low, found.high) == pytest.approx(tuple(expected), rel=1e-4)


@pytest.mark.parametrize(
    ("count", "only_first", "only_second"), [(10, 0, 0.1), (10, 0, 0.9), (100, 0.02, 0.05)]
)
def test_the_interval_of_successes_covers_the_truth(count, only_first, only_second):
    draws = np.random.default_rng(0).random((400, count))
    found = [paired_interval(draw < only_first, draw > 1 - only_second) for draw in draws]
    assert np.mean([each.low <= only_second - only_first <= each.high for each in found]) > 0.92
    assert np.mean([each.high - each.low for each in found]) < 2.5 / count**0.5


def test_in_simulation_each_policy_meets_the_episodes_of_eval(policies):
    options = {"episodes": 3, "seed": 5, "plant": {"gain": 0.7}, "workers": 0}
    result = kilotick.compare(*policies, **options)
    alone = [kilotick.evaluate(policy, **options).mean_return for policy in policies]
    assert [result.mean_return.a, result.mean_return.b] == pytest.approx(alone)
    assert result.mean_return.difference.mean == pytest.approx(alone[1] - alone[0])
    assert result.success_rate.difference.low < 0 < result.success_rate.difference.high


def test_on_motors_each_policy_drives_each_leg_and_the_log_replays(policies, tmp_path):
    run = VirtualRig(ARM).run(policies[0], Orders(random_goals=True, seed=0, episodes=10, rival=policies[1]))
    log = kilotick.read_log(run.write_log(tmp_path / "turns.mcap"))
    steps, legs = log.transitions(), {}
    for episode in (1, 2, 3, 4, 6, 7, 8, 9):
        mine = log["episode"][steps.row] == episode
        ends = tuple(log["goal"][log["episode"] == e][0].tobytes() for e in (episode - 1, episode))
        legs.setdefault(ends, {})[bool(steps.action[mine].any())] = steps.reward[mine].sum()
    tally = Tally(make_task(ARM), None)
    for rows in np.array_split(run.rows, 17):
        tally.add(rows)
    returns, successes = tally.results()
    assert pytest.approx(np.array([[leg[False], leg[True]] for leg in legs.values()])) == returns.T
    assert successes.shape == (2, 4) and not successes.any()
    replays = [kilotick.replay(log, policy) for policy in policies]
    assert all(each.passed and each.same_policy for each in replays)
    assert sum(each.compared for each in replays) == log["acting"].sum() - 1


def test_a_success_goes_to_the_policy_that_earned_it(policies):
    rows = (
        VirtualRig(ARM).run(policies[0], Orders(random_goals=True, episodes=5, rival=policies[1])).rows.copy()
    )
    last_of_b = (rows["ending"] > 0) & (rows["action"][:, 0] > 0)
    rows["pose"][last_of_b], rows["velocity"][last_of_b] = rows["goal"][last_of_b], 0
    tally = Tally(make_task(ARM), None)
    tally.add(rows)
    assert tally.results()[1].tolist() == [[0, 0], [1, 1]]


def test_what_cannot_be_compared_is_refused(policies, agv_policy):
    for other, options, cause in (
        (agv_policy, {}, "trained with task dock"),
        (agv_policy, {"robot": ARM, "port": "no-such-port"}, "trained with task dock"),
        (policies[1], {"port": "no-such-port"}, "need --robot"),
        (policies[1], {"episodes": 1}, "at least 2"),
        (policies[1], {"speed": 0.5}, "for motors"),
    ):
        with pytest.raises(kilotick.Refusal, match=cause):
            kilotick.compare(policies[0], other, **options)
