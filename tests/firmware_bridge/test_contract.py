"""What every built-in bus promises, in each mode that it has, judged by the emulator's own state."""

from functools import cache

import numpy as np
import pytest

from controller.loop import Orders
from controller.rewire import rewired
from controller.robot_file import changed, parse_robot
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.registry import BUILT_IN, driver_class
from tests.firmware_bridge.driver_support import Host
from tests.support import constant_policy

START = np.array([0.3, -0.2])
DIRECTION = np.array([1.0, -1.0])
SPEED = 0.8
MODELS = {
    model.name: model
    for protocol in BUILT_IN
    for model in driver_class(protocol).models
    if model.any_motor or model == driver_class(protocol).models[0]
}
CASES = [(name, mode) for name, model in MODELS.items() for mode in model.modes]

LINK = """<link name="{name}"><inertial><mass value="0.2"/>
<inertia ixx="0.0002" iyy="0.0002" izz="0.0002" ixy="0" ixz="0" iyz="0"/></inertial></link>"""
JOINT = """<joint name="{name}" type="revolute"><parent link="{parent}"/><child link="{name}_link"/>
<origin xyz="0.1 0 0.2"/><axis xyz="{axis}"/><limit lower="-3" upper="3" effort="5" velocity="5"/></joint>"""
JOINT_TABLE = """[[joints]]
name = "{name}"
id = {id}
servo = "xl330-m288"
sign = {sign}
zero = {zero}
calibrated = true
lower = -2.5
upper = 2.5
max_speed = 2.0
max_acceleration = 10.0
"""


@pytest.fixture(scope="module")
def robots(tmp_path_factory):
    """Two balanced joints at right angles, so that neither gravity nor its neighbour moves either."""
    folder = tmp_path_factory.mktemp("contract")
    links = [LINK.format(name=name) for name in ("root", "pan_link", "roll_link")]
    joints = [
        JOINT.format(name="pan", parent="root", axis="0 0 1"),
        JOINT.format(name="roll", parent="pan_link", axis="1 0 0"),
    ]
    (folder / "rig.urdf").write_text(f'<robot name="rig">{"".join(links + joints)}</robot>')
    text = (
        'format = 1\nname = "rig"\nurdf = "rig.urdf"\ntool = "roll_link"\n'
        'task = {name = "reach", centre = [0, 0, 0.4], min_radius = 0, max_radius = 1, min_height = 0}\n'
        'buses = [{protocol = "dynamixel", baud = 1000000}]\n'
        + JOINT_TABLE.format(name="pan", id=1, sign=1, zero=2.9)
        + JOINT_TABLE.format(name="roll", id=2, sign=-1, zero=3.4)
    )
    rig = parse_robot(text.encode(), folder / "rig.toml")

    @cache
    def robot(servo, mode):
        model = MODELS[servo]
        baud = max(baud for baud in driver_class(model.protocol).bauds if baud <= 1_000_000)
        # The rig must be valid at each step, and not every model has its position mode.
        first = [joint.model_dump() | {"mode": model.modes[0]} for joint in rig.joints]
        wired = rewired(changed(rig, "test", joints=first), model.protocol, servo, baud)
        return changed(wired, "test", joints=[joint.model_dump() | {"mode": mode} for joint in wired.joints])

    return robot


@pytest.fixture(params=CASES, ids="-".join)
def host(request, robots):
    host = Host(robots(*request.param), START)
    host.mode = request.param[1]
    yield host
    host.bench.plant.close()


def command(host, seconds):
    """What moves the joints in opposite directions, `seconds` after they began."""
    torque = 0.03 * host.robot.joints[0].model.stall_torque
    sizes = {"position": SPEED * seconds, "velocity": SPEED, "torque": torque}
    return START * (host.mode == "position") + DIRECTION * sizes[host.mode]


def move(host, seconds=0.3):
    for tick in range(round(seconds * host.robot.rate_hz)):
        state = host.tick(command(host, (tick + 1) * host.robot.period_s))
    return state


