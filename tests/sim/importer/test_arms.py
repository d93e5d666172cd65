import numpy as np
import pytest

from controller.body import Body, make_body
from controller.rewire import Wiring
from controller.robot import Robot
from controller.robot_check import check_robot
from controller.robot_file import changed
from controller.tasks import make_task
from firmware_bridge.errors import Refusal
from sim.bullet import bullet, silenced
from sim.world import World
from tests.sim.importer.urdfs import LIMIT, arm, dial, drive, joint, link, published, robot, shape

SLIDER = '<limit lower="0" upper="0.15" effort="200" velocity="0.5"/>'


def repairs_of(robot, name):
    return " ".join(repair for repair in check_robot(robot).repairs if name in repair.split(":")[0])


def inertia_felt(robot, index, torque):
    """Measure it between two opposite torques, so that gravity cancels. The other joints are locked."""
    robot = changed(robot, "test", plant={"friction": 0})
    push = torque * np.eye(len(robot.joints))[index]
    speeds = [
        drive(robot, "torque", sign * push, 0.04, (push == 0).tolist()).velocity[index] for sign in (1, -1)
    ]
    return 2 * torque * 0.04 / (speeds[0] - speeds[1])


@pytest.mark.parametrize("name", ["so101", "kuka"])
def test_forward_kinematics_agree_with_pybullet_on_the_untouched_file(real, name):
    robot, client = real(name), bullet.connect(bullet.DIRECT)
    with silenced():
        body = bullet.loadURDF(str(published(name)), useFixedBase=True, physicsClientId=client)
    infos = [bullet.getJointInfo(body, i, client) for i in range(bullet.getNumJoints(body, client))]
    joints, links = ({info[field].decode(): info[0] for info in infos} for field in (1, 12))
    poses = np.random.default_rng(0).uniform(*robot.position_limits, (200, len(robot.joints)))
    for pose, ours in zip(poses, make_body(robot).chain.tool(poses), strict=True):
        for joint_name, angle in zip(robot.joint_names, pose, strict=True):
            bullet.resetJointState(body, joints[joint_name], angle, physicsClientId=client)
        theirs = bullet.getLinkState(body, links[robot.tool], 0, 1, client)[4]
        assert np.linalg.norm(ours - theirs) < 1e-5
    bullet.disconnect(client)


@pytest.mark.parametrize("name", ["so101", "kuka"])
def test_every_goal_drawn_can_be_reached(real, name):
    task, random = make_task(robot := real(name)), np.random.default_rng(1)
    state = task.body.first_state(task.draw_start(random))
    goals = np.array([task.draw_goal(random, state) for _ in range(60)])[:, None]
    starts = random.uniform(*robot.position_limits, (60, 12, len(robot.joints)))
    tools = task.body.chain.tool(task.body.chain.solve(goals, starts, *robot.position_limits))
    assert np.linalg.norm(tools - goals, axis=-1).min(-1).max() < 1e-3


def test_the_so101_is_ordered_from_its_base_and_takes_its_servos_figures(real):
    robot = real("so101")
    assert robot.joint_names == "shoulder_pan shoulder_lift elbow_flex wrist_flex wrist_roll gripper".split()  # noqa: SIM905
    assert (robot.tool, robot.buses[0].protocol) == ("gripper_frame_link", "feetech")
    assert [joint.torque_limit for joint in robot.joints] == [2.94] * 6
    assert inertia_felt(robot, 5, 0.5) == pytest.approx(0.028, rel=0.03)


def test_without_a_servo_the_urdfs_limits_hold_on_the_native_bus(real):
    robot = real("kuka")
    assert robot.buses[0].protocol == "native"
    assert robot.joints[1].upper == pytest.approx(2.094395)
    assert all(joint.torque_limit == 300 and joint.max_speed < 1.5 for joint in robot.joints)
    assert "allows up to 10" in repairs_of(robot, "lbr_iiwa_joint_1")


def test_a_slower_urdf_sets_the_speed(imported):
    robot = imported(arm(inside=LIMIT.replace('velocity="3"', 'velocity="0.4"')))
    assert [(joint.name, joint.max_speed) for joint in robot.joints] == [
        ("pan", 1.5),
        ("shoulder", 1.5),
        ("elbow", 0.4),
    ]
    assert make_task(robot).settings.episode_seconds > 3 / 0.4


def test_a_link_without_inertial_data_weighs_nothing(imported):
    robot = imported(dial())
    world = World(robot, 0.005)
    assert world.centre_of_mass()[0] == pytest.approx(0.1, abs=1e-4)
    assert check_robot(robot).mass_kg == pytest.approx(0.1)
    assert "no inertial data" in repairs_of(robot, "tip")
    world.close()


def test_the_urdfs_inertia_wins_over_its_collision_box(imported):
    robot = imported(dial(0.05, shape('box size="0.01 0.01 0.01"')))
    assert inertia_felt(robot, 0, 0.5) - robot.joints[0].model.rotor_inertia == pytest.approx(0.05, rel=0.01)


