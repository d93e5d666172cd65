import itertools

import pytest

from controller.bringup import doctor
from controller.bringup.doctor import diagnose
from controller.loop import Orders
from controller.realtime import Rights
from controller.rewire import rewired
from controller.robot_file import changed
from firmware_bridge.errors import Refusal
from firmware_bridge.feetech import table as feetech
from firmware_bridge.registry import BUILT_IN
from sim.virtual import VirtualRig
from tests.firmware_bridge.servo_support import Rig
from tests.support import constant_policy, preset

GRANTED = Rights(True, 1, True)


def examined(rig, rights=GRANTED, **options):
    return diagnose(rig.robot, rig.links, rights, **options)


def said(diagnosis):
    return "\n".join(f"{finding.problem}: {finding.remedy}" for finding in diagnosis.findings)


def test_a_sound_arm_has_the_wires_round_trip_and_no_findings(arm):
    diagnosis = examined(Rig(arm))
    assert diagnosis.buses[0].round_trip_us["p50"] == pytest.approx((21 + 106) * 10 / 4, abs=1)
    assert (diagnosis.passed, diagnosis.findings, diagnosis.buses[0].echo) == (True, [], False)


@pytest.mark.parametrize("protocol", BUILT_IN)
def test_every_bus_is_measured_without_torque(agv, protocol):
    rig = VirtualRig(rewired(changed(agv, "test", rate_hz=10), protocol))
    diagnosis = examined(rig)
    assert diagnosis.passed
    assert not any(bus.lost or bus.echo for bus in diagnosis.buses)
    assert not any(shaft.mode for shaft in rig.bench.shafts)


@pytest.mark.parametrize("name", ["arm", "so101"])
def test_the_highest_safe_rate_really_runs(name):
    def slow_rig(robot):
        rig = Rig(robot)
        rig.wire.adapter_delay_s = 0.002
        return rig

    robot = preset(name, rate_hz=examined(slow_rig(preset(name))).max_rate_hz)
    assert 100 < robot.rate_hz < 250
    policy = constant_policy(robot, [0.3] + [0] * (len(robot.joints) - 1))
    summary = slow_rig(robot).run(policy, Orders(random_goals=True, seed=0, seconds=0.4)).summary
    assert (summary.stopped_by, summary.missed, summary.stale) == (None, 0, 0)


def test_a_slow_adapter_fails_the_rate_and_gets_its_remedy(arm, tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "USB_SERIAL", tmp_path)
    (timer := tmp_path / "virtual" / "latency_timer").parent.mkdir()
    timer.write_text("16\n")
    rig = Rig(arm)
    rig.wire.adapter_delay_s = 0.016
    diagnosis = examined(rig)
    assert (diagnosis.passed, diagnosis.max_rate_hz, diagnosis.buses[0].latency_timer_ms) == (False, 30, 16)
    assert f"echo 1 | sudo tee {timer}" in said(diagnosis)


@pytest.mark.parametrize("name", ["arm", "so101"])
def test_return_delay_is_reported_and_written_only_when_asked(name):
    rig = Rig(preset(name))
    register = rig.driver.table.RETURN_DELAY
    for servo in rig.servos:
        servo[register] = 250
    before = examined(rig)
    assert before.buses[0].return_delay_us == 500 * len(rig.servos)
    assert "--write-eeprom" in said(before)
    assert rig.servos[0][register] == 250
    after = examined(rig, write_eeprom=True)
    rig.servos[0].reboot()
    assert rig.servos[0][register] == after.buses[0].return_delay_us == 0
    assert after.max_rate_hz > before.max_rate_hz


def test_a_holding_arm_is_not_released_to_mend_its_gain():
    rig = Rig(preset("so101"))
    rig.servos[0][feetech.POSITION_P_GAIN] = 16
    rig.arm()
    assert "0.50 times as stiff" in said(examined(rig))
    with pytest.raises(Refusal, match="torque off"):
        examined(rig, write_eeprom=True)
    assert all(shaft.mode for shaft in rig.bench.shafts)


def test_echo_loss_and_an_alarm_are_found(arm):
    rig, fate = Rig(arm), itertools.cycle([True] * 9 + [False])
    rig.echo()
    rig.wire.on_reply = lambda data: data * next(fate)
    rig.device.raise_alarm(2)
    diagnosis = examined(rig)
    assert (diagnosis.passed, diagnosis.buses[0].echo, diagnosis.buses[0].lost) == (False, True, 10)
    assert "servo 3 (shoulder_roll) reports a hardware error (overheat)" in said(diagnosis)


@pytest.mark.parametrize("required", [False, True])
def test_denied_rights_fail_only_when_required(required):
    diagnosis = examined(Rig(preset("arm", safety={"require_realtime": required})), Rights(False, 1, False))
    assert diagnosis.passed != required
    assert "rtprio" in said(diagnosis)
    assert "memlock" in said(diagnosis)
