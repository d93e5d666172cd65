"""Fits to logs from the emulator, judged against the plant that it was given."""

import tomllib
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import kilotick
from controller.orders import Orders
from controller.policy_description import check_match
from controller.robot_file import PRESETS, changed, with_plant
from sim.bench import Bench
from sim.identify import fit, fit_plant, rollouts
from sim.identify.windows import Reservoir, windows_of
from sim.virtual import VirtualRig
from tests.controller.logs import own_task_robot, peak_bytes, repeated
from tests.support import constant_policy, preset

PLANTS = {
    "arm": {"delay_ms": 70, "gain": 0.6, "friction": 3, "payload_kg": 0.4, "backlash_rad": 0.03},
    "agv": {"delay_ms": 95, "gain": 1.4, "friction": 4, "payload_kg": 3, "wheel_radius_scale": 1.1},
}


@pytest.fixture(autouse=True)
def fewer_windows(monkeypatch):
    monkeypatch.setattr(fit, "STEPS", 0)
    monkeypatch.setattr(fit, "SLOTS", 4)
    monkeypatch.setattr(rollouts, "SLOTS", 4)


@cache
def excited(name):
    robot = preset(name, safety={"stall_s": 0.6})
    rig = VirtualRig(robot, Bench(with_plant(robot, PLANTS[name])))
    orders = Orders(excite=True, seed=0, seconds=22 if robot.base else 15)
    if robot.base:
        return rig.run(None, replace(orders, pose=rig.true_pose), rig.feed_pose)
    return rig.run(None, orders)


def log_of(name, folder):
    return kilotick.read_log(excited(name).write_log(folder / f"{name}.mcap"))


def test_an_arms_plant_is_recovered_from_a_torn_log_into_a_file_elsewhere(arm_policy, tmp_path):
    (tmp_path / "arm.urdf").write_text((PRESETS / "arm.urdf").read_text())
    text = (PRESETS / "arm.toml").read_text().replace("preset:arm", "arm.urdf")
    text += "\n[plant]\ngain = 1.2  # a guess\n"
    (tmp_path / "robot.toml").write_text(text)
    log = excited("arm").write_log(tmp_path / "torn.mcap")
    log.write_bytes(log.read_bytes()[:-9000])
    out = tmp_path / "fits" / "fitted.toml"
    robot, report = kilotick.identify(tmp_path / "robot.toml", log, out)
    assert robot.plant.model_dump(include=set(PLANTS["arm"])) == pytest.approx(PLANTS["arm"], rel=0.04)
    assert (report.undetermined, report.damaged_logs, report.parameters["gain"].prior) == ([], 1, 1.2)
    assert report.error_after["position"] < 0.002 < 0.03 < report.error_before["position"]
    written = kilotick.load_robot(out)
    assert written.plant == robot.plant and written.urdf == "../arm.urdf"
    check_match(arm_policy.description, written)
    assert all(line[line.index("#") :] in out.read_text() for line in text.splitlines() if "#" in line)
    with pytest.raises(kilotick.Refusal, match="exists"):
        kilotick.identify("arm", log, out)


def test_a_pose_feed_gives_the_wheel_radius_which_mends_odometry(agv_policy, tmp_path):
    robot, report = kilotick.identify("agv", log_of("agv", tmp_path), tmp_path / "fitted.toml")
    assert robot.base.wheel_radius == pytest.approx(0.055, rel=0.01)
    assert robot.plant.model_dump(include=set(PLANTS["agv"])) == pytest.approx(PLANTS["agv"], rel=0.1)
    assert report.error_after["travel"] < report.error_before["travel"] / 5
    assert tomllib.loads((tmp_path / "fitted.toml").read_text())["base"]["wheel_radius"] > 0.054
    check_match(agv_policy.description, robot)
    rig = VirtualRig(changed(robot, "test", safety={"stall_s": 0.6}))
    rows = rig.run(agv_policy, Orders(random_goals=True, seconds=1)).rows
    assert rows["pose"][-1, 0] == pytest.approx(rig.true_pose[0], rel=0.02)


