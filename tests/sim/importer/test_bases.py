import numpy as np
import pytest

from controller.body import make_body, relative_pose
from controller.robot_check import check_robot
from firmware_bridge.errors import Refusal
from sim.bullet import bullet
from sim.plant import MODE_CODES, Plant
from tests.sim.importer.urdfs import cart, drive, joint, link, shape

PAIR = {"port": "0.08 0.15 0", "starboard": "0.08 -0.15 0"}
SWIVEL_CASTER = (
    link("fork"),
    link("roller", inside=shape('sphere radius="0.02"')),
    joint("swivel", "chassis", "fork", "-0.1 0 -0.01", "0 0 1", "continuous", ""),
    joint("roll", "fork", "roller", "-0.01 0 -0.02", kind="continuous", inside=""),
)


def drift(robot, twist, seconds):
    """Return where the base went, and how far its odometry is from that."""
    body, plant = make_body(robot), Plant(robot)
    plant.reset(0, np.zeros(len(robot.joints)), np.random.default_rng(0), randomise=False)
    state, start = body.first_state(plant.position[0].copy()), plant.truth(0).pose
    for step in range(round(seconds / plant.timestep)):
        ramp = min(step * plant.timestep, 1)
        plant.command(np.array(MODE_CODES["velocity"]), ramp * np.array(twist) @ body.wheels_of_twist)
        plant.substep()
        state = body.next_state(state, plant.position[0].copy(), *state[1:4])
    went = relative_pose(plant.truth(0).pose, start)
    plant.close()
    return went, np.abs(relative_pose(state.pose, went))


def test_the_turtlebot3_loads_weighs_a_kilogram_and_drives_straight(real):
    robot = real("turtlebot3")
    found = check_robot(robot)
    assert found.joints == ["wheel_left_joint", "wheel_right_joint"]
    assert found.mass_kg == pytest.approx(1.0, abs=0.01)
    assert sum("no inertial data" in repair for repair in found.repairs) == 2
    assert (robot.base.wheel_radius, robot.base.track_width) == (0.033, 0.16)
    went, error = drift(robot, (0.2, 0), 5.5)
    assert went == pytest.approx([1, 0, 0], abs=0.02)
    assert error.max() < 0.005


@pytest.mark.parametrize("twist", [(0, 0.3), (0, -0.1), (0.2, 0.2), (-0.3, 0)])
def test_the_huskys_odometry_holds_although_it_skids(real, twist):
    robot = real("husky")
    assert robot.base.left == ("front_left_wheel", "rear_left_wheel")
    assert robot.base.track_width > 1.2 * 0.571
    went, error = drift(robot, twist, 5.5)
    assert went[2] == pytest.approx(5 * twist[1], abs=0.06)
    assert error.max() < 0.03


def test_an_even_skid_base_turns_as_friction_says(imported):
    """With equal loads the moments balance where each wheel slips at right angles to its own radius."""
    corners = {f"w{x}{y}": f"{0.1 * x} {0.15 * y} 0" for x in (1, -1) for y in (1, -1)}
    robot = imported(cart(corners))
    assert robot.base.track_width == pytest.approx(0.3 * (1 + (0.1 / 0.15) ** 2), rel=0.02)


def test_a_swivel_caster_is_no_wheel_and_the_pose_is_the_axles(imported):
    robot = imported(cart(PAIR, *SWIVEL_CASTER))
    assert (robot.base.left, robot.base.right) == (("port",), ("starboard",))
    went, error = drift(robot, (0, 1), 2.5)
    assert went == pytest.approx([0, 0, 2], abs=0.05)
    assert error.max() < 0.01


def test_a_caster_hardly_drags(imported):
    robot = imported(cart(PAIR, *SWIVEL_CASTER))
    world = (plant := Plant(robot)).worlds[0]
    links = set(range(bullet.getNumJoints(world.body, world.client))) - set(world.joints)
    assert {bullet.getDynamicsInfo(world.body, link, world.client)[1] for link in links} == {0.01}
    plant.close()


def test_a_base_that_was_drawn_sideways_drives_along_x(imported):
    ball = (
        link("ball", inside=shape('sphere radius="0.02"')),
        joint("foot", "chassis", "ball", "0 0.1 -0.03", kind="fixed"),
    )
    robot = imported(cart({"a": "0.15 -0.05 0", "b": "-0.15 -0.05 0"}, *ball, axis="1 0 0"))
    speeds = np.array([0.2, 0]) @ make_body(robot).wheels_of_twist
    assert drive(robot, "velocity", speeds, 2).pose == pytest.approx([0.4, 0, 0], abs=0.02)


def test_named_wheels_are_the_only_ones_driven(imported):
    text = cart(PAIR | {"idle1": "-0.1 0.15 0", "idle2": "-0.1 -0.15 0"})
    assert imported(text, wheels=["starboard", "port"]).base.left == ("port",)
    with pytest.raises(Refusal, match="two sides"):
        imported(text, wheels=["port", "idle1"])
    with pytest.raises(Refusal, match="no moving joint 'prot'"):
        imported(text, wheels=["prot", "starboard"])


def test_a_steered_car_is_refused(imported):
    knuckle = joint("steer", "chassis", "fork", "-0.1 0 -0.01", "0 0 1")
    with pytest.raises(Refusal, match="steer steers wheel roll"):
        imported(cart(PAIR, *SWIVEL_CASTER[:2], knuckle, SWIVEL_CASTER[3]))
