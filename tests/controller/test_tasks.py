import numpy as np
import pytest

from controller.body import relative_pose
from controller.kinematics import Chain
from controller.tasks import make_task
from controller.urdf import Urdf
from kilotick import Refusal
from sim.bullet import bullet
from sim.plant import Plant

SLIDER = """<robot name="r"><link name="a"/><link name="b"/><link name="c"/><link name="tip"/>
<joint name="turn" type="revolute"><parent link="a"/><child link="b"/><axis xyz="0 0 2"/></joint>
<joint name="slide" type="prismatic"><parent link="b"/><child link="c"/><origin xyz="0 0 1"/></joint>
<joint name="end" type="fixed"><parent link="c"/><child link="tip"/><origin xyz="0.5 0 0"/></joint></robot>"""


def test_forward_kinematics_agree_with_pybullet(arm):
    task, plant, random = make_task(arm), Plant(arm), np.random.default_rng(0)
    poses = random.uniform(*arm.position_limits, (50, 7))
    true = []
    for pose in poses:
        plant.reset(0, pose, random)
        true.append(plant.truth(0).pose)
    assert np.abs(task.body.chain.tool(poses) - true).max() < 1e-5
    assert np.abs(task.body.chain.points(poses)[:, -1] - true).max() < 1e-5


def test_a_prismatic_joint_gives_polar_coordinates():
    chain = Chain(Urdf(SLIDER).path_to("tip"), ["turn", "slide"])
    assert chain.tool(np.array([0.7, 1.5])) == pytest.approx([2 * np.cos(0.7), 2 * np.sin(0.7), 1])


def test_odometry_follows_a_circle(agv):
    body = make_task(agv).body
    state = body.first_state(np.zeros(2))
    # A quarter turn of radius 1 m: the wheels run on radii of 0.85 and 1.15 m.
    for share in np.linspace(0, 1, 200):
        wheels = share * np.pi / 2 * np.array([0.85, 1.15]) / 0.05
        state = body.next_state(state, wheels, state.velocity, state.effort, state.applied)
    assert state.pose == pytest.approx([1, 1, np.pi / 2], abs=1e-4)


def test_arm_goals_fill_the_space_in_front_and_can_be_reached_without_collision(arm):
    task, plant, random = make_task(arm), Plant(arm), np.random.default_rng(0)
    starts = [task.body.first_state(task.draw_start(random)) for _ in range(300)]
    goals = np.array([task.draw_goal(random, start) for start in starts])
    radii = np.linalg.norm(goals - [0, 0, 0.1], axis=1)
    assert np.linalg.norm(goals - [start.pose for start in starts], axis=1).min() >= 0.15
    assert radii.min() < 0.2 and 0.535 < radii.max() <= 0.9 * 0.6
    assert goals[:, 0].min() < 0.02 and goals[:, 1].min() < -0.45 and goals[:, 1].max() > 0.45
    poses = random.uniform(*arm.position_limits, (200_000, 7))
    poses = poses[task.body.clearances(poses, poses, poses).min(1) > 0]
    tools, world = task.body.chain.tool(poses), plant.worlds[0]
    for goal in goals[:60]:
        distances = np.linalg.norm(tools - goal, axis=1)
        assert distances.min() < 0.03
        plant.reset(0, poses[distances.argmin()], random)
        touching = bullet.getClosestPoints(world.body, world.body, 0, physicsClientId=world.client)
        assert not [point for point in touching if abs(point[3] - point[4]) > 2]


def test_dock_goals_are_one_to_two_metres_away_at_any_heading(agv):
    task, random = make_task(agv), np.random.default_rng(0)
    state = task.body.first_state(np.zeros(2))._replace(pose=np.array([1.9, -1.9, 7.0]))
    goals = np.array([task.draw_goal(random, state) for _ in range(200)])
    seen = relative_pose(goals, state.pose)
    assert np.hypot(*seen.T[:2]).min() >= 1 and np.hypot(*seen.T[:2]).max() <= 2
    assert np.ptp(seen[:, 2]) > 6 and np.abs(goals[:, :2]).max() <= 2


def test_success_needs_rest(arm, agv):
    for robot in (arm, agv):
        task = make_task(robot)
        state = task.body.first_state(np.zeros(len(robot.joints)))
        assert task.success(state, state.pose + 0.9 * task.settings.tolerance * np.eye(3)[0])
        assert not task.success(state, state.pose + 1.1 * task.settings.tolerance * np.eye(3)[0])
        assert not task.success(state._replace(velocity=state.velocity + 0.3), state.pose)


@pytest.mark.parametrize(
    ("name", "goal"), [("arm", [0.7, 0, 0.1]), ("arm", [0.3, 0, 0]), ("agv", [1.9, 1.9, 0])]
)
def test_a_goal_that_training_did_not_cover_is_refused(request, name, goal):
    task = make_task(request.getfixturevalue(name))
    with pytest.raises(Refusal, match="train"):
        task.check_goal(np.array(goal), task.body.first_state(np.zeros(len(task.robot.joints))))