def travel(host, seconds):
    before = host.truth.position
    host.clock.sleep(seconds)
    return np.abs(host.truth.position - before).max()


def orders(host):
    return [(shaft.mode, shaft.goal) for shaft in host.bench.shafts]


def written_by(host, action):
    """Tell whether any shaft's mode or goal changed during `action`, even for a moment."""
    before = orders(host)
    seen = []
    for wire in host.bench.wires:
        wire.on_reply = lambda data: (seen.append(orders(host)), data)[1]
    action()
    host.clock.sleep(0.02)
    return any(now != before for now in [*seen, orders(host)])


def test_connect_switches_nothing_on(host):
    host.clock.sleep(0.02)
    assert not written_by(host, host.connect)
    assert not any(host.powered)


def test_connect_and_scan_leave_a_holding_robot_as_it_is(host):
    move(host.enable(), 0.1)
    assert host.drives.hold(host.truth.position) == []
    host.clock.sleep(0.2)
    host.restart()
    assert not written_by(host, lambda: (host.connect(), host.driver.scan(host.driver.link)))
    # Had either armed a watchdog, it would trip now.
    assert travel(host, 0.3) < 0.01
    assert all(host.powered)


def test_a_silent_motor_is_refused_by_name(host):
    host.device.silent.add(0)
    with pytest.raises(Refusal, match=r"pan|no answer"):
        host.connect()
    assert not any(host.powered)


def test_enable_causes_no_motion(host):
    host.enable()
    assert all(host.powered)
    at_rest = host.drives.goals() if host.mode == "position" else np.zeros(2)
    host.stream(at_rest, 0.2)
    assert host.truth.position == pytest.approx(START, abs=0.01)


def test_sign_and_zero_agree_with_the_plant(host):
    assert host.connect().state()[0] == pytest.approx(START, abs=0.006)
    move(host.enable())
    state = host.state()
    assert state[0] == pytest.approx(host.truth.position, abs=0.03)
    assert state[1] == pytest.approx(host.truth.velocity, abs=0.15)
    assert (state[1] * DIRECTION > 0.3).all()


def test_commands_are_followed(host):
    move(host.enable(), 0.5)
    wanted, truth = command(host, 0.5), host.truth
    if host.mode == "position":
        host.stream(wanted, 0.3)
        assert host.truth.position == pytest.approx(wanted, abs=0.02)
    elif host.mode == "velocity":
        assert truth.velocity == pytest.approx(wanted, abs=0.08)
    else:
        assert truth.effort == pytest.approx(wanted, rel=0.1)


def test_harmless_frames_are_as_long_and_do_nothing(host):
    host.enable()
    wanted = command(host, 0.5)
    frames = host.drives.encode(wanted, harmless=True)
    assert list(map(len, frames)) == list(map(len, host.drives.encode(wanted, harmless=False)))
    assert not written_by(host, lambda: host.drives.send(frames))
    assert host.state() is not None


def test_a_shadow_run_switches_nothing_on(host):
    policy, runs = constant_policy(host.robot, [0.3, -0.3]), []
    host.clock.sleep(0.02)
    shadow = Orders(seconds=0.2, shadow=True)
    assert not written_by(host, lambda: runs.append(host.rig.run(policy, shadow)))
    assert (runs[0].summary.stopped_by, runs[0].summary.stale, runs[0].summary.missed) == (None, 0, 0)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e30])
def test_a_command_that_is_no_number_is_rejected(host, bad):
    host.connect()
    with pytest.raises(Fault):
        host.drives.encode(np.array([0.0, bad]), harmless=False)


def test_the_watchdog_stops_a_silent_hosts_motors(host):
    move(host.enable())
    host.clock.sleep(host.robot.watchdog_s + 0.02)
    if host.driver.has_watchdog:
        assert all(mode in (None, "position") or abs(goal) < SPEED / 50 for mode, goal in orders(host))
        with pytest.raises(Fault):
            move(host, 0.25)
    elif host.mode == "position":
        assert host.truth.position == pytest.approx(command(host, 0.3), abs=0.03)
    else:
        assert travel(host, 0.1) > 0.05, "a bus that stops by itself should say has_watchdog"