def test_what_the_logs_cannot_show_is_named_and_kept_and_their_own_plant_is_never_read(agv, tmp_path):
    rig = VirtualRig(agv, Bench(with_plant(agv, PLANTS["agv"])))
    steady = rig.run(constant_policy(agv, [0.1, 0.0]), Orders(random_goals=True, seconds=9))
    log = kilotick.read_log(steady.write_log(tmp_path / "steady.mcap"))
    assert log.robot.plant == agv.plant
    log = replace(log, ticks=log.ticks[40:])
    prior = with_plant(agv, {"delay_ms": 30})
    robot, report = fit_plant(prior, [log])
    assert {"delay_ms", "wheel_radius"} <= set(report.undetermined)
    assert (robot.plant.delay_ms, robot.base.wheel_radius) == (30, 0.05)
    assert robot.plant.gain == pytest.approx(1.4, rel=0.02)
    told = replace(log, robot=with_plant(log.robot, PLANTS["agv"]))
    assert fit_plant(prior, [told]) == (robot, report)


def test_windows_span_no_lost_row_and_stay_few_however_long_the_log(tmp_path):
    log, random = log_of("agv", tmp_path), np.random.default_rng(0)
    assert not windows_of(replace(log, ticks=np.delete(log.ticks, np.s_[::50])), 0.005, 99, random)
    stale = log.ticks.copy()
    stale["age_us"][::3], stale["velocity"][::3] = 20_000, 99
    windows = windows_of(replace(log, ticks=stale), 0.005, 99, random)
    assert len(windows) > 10 and max(max(w.samples.max(), w.start.max()) for _, w in windows) < 99
    long, reservoir = replace(log, ticks=repeated(log.ticks, 100)), Reservoir(24)

    def draw():
        for source in (log, long):
            reservoir.offer([(key, source is long) for key, _ in windows_of(source, 0.005, 50, random)])

    assert peak_bytes(draw) < 1e6 and 20 < sum(reservoir.items) <= len(reservoir.items) == 24


def test_logs_that_cannot_serve_are_refused(arm, agv, tmp_path):
    log = log_of("arm", tmp_path)
    longer = changed(arm, "test", urdf_xml=arm.urdf_xml.replace('xyz="0 0 0.06"', 'xyz="0 0 0.08"'))
    still = VirtualRig(agv).run(constant_policy(agv, [0.0, 0.0]), Orders(random_goals=True, seconds=9))
    for robot, logs, cause in (
        (agv, [log], r"arm\.mcap is another robot's: it has joints"),
        (preset("arm", {"servo": "xm540-w150"}), [log], "it has servos"),
        (longer, [log], "joints are not where"),
        (arm, [replace(log, shadow=True)], "shadow run"),
        (arm, [], "at least one log"),
        (agv, [still.write_log(tmp_path / "still.mcap")], "too little unbroken motion"),
    ):
        with pytest.raises(kilotick.Refusal, match=cause):
            kilotick.identify(robot, logs)
    with pytest.raises(kilotick.Refusal, match="would not find the task"):
        kilotick.identify(own_task_robot(tmp_path), log, tmp_path / "elsewhere" / "fitted.toml")


def test_one_joint_can_be_weak_or_late(agv):
    plant = {"joint_gain": {"left_wheel": 0.5}, "joint_delay_ms": {"right_wheel": 100}}
    rig = VirtualRig(agv, Bench(with_plant(agv, plant)))
    speeds = rig.run(constant_policy(agv, [0.1, 0.0]), Orders(random_goals=True, seconds=1)).rows["velocity"]
    assert speeds[49] == pytest.approx([1, 2], abs=0.1)
    assert speeds[5, 0] > 0.8 and speeds[5, 1] < 0.6
    with pytest.raises(kilotick.Refusal, match="unknown joint 'left'"):
        with_plant(agv, {"joint_gain": {"left": 0.5}})