def test_a_mass_without_inertia_gets_that_of_its_shape(imported):
    robot = imported(dial(0, shape('box size="0.6 0.3 0.01"')))
    plate = 0.1 * (0.6**2 + 0.3**2) / 12
    assert inertia_felt(robot, 0, 0.5) - robot.joints[0].model.rotor_inertia == pytest.approx(plate, rel=0.02)
    assert "inertia is 0" in repairs_of(robot, "hand")


def test_a_urdf_without_any_mass_is_weighed_by_its_shapes(imported):
    text = dial().replace(link("hand"), link("hand", 0, inside=shape('box size="0.1 0.1 0.2"', "visual")))
    assert check_robot(imported(text)).mass_kg == pytest.approx(1.0)
    with pytest.raises(Refusal, match="neither masses nor shapes"):
        imported(dial().replace(link("hand"), link("hand", 0)))


@pytest.mark.parametrize(
    ("elbow", "setting"),
    [
        ({"inside": LIMIT.replace('velocity="3"', 'velocity="0"')}, "set max_speed"),
        ({"inside": LIMIT.replace('effort="5"', 'effort="0"')}, "set max_torque"),
        ({"inside": LIMIT.replace("-1.5", "1.5")}, "set lower and upper"),
        ({"inside": ""}, "set lower and upper"),
        ({"kind": "continuous"}, "set lower and upper"),
    ],
)
def test_an_unusable_limit_is_named_with_the_setting_that_mends_it(imported, elbow, setting):
    robot = imported(arm(**elbow))
    assert setting in repairs_of(robot, "elbow")
    assert setting not in repairs_of(robot, "shoulder")
    assert drive(robot, "position", [0, 0, 0.5], 1.5).position[2] == pytest.approx(0.5, abs=0.05)


def test_nobody_can_vouch_for_a_guessed_range(imported):
    robot = imported(arm(inside=""), calibrated=True)
    assert [joint.calibrated for joint in robot.joints] == [True, True, False]


def test_a_mimic_joint_follows_in_the_kinematics_and_in_the_physics(imported):
    level = f'{LIMIT}<mimic joint="elbow" multiplier="-0.5" offset="0.2"/>'
    robot = imported(
        arm(
            link("wrist"),
            link("pen", 0),
            joint("level", "tip", "wrist", "0 0 0", inside=level),
            joint("holder", "wrist", "pen", "0 0 0.1", kind="fixed"),
        )
    )
    assert (robot.joint_names, robot.tool) == (["pan", "shoulder", "elbow"], "pen")
    truth = drive(robot, "position", [0, 0, 1], 1.5)
    shoulder, elbow = truth.position[1:]
    angles = np.cumsum([shoulder, elbow, 0.2 - 0.5 * elbow])
    expected = [(0.2, 0.2, 0.1) @ np.sin(angles), 0, 0.15 + (0.2, 0.2, 0.1) @ np.cos(angles)]
    assert elbow == pytest.approx(1, abs=0.05)
    assert make_body(robot).chain.tool(truth.position) == pytest.approx(expected, abs=1e-5)
    assert truth.pose == pytest.approx(expected, abs=1e-3)


def test_sliding_fingers_are_held_and_are_not_the_tool(imported):
    fingers = [
        part
        for side, inside in (("left", SLIDER), ("right", f'{SLIDER}<mimic joint="left_finger"/>'))
        for part in (
            link(side),
            joint(f"{side}_finger", "fore", side, "0 0 0.3", kind="prismatic", inside=inside),
        )
    ]
    robot = imported(arm(*fingers))
    assert (robot.joint_names, robot.tool) == (["pan", "shoulder", "elbow"], "tip")
    assert "held rigid" in repairs_of(robot, "right_finger")


def test_a_jaw_that_turns_is_driven_but_is_not_the_tool(imported):
    robot = imported(arm(link("left_knuckle"), joint("drive", "fore", "left_knuckle", "0 0 0.3")))
    assert (robot.joint_names[-1], robot.tool) == ("drive", "tip")


def test_only_an_arm_that_cannot_turn_round_is_led_to_postures(imported):
    assert make_task(imported(arm())).settings.posture_cost > 0
    assert make_task(imported(arm().replace("1.5", "3"))).settings.posture_cost == 0


def test_a_light_sliding_joint_settles_on_its_goal(imported):
    text = arm(axis="0 0 1", kind="prismatic", inside=SLIDER)
    robot = imported(text)
    truth = drive(robot, "position", [0, 0, 0.1], 1)
    assert truth.position[2] == pytest.approx(0.1, abs=1e-3)
    assert abs(truth.velocity[2]) < 1e-3
    assert make_body(robot).chain.tool(truth.position) == pytest.approx(truth.pose, abs=1e-5)
    with pytest.raises(Refusal, match=r"elbow slides.*--bus native"):
        imported(text, wiring=Wiring("dynamixel"))


