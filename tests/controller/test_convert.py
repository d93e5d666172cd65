import csv
import json
import re
import subprocess
import sys

import numpy as np
import pytest

from controller import log_view
from kilotick import Refusal, read_log, write_csv, write_minari, write_npz
from tests.controller.logs import own_task_log, peak_bytes, renamed, repeated, save, short_run

WRITERS = [write_csv, write_npz, write_minari]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(log_view, "BLOCK_BYTES", 10_000)


@pytest.fixture
def log(tmp_path):
    return save(tmp_path / "log.mcap", *short_run())


def table(path, **options):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, **options))


def on_the_base_install(*words):
    absent = ["torch", "onnx", "pybullet", "gymnasium", "matplotlib", "PIL", "minari"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); from kilotick.cli import main; main()"
    return subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, check=False)


def test_every_number_in_the_csv_reads_back_exactly(tmp_path):
    robot, rows = short_run()
    rows["time_ns"] += 2**60 + 1
    write_csv(log := save(tmp_path / "log.mcap", robot, rows), tmp_path / "log.csv")
    headings, *lines = table(tmp_path / "log.csv")
    cells = np.array(lines)
    for column in rows.dtype.names:
        chosen = [heading.partition(".")[0] == column for heading in headings]
        assert np.array_equal(cells[:, chosen].astype(rows[column].dtype).squeeze(), rows[column])
    assert np.array_equal(cells[:, headings.index("position.elbow")].astype(float), rows["position"][:, 3])
    assert cells[:3, headings.index("time_s")].astype(float) == pytest.approx([0, 0.02, 0.04])
    steps, rewards = read_log(log).transitions(), cells[:, headings.index("reward")].astype(float)
    assert np.array_equal(np.flatnonzero(np.isfinite(rewards)), steps.row)
    assert rewards[steps.row] == pytest.approx(steps.reward)


@pytest.mark.parametrize("delimiter", ",;\t")
def test_names_stay_text_in_a_spreadsheet(tmp_path, delimiter):
    robot, rows = short_run()
    names = ["=1+1", 'a,"b"', "x;=SUM(A1)", "y\t@z", "-2\n+3", "\u8098"]
    write_csv(save(tmp_path / "log.mcap", renamed(robot, "=arm", names), rows), out := tmp_path / "log.csv")
    headings, *lines = table(out)
    assert {"position.=1+1", 'position.a,"b"', "position.\u8098"} < set(headings)
    assert {len(line) for line in lines} == {len(headings)} and len(lines) == len(rows)
    cells = [cell for line in table(out, delimiter=delimiter)[: -len(rows)] for cell in line]
    assert not [cell for cell in cells if re.match(r"\s*[=+\-@]", cell)]


def test_the_npz_holds_each_column_and_loads_without_pickle(log, tmp_path):
    robot, rows = short_run()
    result = write_npz(log, tmp_path / "data")
    arrays, steps = np.load(tmp_path / "data", allow_pickle=False), read_log(log).transitions()
    assert all(np.array_equal(arrays[column], rows[column]) for column in rows.dtype.names)
    assert (arrays["joint_names"].tolist(), arrays["goal_names"].tolist()) == (robot.joint_names, list("xyz"))
    assert arrays["reward"][steps.row] == pytest.approx(steps.reward)
    assert (result.ticks, result.transitions, result.damaged) == (len(rows), 100, False)


@pytest.mark.parametrize("write", WRITERS)
def test_nothing_is_overwritten_and_a_failure_leaves_nothing(log, tmp_path, write):
    content = log.read_bytes()
    for taken in (log, tmp_path):
        with pytest.raises(Refusal, match="never overwrites"):
            write(log, taken)
    with pytest.raises(Refusal, match="no log at"):
        write(tmp_path / "absent.mcap", tmp_path / "out")
    with pytest.raises(KeyboardInterrupt):
        write(log, tmp_path / "out", on_progress=interrupt)
    assert log.read_bytes() == content and list(tmp_path.iterdir()) == [log]


def interrupt(share):
    raise KeyboardInterrupt


@pytest.mark.parametrize("write", WRITERS)
def test_a_torn_log_gives_its_intact_part(log, tmp_path, write):
    log.write_bytes(log.read_bytes()[: log.stat().st_size * 2 // 3])
    result = write(log, tmp_path / "out")
    assert result.damaged and 0 < result.transitions < 100


@pytest.mark.parametrize("write", WRITERS)
def test_a_users_own_task_loads_only_through_the_robot_file(tmp_path, write):
    log, robot = own_task_log(tmp_path)
    with pytest.raises(Refusal, match="as --robot"):
        write(log, tmp_path / "out")
    assert write(log, tmp_path / "out", robot).transitions == 20
    code = tmp_path / "spin.py"
    narrower = "\n\nwide = Spin.observe\nSpin.observe = lambda *arguments: wide(*arguments)[..., 1:]\n"
    code.write_text(code.read_text().replace('"left_error": "rad/s", ', "") + narrower)
    with pytest.raises(Refusal, match="2 values in each observation, and the task now has 1"):
        write(log, tmp_path / "again", robot)


def test_a_csv_takes_less_memory_than_its_log(tmp_path):
    robot, rows = short_run()
    log = save(tmp_path / "log.mcap", robot, rows := repeated(rows, 40))
    assert peak_bytes(lambda: write_csv(log, tmp_path / "out")) < rows.nbytes / 2


@pytest.mark.parametrize("to", ["CSV", "npz"])
def test_the_base_install_converts(log, tmp_path, to):
    done = on_the_base_install("convert", log, "--to", to, "-o", tmp_path / "out", "--json")
    assert json.loads(done.stdout)["transitions"] == 100


@pytest.mark.parametrize(("words", "extra"), [(["report"], "sim"), (["convert", "--to", "minari"], "minari")])
def test_the_base_install_names_what_it_lacks(log, tmp_path, words, extra):
    done = on_the_base_install(*words, log, "-o", tmp_path / "out.html")
    assert done.returncode == 2 and f'pip install ".[{extra}]"' in done.stderr
