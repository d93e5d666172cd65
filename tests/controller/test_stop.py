"""Starting gently, and the corners of stopping that the campaign does not reach."""

import numpy as np
import pytest

from controller.guardian import LEAD_S, LOOK_EVERY_S
from controller.loop import Loop, Orders, Witness
from controller.rewire import rewired
from kilotick import Fault, Refusal
from sim.bench import Bench
from sim.faults import FAULTS
from sim.virtual import VirtualRig
from tests.sim.robots import wired
from tests.support import constant_policy, preset

ONE_SECOND = Orders(random_goals=True, seed=0, seconds=1)


def test_s5_a_far_start_pose_is_approached_slowly_before_the_policy_acts(arm, arm_policy):
    rig = VirtualRig(arm, Bench(arm, start=np.array([0, 0, 0, 0, 0, 0, 2.0]), record=True))
    run = rig.run(arm_policy, Orders(random_goals=True, seconds=7))
    first = run.rows[run.rows["acting"] == 1][0]
    trace = rig.bench.recorder.trace()
    assert np.abs(trace.velocity[: trace.sample(first["time_ns"] / 1e9), 6]).max() < 1.5 / 5 * 1.1
    assert np.abs(first["position"]).max() < 0.06 and run.summary.stopped_by is None


def test_speed_scales_every_limit(arm):
    run = VirtualRig(arm).run(
        constant_policy(arm, [1.5] + [0] * 6), Orders(random_goals=True, seconds=1, speed=0.3)
    )
    assert np.diff(run.rows["command"][:, 0]).max() * 50 == pytest.approx(0.45)
    assert run.summary.saturated == 1


def test_s2_one_servo_failing_during_the_stop_does_not_keep_the_others_from_it(arm, arm_policy):
    rig = VirtualRig(arm)

    def interrupt(row):
        if row["slot"] == 20:
            rig.loop.stop()
            rig.clock.after(0.03, lambda: FAULTS["silent-motor"](rig.bench, 1))

    run = rig.run(arm_policy, ONE_SECOND, interrupt)
    rig.clock.sleep(1)
    assert run.summary.stopped_by == "servo 2 (shoulder_pitch) did not confirm the stop"
    assert np.abs(rig.bench.plant.truth(0).velocity).max() < 0.01
    assert all(shaft.mode == "position" for shaft in rig.bench.shafts)


@pytest.mark.parametrize("moving", [True, False])
def test_another_loop_can_take_over_and_stop(agv, agv_policy, moving):
    rig = VirtualRig(agv)
    first, second = (Loop(agv, agv_policy, rig.links, rig.clock, ONE_SECOND) for _ in range(2))
    first.connect()
    second.connect()
    rows = []

    class Dies(Witness):
        def record(self, row):
            rows.append(np.frombuffer(row, first._row.dtype)[0])
            if len(rows) == 30:
                first._halt = lambda fault: None
                raise Fault

    if moving:
        first.run(Dies())
    summary = second.take_over(Witness(), rows[-1] if rows else None, len(rows), Fault("it died"))
    assert summary.stopped_by.startswith("it died") and summary.ticks >= 30 * moving
    rig.clock.sleep(0.5)
    assert rig.bench.plant.truth(0).pose[0] == pytest.approx(0.18 * moving, abs=0.01)


def test_a_hang_just_before_the_command_is_taken_over_ahead_of_an_odrives_watchdog():
    robot = wired("base-odrive")[1]
    rig, policy = VirtualRig(robot, Bench(robot, record=True)), constant_policy(robot, [0.3, 0])
    first, second = (Loop(robot, policy, rig.links, rig.clock, ONE_SECOND) for _ in range(2))
    first.connect()
    second.connect()
    rows, beats = [], []

    def hang(*_):
        first._halt = lambda fault: None
        raise Fault

    class Hangs(Witness):
        def beat(self, slow_work=False):
            beats.append(rig.clock.now())

        def record(self, row):
            rows.append(np.frombuffer(row, first._row.dtype)[0])
            if len(rows) == 30:
                first._act = hang

    first.run(Hangs())
    # The guardian's latest look, and 8 ms for a busy machine.
    rig.clock.sleep_until(beats[-1] + round((robot.watchdog_s - LEAD_S + LOOK_EVERY_S + 0.008) * 1e9))
    assert second.take_over(Witness(), rows[-1], len(rows), Fault("it froze")).stopped_by == "it froze"
    trace = rig.bench.recorder.trace()
    assert trace.powered[trace.changed_at > rows[0]["time_ns"] / 1e9].all()


def test_a_bus_that_refuses_leaves_those_before_it_holding(arm, arm_policy):
    robot = rewired(arm, "odrive", "odrive-s1", 921_600)
    rig = VirtualRig(robot)
    rig.bench.wires[3].device.ignores_watchdog = True
    with pytest.raises(Refusal, match="watchdog"):
        rig.run(arm_policy, ONE_SECOND)
    rig.clock.sleep(10)
    assert [bool(shaft.mode) for shaft in rig.bench.shafts] == [True] * 3 + [False] * 4


def test_a_shoved_joint_stops_the_arm_but_keeps_its_torque():
    robot = preset("arm", safety={"tracking_error": 0.15})
    rig = VirtualRig(robot)
    rig.clock.after(0.8, lambda: FAULTS["reversed-joint"](rig.bench, 0))
    run = rig.run(constant_policy(robot, [0.6] + [0] * 6), Orders(random_goals=True, seconds=2))
    assert "base_yaw is 0." in run.summary.stopped_by and rig.bench.shafts[0].mode == "position"


def test_a_joint_in_torque_mode_that_falls_out_of_range_is_caught():
    robot = preset("arm", {"mode": "torque", "max_torque": 0.2, "max_speed": 0.3})
    run = VirtualRig(robot).run(constant_policy(robot, [0] * 7), Orders(random_goals=True, seconds=3))
    assert "beyond its limits" in run.summary.stopped_by


def test_an_observation_that_is_not_finite_never_reaches_the_network(arm, arm_policy):
    rig = VirtualRig(arm)

    def spoil(row):
        rig.loop.episodes.goal = np.full(3, np.nan)

    assert "observation is not finite" in rig.run(arm_policy, ONE_SECOND, spoil).summary.stopped_by