def test_a_planar_arm_gets_goals_in_its_plane(imported):
    parts = [
        link("foot"),
        link("a"),
        link("b"),
        link("tip", 0),
        joint("end", "b", "tip", "0.2 0 0", kind="fixed"),
    ]
    turning = [joint("one", "foot", "a", "0 0 0", "0 0 1"), joint("two", "a", "b", "0.2 0 0", "0 0 1")]
    task = make_task(imported(robot(*parts, *turning)))
    state, random = task.body.first_state(np.zeros(2)), np.random.default_rng(0)
    for _ in range(5):
        task.check_goal(goal := task.draw_goal(random, state), state)
        assert goal[2] == pytest.approx(0)
    with pytest.raises(Refusal, match="anywhere that the tool can go"):
        task.check_goal(np.array([0.33, 0, 0.05]), state)


def test_goals_keep_out_of_the_arms_own_body(imported):
    folding = {
        "inside": LIMIT.replace("1.5", "3"),
        "forearm": shape('sphere radius="0.01"', origin='xyz="0 0 0.2"'),
    }
    belly = [
        link("belly", inside=shape('sphere radius="0.2"')),
        joint("strap", "foot", "belly", "0 0 0.15", kind="fixed"),
    ]
    assert make_task(imported(arm(**folding))).settings.min_radius < 0.2
    assert make_task(imported(arm(*belly, **folding))).settings.min_radius > 0.2


def test_two_arms_need_the_tool_named(imported):
    text = arm(link("other"), joint("twin", "upper", "other", "0.1 0 0"))
    with pytest.raises(Refusal, match=r"several ends.*--tool"):
        imported(text)
    assert imported(text, tool="tip").joint_names == ["pan", "shoulder", "elbow"]
    with pytest.raises(Refusal, match="no link 'tpi'"):
        imported(text, tool="tpi")


def test_a_servo_that_cannot_lift_the_arm_is_reported(imported):
    robot = imported(arm().replace(link("fore"), link("fore", 3)), wiring=Wiring(servo="xl330-m288"))
    assert "stronger servo" in repairs_of(robot, "shoulder")
    assert "stronger servo" not in repairs_of(robot, "pan")


def test_a_stored_robot_needs_no_file(real):
    stored = Robot.model_validate_json(real("kuka").model_dump_json())
    for visuals in (False, True):
        world = World(stored, 0.005, visuals=visuals)
        assert world.true_pose() == pytest.approx([0, 0, 1.261], abs=1e-3)
        world.close()
    assert check_robot(stored).repairs == check_robot(real("kuka")).repairs


def test_joint_errors_point_the_way_to_the_goal(real):
    task, random = make_task(robot := real("kuka")), np.random.default_rng(0)
    for _ in range(20):
        state = task.body.first_state(task.draw_start(random))
        goal = task.draw_goal(random, state)
        seen = dict(zip(task.observations, task.observe(state, goal), strict=True))
        for kind in ("fine_error", "closing"):
            step = 1e-3 * np.array([seen[f"{name}.{kind}"] for name in robot.joint_names])
            assert np.linalg.norm(task.body.chain.tool(state.position + step) - goal) < np.linalg.norm(
                state.pose - goal
            )


def test_a_joint_swings_its_own_rotor_and_not_those_beyond_it(imported):
    robot = imported(arm(), wiring=Wiring(servo="sts3215"))
    links = 3 * 1e-4 + 0.1 * 0.2**2
    assert inertia_felt(robot, 1, 0.5) == pytest.approx(0.028 + links, rel=0.15)


def test_a_joint_near_its_limit_costs_reward(real):
    task = make_task(real("kuka"))
    middle, wound = (task.body.first_state(np.array([0, 0, 0, 0, 0, 0, angle])) for angle in (0.0, 3.0))
    rewards = [task.reward(middle, np.zeros(7), after, np.array([0.5, 0, 0.5])) for after in (middle, wound)]
    assert rewards[0] - rewards[1] == pytest.approx(0.5 * (3 / 3.0543) ** 8, abs=0.01)


@pytest.mark.parametrize(
    "elbow",
    [
        {},
        {"kind": "prismatic"},
        {"inside": LIMIT + '<mimic joint="shoulder" multiplier="-0.5" offset="0.2"/>'},
    ],
)
def test_an_arms_closing_speeds_are_those_that_nudging_each_joint_gives(imported, elbow):
    robot = imported(arm(**elbow))
    robot = changed(robot, "test", safety={"workspace": [[-1, -1, -1], [1, 1, 1]]})
    body = make_task(robot).body
    state = body.first_state(np.random.default_rng(0).uniform(-1, 1, (5, len(robot.joints))))
    for ours, nudged in zip(body.closing(state), Body.closing(body, state), strict=True):
        assert ours == pytest.approx(nudged, abs=1e-4) and np.abs(ours).max() > 0.1
