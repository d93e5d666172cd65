from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from controller import log_view
from controller.log_view import LogView
from controller.orders import Orders
from controller.report import figures
from controller.report.digest import STRETCHES, Digest, Timing
from controller.robot_file import changed
from kilotick import Refusal, write_report
from sim.virtual import VirtualRig
from tests.controller.following import ROBOT, follower
from tests.controller.logs import own_task_log, peak_bytes, renamed, repeated, save, short_run
from tests.support import kilotick_json


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_counts_what_happened_and_stands_alone(tmp_path):
    robot, rows = short_run("agv")
    rows["age_us"][[30, 31, 70]] = 20_000
    log = save(tmp_path / "log.mcap", robot, np.delete(rows, [60, 61]), stopped_by="left fell silent")
    result = kilotick_json("report", log, "-o", tmp_path / "page.html")
    assert (result["stale"], result["missed"], result["ticks"]) == (3, 2, len(rows) - 2)
    page = Page(tmp_path / "page.html")
    assert {"Path", "Goal against measured", "Clamps", "Stale reads", "Latency", "emulated"} < set(page.texts)
    assert {"heading (rad)", "Stopped by a fault: left fell silent"} < set(page.texts)
    assert all(link.startswith(("#", "data:")) for link in page.links)


def test_names_stay_text_and_clamps_are_the_ticks_spent_accelerating(tmp_path):
    robot, rows = short_run()
    names = ["<script>a</script>", r"$\frac{$ & _x", '"><img src=x>', "</svg><iframe>", "\u8098"]
    robot = renamed(robot, "</title><script>", names)
    log = save(tmp_path / "<b>.mcap", robot, rows, stopped_by="<script>")
    result = write_report(log, tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert not page.tags & {"script", "img", "iframe", "b"}
    assert all(page.texts.count(name) == 2 and f"{name} (rad)" in page.texts for name in names)
    assert page.texts.count("</title><script>: reach") == 2
    gain_per_tick = robot.joints[0].max_acceleration * robot.period_s
    assert result.clamped[names[0]] == int(0.6 / gain_per_tick - 1e-3) > 0


def test_a_long_log_is_thinned_in_bounded_memory_and_keeps_its_extremes(tmp_path, monkeypatch):
    monkeypatch.setattr(log_view, "BLOCK_BYTES", 200_000)
    robot, rows = short_run()
    rows = repeated(rows, 200)
    rows["pose"][12_345, 1], rows["pose"][777, 2], rows["compute_us"][19_999] = 9.0, -3.0, 4321.0
    rows["slot"][200_000 // rows.itemsize :] += 5
    view, digests = LogView(save(tmp_path / "log.mcap", robot, rows)), []
    assert peak_bytes(lambda: digests.append(Digest(view))) < rows.nbytes / 4
    (digest,) = digests
    seconds, y = digest.line("pose", 1)
    assert len(y) <= 2 * STRETCHES and (np.diff(seconds) >= 0).all()
    assert (seconds[y.argmax()], y.max(), y.min()) == (12_345 * 0.02, 9.0, rows["pose"][:, 1].min())
    above, side = figures.path(digest).axes
    assert (above.lines[0].get_ydata().max(), side.lines[0].get_ydata().min()) == (9.0, -3.0)
    assert figures.latency(digest).axes[1].lines[0].get_ydata().max() == 4321.0
    assert (digest.missed, digest.score.episodes) == (5, 400)


@pytest.mark.parametrize("share", [0.5, 0.99, 0.999, 1])
def test_quantiles_are_at_most_one_percent_high(share):
    samples, timing = np.random.default_rng(0).lognormal(4, 1, 5000), Timing()
    for part in np.split(samples, 5):
        timing.add(part)
    assert 1 <= timing.quantile(share) / np.quantile(samples, share, method="higher") <= 1.0101


def test_a_goal_that_is_not_a_place_gets_its_own_plot(tmp_path):
    log, robot = own_task_log(tmp_path)
    write_report(log, tmp_path / "page.html", robot)
    texts = Page(tmp_path / "page.html").texts
    assert "wheel_speed (rad/s)" in texts and "distance to the goal (mm)" not in texts


def test_a_moving_goal_is_drawn_as_a_course_with_the_distance_from_it(tmp_path):
    rows = VirtualRig(ROBOT).run(follower(), Orders(random_goals=True, seed=0, episodes=1)).rows
    acting = rows[rows["acting"] == 1]
    digest = Digest(LogView(save(tmp_path / "log.mcap", ROBOT, rows)))
    course = figures.path(digest).axes[0].lines[-1]
    assert course.get_marker() == "." and set(course.get_xdata()) == set(acting["goal"][:, 0])
    drawn = figures.goal_against_measured(digest).axes[-1].lines[0].get_ydata()
    worst = np.linalg.norm(acting["goal"][:, :3] - acting["pose"], axis=1).max()
    assert np.nanmax(drawn) == pytest.approx(1000 * worst)


def test_a_sliding_joint_is_plotted_in_metres(tmp_path):
    robot, rows = short_run()
    robot = changed(robot, "test", urdf_xml=robot.urdf_xml.replace('"revolute"', '"prismatic"', 1))
    panels = figures.joints(Digest(LogView(save(tmp_path / "log.mcap", robot, rows)))).axes
    assert [panel.get_title().split()[-1] for panel in panels[:2]] == ["(m)", "(rad)"]


def test_one_idle_tick_is_enough_and_none_is_refused(tmp_path):
    robot, rows = short_run("agv")
    assert write_report(save(tmp_path / "log.mcap", robot, rows[-1:]), tmp_path / "page.html").ticks == 1
    with pytest.raises(Refusal, match="no intact tick"):
        write_report(save(tmp_path / "log.mcap", robot, rows[:0]), tmp_path / "page.html")


def test_the_name_chooses_a_plot_and_protects_other_files(tmp_path):
    log = save(tmp_path / "log.mcap", *short_run())
    write_report(log, tmp_path / "plot.PNG")
    assert Image.open(tmp_path / "plot.PNG").format == "PNG"
    with pytest.raises(Refusal, match=r"\.html or \.png"):
        write_report(log, log)