def test_a_watchdog_that_does_not_arm_is_refused_before_torque(host):
    if not host.driver.has_watchdog:
        pytest.skip("this bus has no watchdog")
    host.device.ignores_watchdog = True
    with pytest.raises(Refusal, match="watchdog"):
        host.enable()
    assert not any(host.powered)


@pytest.mark.parametrize("cut", [False, True], ids=["", "behind half a frame"])
def test_a_hold_outlasts_the_watchdog(host, cut):
    move(host.enable())
    pose = host.truth.position
    if cut:
        frame = host.drives.encode(command(host, 0.3), harmless=False)[0]
        host.driver.link.write(frame[:5])
    assert host.drives.hold(pose) == []
    host.clock.sleep(0.3)
    assert host.truth.position == pytest.approx(pose, abs=0.02 if host.mode == "position" else 0.15)
    assert travel(host, 3 * host.robot.watchdog_s) < 0.005
    assert {mode for mode, _ in orders(host)} <= {"position", "velocity"}
    host.restart()
    held = host.truth.position
    host.enable()
    assert host.truth.position == pytest.approx(held, abs=0.01)


def test_a_hold_is_repeated_until_it_reads_back(host):
    move(host.enable())
    lost = [b"", b""]
    host.wire.on_request = lambda data: lost.pop() if lost else data
    assert host.driver.hold(host.truth.position[: len(host.driver.motors)]) == []
    assert not lost
    host.clock.sleep(0.3)
    assert host.powered[0]
    assert abs(host.truth.velocity[0]) < 0.02


def test_a_hold_that_is_not_heard_is_reported(host):
    move(host.enable())
    host.wire.on_request = lambda data: b""
    assert "pan" in host.drives.hold(host.truth.position)[0]


def test_dropped_goals_are_a_fault(host):
    move(host.enable(), 0.1)
    host.device.ignores_goals = True
    with pytest.raises(Fault):
        host.stream(-command(host, 0.1), 0.26)


@pytest.mark.parametrize("mishap", ["raise_alarm", "brown_out"])
def test_a_mishap_is_a_fault_within_a_quarter_of_a_second(host, mishap):
    move(host.enable(), 0.1)
    getattr(host.device, mishap)(0)
    with pytest.raises(Fault, match=r"pan|restarted"):
        host.stream(command(host, 0.1), 0.24)


def test_an_alarm_is_not_cleared_by_the_next_run(host):
    host.enable().device.raise_alarm(0)
    host.drives.hold(START)
    host.restart()
    with pytest.raises(Refusal, match="pan"):
        host.enable()


def test_scan_finds_the_motors(host):
    host.clock.sleep(0.02)
    found = []
    assert not written_by(host, lambda: found.extend(host.driver.scan(host.driver.link)))
    assert [(f.id, f.model) for f in found] == [(m.id, m.model.name) for m in host.driver.motors]


def test_release_cuts_torque(host):
    host.enable().drives.hold(START)
    host.restart()
    for driver in host.connect().drives.drivers:
        driver.release()
    host.clock.sleep(0.01)
    assert not any(host.powered)


def test_health_polls_that_never_get_an_answer_are_a_fault(host):
    if host.robot.buses[0].protocol == "native":
        pytest.skip("each state of this bus tells its health")
    host.enable()
    with pytest.raises(Fault, match="health polls go unanswered"):
        for _ in range(60):
            host.wire.on_reply = bytes
            host.state()
            host.drives.send(host.drives.encode(command(host, 0), harmless=False))
            host.wire.on_reply = lambda data: b""
            host.driver.check_health(host.clock.now() + host.period // 2)
            host.clock.sleep(0.01)
