"""The maker's unmodified SDK against the emulated servos, over a pseudo-terminal."""

import math
from contextlib import contextmanager

import dynamixel_sdk as sdk
import pytest

import kilotick
from tests.firmware_bridge.servo_support import eventually
from tests.support import preset

pytestmark = pytest.mark.real_time

TICK = math.tau / 4096
WRIST = 7
packets = sdk.PacketHandler(2.0)


@contextmanager
def opened():
    robot = preset("arm")
    with kilotick.Emulator(robot) as emulator:
        port = sdk.PortHandler(emulator.port)
        assert port.setBaudRate(robot.buses[0].baud)
        yield emulator, port
        port.closePort()


@pytest.fixture(scope="module")
def bus():
    with opened() as both:
        yield both


def call(port, method, *arguments):
    """Return what an SDK call gives once it has gone through: its values, and last the servo's error."""

    def attempt():
        port.ser.reset_input_buffer()
        *values, result, error = method(port, *arguments)
        return result == sdk.COMM_SUCCESS and (*values, error)

    return eventually(attempt)


def drive(port, mode, write, address, goal):
    """Set the wrist going in an operating mode."""
    assert call(port, packets.write1ByteTxRx, WRIST, 64, 0) == (0,)
    assert call(port, packets.write1ByteTxRx, WRIST, 11, mode) == (0,)
    assert call(port, write, WRIST, address, goal) == (0,)
    assert call(port, packets.write1ByteTxRx, WRIST, 64, 1) == (0,)


def test_ping_gives_each_model(bus):
    assert [call(bus[1], packets.ping, servo) for servo in (1, 7)] == [(1120, 0), (1020, 0)]
    assert packets.ping(bus[1], 9)[1] != sdk.COMM_SUCCESS


def test_read_gives_the_simulated_position(bus):
    emulator, port = bus
    ticks, _ = call(port, packets.read4ByteTxRx, 2, 132)
    assert (ticks - 2048) * TICK == pytest.approx(emulator.truth().position[1], abs=5 * TICK)


@pytest.mark.parametrize("method", ["txRxPacket", "fastSyncRead"])
def test_sync_reads_give_the_simulated_positions(bus, method):
    emulator, port = bus
    group = sdk.GroupSyncRead(port, packets, 126, 10)
    for servo in range(1, 7):
        group.addParam(servo)
    eventually(lambda: port.ser.reset_input_buffer() or getattr(group, method)() == sdk.COMM_SUCCESS)
    angles = [(group.getData(servo, 132, 4) - 2048) * TICK for servo in range(1, 7)]
    assert angles == pytest.approx(emulator.truth().position[:6], abs=5 * TICK)


def test_position_mode_moves_the_joint_and_locks_the_eeprom(bus):
    emulator, port = bus
    drive(port, 3, packets.write4ByteTxRx, 116, 2048)
    group = sdk.GroupSyncWrite(port, packets, 116, 4)
    group.addParam(WRIST, list((2048 + 256).to_bytes(4, "little")))
    assert group.txPacket() == sdk.COMM_SUCCESS
    eventually(lambda: emulator.truth().position[6] == pytest.approx(math.pi / 8, abs=0.01))
    assert call(port, packets.write1ByteTxRx, WRIST, 11, 1) == (7,)


def test_velocity_mode_turns_the_joint_at_its_goal(bus):
    emulator, port = bus
    drive(port, 1, packets.write4ByteTxRx, 104, -10)
    eventually(lambda: emulator.truth().velocity[6] == pytest.approx(-10 * 0.02398, rel=0.03))


def test_current_mode_gives_its_torque(bus):
    emulator, port = bus
    drive(port, 0, packets.write2ByteTxRx, 102, 14)
    eventually(lambda: emulator.truth().effort[6] == pytest.approx(14 * 0.00269 * 4.1 / 2.3, rel=0.01))
    eventually(lambda: emulator.truth().velocity[6] > 0.02)
    call(port, packets.write1ByteTxRx, WRIST, 64, 0)
