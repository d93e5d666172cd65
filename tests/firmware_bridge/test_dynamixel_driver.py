import numpy as np
import pytest

from firmware_bridge.dynamixel import codec, table
from firmware_bridge.dynamixel.codec import Instruction
from firmware_bridge.errors import Refusal
from sim.bench import Bench
from tests.firmware_bridge.servo_support import Rig

TICK = 2 * np.pi / 4096


def instructions(rig):
    return {packet.instruction for packet in codec.split(b"".join(rig.written))[0]}


def with_stale_goal(arm):
    """The first servo stands at tick 1000, and its goal register says 3000."""
    rig = Rig(arm, Bench(arm, start=np.array([(1000 - 2048) * TICK, 0, 0, 0, 0, 0, 0])))
    rig.servos[0][table.GOAL_POSITION] = 3000
    return rig


@pytest.mark.parametrize("goal_follows", [False, True])
def test_a_stale_goal_is_replaced_before_torque(arm, goal_follows):
    rig = with_stale_goal(arm)
    servo, powered_goals, start = rig.servos[0], [], rig.position[0]
    servo.goal_follows_at_torque_on = goal_follows

    def watch(data):
        powered_goals.extend([servo[table.GOAL_POSITION]] * servo[table.TORQUE_ENABLE])
        return data

    rig.wire.on_request = watch
    rig.arm()
    rig.state()
    rig.clock.sleep(0.08)
    assert powered_goals
    assert powered_goals == pytest.approx([1000] * len(powered_goals), abs=3)
    assert rig.position[0] == pytest.approx(start, abs=0.01)


@pytest.mark.parametrize("failures", [1, 1000])
def test_no_torque_without_a_good_position(arm, failures):
    rig = with_stale_goal(arm)
    rig.driver.connect()
    lost = []

    def lose_position_reads(data):
        reads_position = codec.span(codec.split(data)[0][0].parameters)[0] == table.PRESENT_POSITION.address
        return lost.append(data) or b"" if reads_position and len(lost) < failures else data

    rig.wire.on_request = lose_position_reads
    if failures == 1:
        rig.driver.enable(0.1)
        assert rig.servos[0][table.GOAL_POSITION] == pytest.approx(1000, abs=3)
    else:
        with pytest.raises(Refusal, match="no position to hold"):
            rig.driver.enable(0.1)
        assert not any(servo[table.TORQUE_ENABLE] for servo in rig.servos)
    assert lost


@pytest.mark.parametrize(
    ("firmware", "used"), [(44, Instruction.SYNC_READ), (45, Instruction.FAST_SYNC_READ)]
)
def test_one_old_firmware_puts_the_bus_on_plain_sync_read(arm, firmware, used):
    rig = Rig(arm)
    rig.servos[3][table.FIRMWARE] = firmware
    rig.arm()
    assert rig.state()[0] == pytest.approx(rig.position, abs=0.01)
    assert instructions(rig) & {Instruction.SYNC_READ, Instruction.FAST_SYNC_READ} == {used}
