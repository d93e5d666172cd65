import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import kilotick
from controller.robot_file import changed
from sim.bullet import bullet
from sim.plant import MODE_CODES, Plant
from tests.support import constant_policy, preset

ONE_JOINT = """<robot name="r"><link name="base"/>
<link name="tool"><inertial><origin xyz="{x} 0 0"/><mass value="1"/>
<inertia ixx="{i}" iyy="{i}" izz="{i}" ixy="0" ixz="0" iyz="0"/></inertial></link>
<joint name="base_yaw" type="continuous"><parent link="base"/><child link="tool"/>
<origin xyz="0 0 1"/><axis xyz="{axis}"/></joint></robot>"""


def one_joint(mode, goal, seconds, servo="xm430-w350", axis="0 0 1", x=0, inertia=0.01, **plant):
    arm = preset(
        "arm", {"servo": servo}, plant={"friction": 0, "delay_ms": 0} | plant, safety={"start_pose": None}
    )
    urdf = ONE_JOINT.format(axis=axis, x=x, i=inertia)
    plant = Plant(changed(arm, "test", joints=[arm.joints[0].model_dump()], urdf_xml=urdf))
    plant.reset(0, np.zeros(1), np.random.default_rng(0), randomise=False)
    plant.command(np.array([MODE_CODES[mode]]), np.array([goal]))
    for _ in range(round(seconds / plant.timestep)):
        plant.substep()
    return plant


def test_u2_torque_acts_on_every_substep_and_no_hidden_motor_fights_it():
    rotor = preset("arm", {"servo": "xl330-m288"}).joints[0].model.rotor_inertia
    plant = one_joint("torque", 0.01, 1, servo="xl330-m288", inertia=0.01 - rotor)
    assert plant.substeps == 4
    assert plant.velocity.item() == pytest.approx(1, rel=0.01)


def test_a_servo_has_its_data_sheets_speed_and_torque():
    assert one_joint("velocity", 100, 0.5).velocity.item() == pytest.approx(46 * np.pi / 30, rel=0.01)
    assert one_joint("position", 3, 0.005).torque.item() == pytest.approx(4.1)
    assert one_joint("velocity", 2, 1, gain=0.5).velocity.item() == pytest.approx(1, rel=0.01)


def test_a_loaded_servo_sags_as_its_proportional_gain_says():
    stiffness = 4.1 / (885 / (800 / 128) * np.pi / 2048)
    for payload in (0, 1):
        plant = one_joint("position", 0, 2, axis="0 1 0", x=0.1, payload_kg=payload)
        assert plant.position.item() == pytest.approx((1 + payload) * 0.981 / stiffness, rel=0.02)


def test_commands_arrive_after_the_delay_and_readings_are_whole_ticks():
    assert one_joint("torque", 1, 0.04, delay_ms=40).velocity.item() == 0
    plant = one_joint("torque", 1, 0.045, delay_ms=40)
    assert plant.velocity.item() > 0
    assert (plant.measure()[0].item() * 2048 / np.pi + 0.5) % 1 == pytest.approx(0.5)


@pytest.mark.parametrize("name", ["arm", "agv"])
def test_u6_an_episode_does_not_remember_the_one_before(name):
    env = kilotick.make_env(name)
    actions = np.random.default_rng(0).uniform(
        env.action_space.low, env.action_space.high, (8, *env.action_space.shape)
    )

    def episode(seed):
        return [env.reset(seed=seed)[0]] + [env.step(action)[0] for action in actions.repeat(10, 0)]

    first = episode(1)
    episode(2)
    world = env.batch.plant.worlds[0]
    if name == "arm":
        bullet.resetJointState(world.body, 1, 1.5, 0, physicsClientId=world.client)
        bullet.resetJointState(world.body, 3, 0, 0, physicsClientId=world.client)
        env.batch.plant.substep()
    assert [point for point in bullet.getContactPoints(physicsClientId=world.client) if max(point[3:5]) >= 0]
    assert np.array_equal(episode(1), first)


def test_plants_are_randomised_by_default():
    env = kilotick.make_env("arm")
    world, masses = env.batch.plant.worlds[0], []
    for seed in range(20):
        env.reset(seed=seed)
        masses.append(bullet.getDynamicsInfo(world.body, 2, physicsClientId=world.client)[0] / 0.22)
    assert 0.8 <= min(masses) < 0.9 and 1.1 < max(masses) <= 1.2


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("name", "ticks"), [("arm", 250), ("agv", 1000)])
def test_the_gymnasium_contract(name, ticks):
    env = kilotick.make_env(name)
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    steps = [env.step(env.action_space.low * 0) for _ in range(ticks)]
    assert [step[2:4] for step in steps] == [(False, False)] * (ticks - 1) + [(False, True)]
    assert steps[-1][4] == {"is_success": False}


def test_scoring_sees_what_odometry_cannot():
    env = kilotick.make_env("agv", plant={"wheel_radius_scale": 1.2})
    env.reset(seed=0)
    for _ in range(50):
        env.step(np.array([0.3, 0]))
    assert env.batch.plant.truth(0).pose[0] / env.batch.state.pose[0, 0] == pytest.approx(1.2, rel=0.01)


def test_an_actor_that_has_learnt_nothing_fails(arm):
    assert kilotick.evaluate(constant_policy(arm, [0.0] * 7), 6).success_rate == 0
