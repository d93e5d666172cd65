import pytest

from controller.drives import check_rate_fits
from controller.policy_description import check_match
from controller.robot_file import PRESETS, changed
from kilotick import Refusal, load_robot

ARM = (PRESETS / "arm.toml").read_text()
URDF = (PRESETS / "arm.urdf").read_text()


@pytest.fixture
def load(tmp_path):
    def load(text, urdf=None, **options):
        if urdf:
            (tmp_path / "own.urdf").write_text(urdf)
        (tmp_path / "robot.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_robot(tmp_path / "robot.toml", **options)

    return load


@pytest.mark.parametrize(
    "saved",
    [
        ARM.replace("\n", "\r\n"),
        "\ufeff" + ARM,
        ARM.replace('"xm540-w270"', '" XM540-W270"').replace('"dynamixel"', '"DYNAMIXEL"'),
        ARM.replace("rate_hz = 50", "  rate_hz=50.0"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(load, saved):
    assert load(saved) == load_robot("arm")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("max_speed", "max_sped", r"unknown key joints\[base_yaw\].max_sped: did you mean 'max_speed'"),
        ("tolerance", "tolerence", "did you mean 'tolerance'"),
        ("lower = -1.9\n", "", "base_yaw is an arm joint"),
        ("max_speed = 1.5", "max_speed = nan", "finite"),
        ("max_speed = 1.5", "max_speed = 9", "at most 3.14 rad/s"),
        ("lower = -1.9", "lower = 2.0", "must be less than upper"),
        ("id = 2", "id = 1", "id 1 is used twice"),
        ("id = 2", "id = 254", "id must be 0 to 252"),
        ("floor = 0.025", "watchdog_s = 0.06", "watchdog_s must be over"),
        ("zero = 3.14159265", "zero = 0.5", "crosses the encoder's wrap"),
        ("format = 1", "format = 2", "format 2"),
        ("rate_hz = 50", "rate_hz = 5001", "5000"),
        ("baud = 4000000", "baud = 400000", "baud 400000"),
        ('"elbow"', '"elbo"', "did you mean 'elbow'"),
        ('"xm540-w270"', '"xm540-w27"', "did you mean 'xm540-w270'"),
        ('tool = "tool"', 'tool = "tol"', "did you mean 'tool'"),
        ('"reach"', '"reech"', "did you mean 'reach'"),
        ("preset:arm", "absent.urdf", "no URDF at"),
        ("[task]", "[task", "not valid TOML.*line"),
    ],
)
def test_mistakes_are_named(load, old, new, cause):
    assert old in ARM
    with pytest.raises(Refusal, match=cause):
        load(ARM.replace(old, new, 1))


def test_other_encodings_and_stated_limits_are_refused(load):
    with pytest.raises(Refusal, match="save the robot file as UTF-8"):
        load(ARM.encode("utf-16"))
    with pytest.raises(Refusal, match="limit of 1 MB"):
        load(ARM + "#" * 2**20)
    with pytest.raises(Refusal, match="64 joints"):
        load(ARM + "[[joints]]\n" * 58)


def test_e4_joints_listed_in_another_order_map_by_name(load, arm_policy):
    head, first, second, *rest = ARM.split("[[joints]]")
    robot = load("[[joints]]".join([head, second, first, *rest]))
    assert robot == load_robot("arm")
    check_match(arm_policy.description, robot)


def test_e4_another_rate_robot_or_geometry_is_refused(load, arm_policy, agv):
    with pytest.raises(Refusal, match=r"rate_hz 50.* has 100"):
        check_match(arm_policy.description, load(ARM.replace("rate_hz = 50", "rate_hz = 100")))
    with pytest.raises(Refusal, match="task reach"):
        check_match(arm_policy.description, agv)
    longer = load(ARM.replace("preset:arm", "own.urdf"), URDF.replace('xyz="0 0 0.08"', 'xyz="0 0 0.09"'))
    with pytest.raises(Refusal, match="check vectors fail"):
        check_match(arm_policy.description, longer)


def test_the_policy_stands_in_for_an_absent_urdf(load, arm):
    assert load(ARM.replace("preset:arm", "absent.urdf"), trained_on=arm).urdf_xml == arm.urdf_xml


def test_s7_fifteen_servos_do_not_fit_the_factory_baud_rate(arm):
    joints = [arm.joints[0].model_dump() | {"name": f"j{n}", "id": n} for n in range(1, 16)]
    robot = changed(
        arm, "test", joints=joints, safety={}, rate_hz=100, buses=[{"protocol": "dynamixel", "baud": 57_600}]
    )
    # Fast Sync Read of 10 bytes: 29 + 218. Sync Write: 89. Read-back of the goals: 29 + 128.
    with pytest.raises(Refusal, match=rf"{493 * 10 / 57.6:.2f} ms of wire time.*use 1000000 baud"):
        check_rate_fits(robot)
