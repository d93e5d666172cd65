import minari
import numpy as np
import pytest

from controller import log_view
from kilotick import Ending, Refusal, read_log, write_minari
from tests.controller.logs import save, short_run


@pytest.mark.parametrize("rows_in_a_block", [7, 51, 1000])
def test_minaris_own_loader_finds_each_unbroken_chain(tmp_path, monkeypatch, rows_in_a_block):
    robot, rows = short_run()
    rows["age_us"][20], rows["ending"][50] = 20_000, Ending.TERMINATED
    monkeypatch.setattr(log_view, "BLOCK_BYTES", rows_in_a_block * rows.itemsize)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    write_minari(log := save(tmp_path / "log.mcap", robot, rows), tmp_path / "reach-v0")
    dataset, chains = minari.load_dataset("reach-v0"), [(0, 19), (21, 50), (51, 101)]
    assert (dataset.total_episodes, dataset.total_steps) == (3, 98)
    assert list(minari.list_local_datasets()) == ["reach-v0"]
    assert [notes["total_steps"] for notes in dataset.storage.get_episode_metadata(range(3))] == [19, 29, 50]
    for episode, (first, last) in zip(dataset, chains, strict=True):
        assert np.array_equal(episode.observations, rows["observation"][first : last + 1])
        assert np.array_equal(episode.actions, rows["action"][first:last])
        assert episode.rewards == pytest.approx(read_log(log).transitions(first, last).reward)
        assert not (episode.terminations | episode.truncations)[:-1].any()
        assert (episode.terminations[-1], episode.truncations[-1]) == (last == 50, last != 50)
        assert episode.observations[0] in dataset.observation_space
        assert episode.actions[0] in dataset.action_space


def test_any_folder_name_gives_a_valid_id(tmp_path):
    write_minari(save(tmp_path / "log.mcap", *short_run()), tmp_path / "my run")
    assert minari.MinariDataset(tmp_path / "my run" / "data").spec.dataset_id == "my_run-v0"


def test_a_shadow_run_is_refused(tmp_path):
    with pytest.raises(Refusal, match="shadow run"):
        write_minari(save(tmp_path / "log.mcap", *short_run(), shadow=True), tmp_path / "out")
    assert not (tmp_path / "out").exists()
