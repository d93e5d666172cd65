import shutil

import pytest

from controller.robot_check import check_robot
from controller.robot_file import load_robot
from controller.urdf import Urdf, numbers
from firmware_bridge.errors import Refusal
from sim.bullet import bullet
from sim.importer import source
from sim.world import World
from tests.sim.importer.urdfs import dial, link, robot, shape, write_stl
from tests.support import kilotick, kilotick_json

MESH = 'mesh filename="package://dial_description/meshes/{}.stl" scale="0.001 0.001 0.001"'
MESHED = dial(
    inside=shape(MESH.format("hand"))
    + shape(MESH.format("hand"), "visual")
    + shape(MESH.format("gone"), "visual")
)


def package(folder, manifest=True):
    write_stl(folder / "meshes" / "hand.stl", (200, 40, 20))
    if manifest:
        (folder / "package.xml").write_text("<package><name> dial_description </name></package>")


def box_of(robot):
    hand = Urdf(robot.urdf_xml).links["hand"]
    return [
        *numbers(hand, "collision/geometry/box", "size", "0 0 0"),
        *numbers(hand, "collision/origin", "xyz", "0 0 0"),
    ]


@pytest.mark.parametrize("folder", ["download-main", "beside"])
def test_a_package_is_found_by_its_manifest_and_a_missing_visual_only_warns(imported, tmp_path, folder):
    package(tmp_path / folder)
    made = imported(MESHED, "download-main/urdf/dial.urdf")
    assert box_of(made) == pytest.approx([0.2, 0.04, 0.02, 0.1, 0.02, 0.01], abs=1e-4)
    assert "hand: the visual mesh gone.stl is missing, and left out" in check_robot(made).repairs


def test_a_missing_collision_mesh_lists_the_paths_tried_and_flags_mend_it(imported, tmp_path):
    package(elsewhere := tmp_path / "a" / "b", manifest=False)
    with pytest.raises(Refusal, match="--package") as refusal:
        imported(MESHED)
    assert str(tmp_path / "dial_description" / "meshes" / "hand.stl") in str(refusal.value)
    assert not (tmp_path / "out").exists()
    assert box_of(imported(MESHED, packages={"dial_description": elsewhere}))[0] == pytest.approx(
        0.2, abs=1e-4
    )
    assert "collision mesh hand.stl is missing" in str(
        check_robot(imported(MESHED, skip_missing_meshes=True)).repairs
    )


def test_a_robots_folder_may_move_with_its_meshes_or_without(imported, tmp_path):
    def drawn(folder):
        world = World(load_robot(folder / "robot0.toml"), 0.005, visuals=True)
        kinds = {data[2] for data in bullet.getVisualShapeData(world.body, physicsClientId=world.client)}
        world.close()
        return kinds

    package(tmp_path / "parts")
    assert str(tmp_path) not in imported(MESHED, "parts/dial.urdf").urdf_xml
    assert drawn(tmp_path / "out") == {bullet.GEOM_MESH}
    assert drawn(shutil.copytree(tmp_path / "out", tmp_path / "far" / "away")) == {bullet.GEOM_BOX}


def test_xacro_is_expanded_without_ros(imported, tmp_path):
    package(tmp_path / "parts")
    macro = f'<xacro:macro name="hand" params="kg">{link("hand", "${2 * kg}")}</xacro:macro>'
    (tmp_path / "parts" / "hand.xacro").write_text(robot(macro))
    used = '<xacro:include filename="$(find dial_description)/hand.xacro"/><xacro:hand kg="$(arg kg)"/>'
    text = dial().replace(link("hand"), used + "<gazebo><file>$(find absent)/a.yaml</file></gazebo>")
    assert check_robot(imported(text, arguments={"kg": "0.3"})).mass_kg == pytest.approx(0.6)
    with pytest.raises(Refusal, match=r"kg.*--arg"):
        imported(text)
    with pytest.raises(Refusal, match="--package other=FOLDER"):
        imported(text.replace("dial_description", "other"))


def test_a_macro_that_multiplies_without_end_is_refused(imported, monkeypatch):
    monkeypatch.setattr(source, "MAX_MACRO_CALLS", 200)
    twice = '<xacro:if value="${n}"><xacro:m n="${n - 1}"/><xacro:m n="${n - 1}"/></xacro:if>'
    with pytest.raises(Refusal, match="limit of 200 macros"):
        imported(robot(f'<xacro:macro name="m" params="n">{twice}</xacro:macro><xacro:m n="40"/>'))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: "\n\n" + text,
        lambda text: text.replace('"revolute"', '" Revolute"').replace('name="hand"', 'name="hand "'),
        lambda text: text.replace("0 0 0.2", " 0\t0  2e-1 "),
        lambda text: text.replace("<robot ", '<robot xmlns="http://www.ros.org" '),
    ],
)
def test_a_urdf_as_people_save_it_gives_the_same_robot(imported, saved):
    clean, other = (
        imported(text).model_dump(exclude={"urdf", "urdf_xml"}) for text in (dial(), saved(dial()))
    )
    assert other == clean


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('value="0.1"', 'value="0,1"', "link hand: inertial/mass value is '0,1'"),
        ('value="0.1"', 'value="-1"', "hand has a mass below zero"),
        ('effort="5"', 'effort="nan"', "joint spin: limit effort is 'nan'"),
        ("0 0 0.2", "0;0;0.2", "joint spin: origin xyz is '0;0;0.2'"),
        ("revolute", "revolut", "unknown type 'revolut'"),
        ('name="tip"', 'name="hand"', "two links named 'hand'"),
        ("</robot>", "", "not valid XML"),
        ("robot", "sdf", "starts with <robot>"),
    ],
)
def test_a_broken_urdf_is_refused_with_its_cause(imported, old, new, cause):
    with pytest.raises(Refusal, match=cause):
        imported(dial().replace(old, new))


def test_init_and_check_on_the_command_line(tmp_path):
    odd = 'a "b" \\ #c'
    (tmp_path / "dial.urdf").write_text(dial().replace("spin", odd.replace('"', "&quot;")))
    words = ("init", "dial.urdf", "--servo", "XM430-W350", "--baud", 57600, "--rate", 20)
    assert kilotick_json(*words, cwd=tmp_path)["joints"] == [odd]
    found = kilotick_json("check", "robot.toml", cwd=tmp_path)
    assert (found["mass_kg"], found["joints"], found["limits"][0]["max_torque"]) == (0.1, [odd], 4.1)
    assert 20 < found["max_rate_hz"] < 200
    assert all(
        repair in kilotick("check", "robot.toml", cwd=tmp_path).stdout for repair in found["repairs"][:1]
    )
    assert "exists" in kilotick(*words, cwd=tmp_path, status=2).stderr
