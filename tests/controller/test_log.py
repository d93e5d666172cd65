import io
import os

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory

from controller import log_writer
from controller.log_writer import LogWriter
from controller.loop import Orders
from controller.orders import log_header
from controller.row_pipe import RowReceiver, RowSender
from controller.spaces import Spaces
from controller.tasks import TASKS, make_task
from controller.tasks.reach import Reach
from kilotick import Ending, Refusal, read_log
from sim.virtual import VirtualRig
from tests.support import preset
from training.agent import Agent, learning_mode
from training.settings import Settings

ROBOT = preset("arm", task={"episode_seconds": 1.0})


@pytest.fixture(scope="module")
def rows(arm_policy):
    return VirtualRig(ROBOT).run(arm_policy, Orders(random_goals=True, seed=0, episodes=2)).rows


@pytest.fixture
def save(tmp_path, arm_policy):
    def save(rows, robot=ROBOT, shadow=False):
        path = tmp_path / "log.mcap"
        with path.open("wb") as file:
            writer = LogWriter(
                file, rows.dtype, 50, log_header(make_task(robot), arm_policy.sha256, True, shadow, 1.0)
            )
            writer.write(rows)
            writer.finish({"stopped_by": None})
        return path

    return save


def test_a_log_reads_back_whole(rows, save, arm_policy):
    log = read_log(save(rows))
    assert log.ticks.tobytes() == rows.tobytes()
    assert (log.robot, log.policy_sha256, log.damaged) == (ROBOT, arm_policy.sha256, False)
    assert log.summary == {"stopped_by": None}


def test_a_ros_2_decoder_reads_the_same_values(rows, save):
    reader = make_reader(io.BytesIO(save(rows).read_bytes()), decoder_factories=[DecoderFactory()])
    messages = [message for *_, message in reader.iter_decoded_messages()]
    for name in rows.dtype.names:
        assert np.array_equal([getattr(message, name) for message in messages], rows[name])


def test_transitions_stay_within_episodes_and_carry_the_tasks_reward(rows, save):
    log = read_log(save(rows))
    steps = log.transitions()
    assert steps.row.tolist() == [*range(50), *range(51, 101)]
    assert np.flatnonzero(steps.truncated).tolist() == [49, 99] and not steps.terminated.any()
    assert np.array_equal(steps.next_observation, rows["observation"][steps.row + 1])
    distance = np.linalg.norm(rows["goal"] - rows["pose"], axis=1)
    assert np.corrcoef(steps.reward, distance[steps.row] - distance[steps.row + 1])[0, 1] > 0.95
    pieces = [log.transitions(start, start + 17) for start in range(0, len(log), 17)]
    for whole, *parts in zip(steps, *pieces, strict=True):
        assert np.array_equal(whole, np.concatenate(parts))


def test_no_transition_spans_a_lost_row_or_a_stale_sample_or_comes_from_shadow(rows, save):
    edited = np.delete(rows, 10)
    edited["age_us"][edited["slot"] == 20] = 20_000
    log = read_log(save(edited))
    steps = log.transitions(0, 30)
    assert sorted(set(range(31)) - set(log["slot"][steps.row])) == [9, 10, 19, 20]
    assert log["slot"][steps.row[steps.truncated]].tolist() == [8, 18]
    assert len(read_log(save(rows, shadow=True)).transitions().reward) == 0


def test_t2_time_limits_in_a_log_still_bootstrap(arm_policy, save, monkeypatch):
    class Steady(Reach):
        def reward(self, before, action, after, goal):
            return np.ones(len(action))

    monkeypatch.setitem(TASKS, "reach", Steady)
    robot = preset("arm", task={"episode_seconds": 0.1})
    rows = VirtualRig(robot).run(arm_policy, Orders(random_goals=True, seed=0, episodes=20)).rows
    steps = read_log(save(rows, robot)).transitions()
    assert (rows["ending"] == Ending.TIME_LIMIT).sum() == steps.truncated.sum() == 20
    task = make_task(robot)
    settings = Settings(envs=100, hidden=(16,), gamma=0.9, tau=0.1, n_step=1, critic_lr=0.01, batch_size=64)
    agent = Agent(Spaces.of(task), settings)
    constant, actions = np.zeros_like(steps.observation), np.random.default_rng(0).uniform(-1, 1, (100, 7))
    agent.replay.add(constant, actions, steps.reward, constant, steps.terminated, steps.truncated)
    with learning_mode():
        for _ in range(2000):
            agent.learner.update(agent.replay, agent.pace)
    assert agent.learner.target.mean() == pytest.approx(10, abs=0.3)


def test_l2_a_torn_log_gives_every_whole_chunk_and_invents_nothing(rows, save):
    path = save(rows)
    whole = path.read_bytes()
    chunks = make_reader(io.BytesIO(whole)).get_summary().chunk_indexes
    assert len(chunks) >= 4
    # The last eight bytes are a constant, and nothing is lost with them.
    for cut in range(chunks[0].chunk_start_offset, len(whole) - 8, 53):
        ended = [
            chunk.message_end_time for chunk in chunks if chunk.chunk_start_offset + chunk.chunk_length <= cut
        ]
        count = round((max(ended) - chunks[0].message_start_time) / 2e7) + 1 if ended else 0
        for tail in (b"", bytes(4096)):
            path.write_bytes(whole[:cut] + tail)
            log = read_log(path)
            assert log.ticks.tobytes() == rows[: len(log)].tobytes() and len(log) >= count
            assert log.damaged or tail
    assert log.transitions().truncated[-1]


def test_a_flipped_bit_costs_one_chunk(rows, save):
    path = save(rows)
    content = bytearray(path.read_bytes())
    chunk = make_reader(io.BytesIO(content)).get_summary().chunk_indexes[1]
    content[chunk.chunk_start_offset + chunk.chunk_length // 2] ^= 1
    path.write_bytes(content)
    log = read_log(path)
    assert log.damaged and 0 < len(rows) - len(log) <= 25
    assert log.ticks.tobytes() == rows[log["slot"]].tobytes()
    assert (np.diff(log["slot"])[log.transitions().row] == 1).all()


def test_other_files_and_newer_formats_are_refused(rows, save, tmp_path, monkeypatch):
    (tmp_path / "notes").write_text("not a log")
    with pytest.raises(Refusal, match="not a kilotick log"):
        read_log(tmp_path / "notes")
    monkeypatch.setattr(log_writer, "FORMAT", 2)
    with pytest.raises(Refusal, match="format 2"):
        read_log(save(rows))


@pytest.mark.parametrize("size", [500, 20_000])
def test_a_full_pipe_drops_whole_rows_and_counts_them(size):
    reading, writing = os.pipe()
    sender, receiver = RowSender(writing), RowReceiver(reading, np.dtype([("row", "u1", size)]))
    received = []
    for index in range(6000):
        sender.send(bytes([index % 251]) * size)
        if index % 2500 == 2499:
            received += receiver.receive()["row"].tolist()
    sender.close()
    received += receiver.receive()["row"].tolist()
    assert 0 < sender.dropped == 6000 - len(received)
    assert all(len(set(row)) == 1 for row in received)
