"""Two independent clients, unmodified, against the emulated servos over a pseudo-terminal."""

import math

import pytest
import rustypot
import scservo_sdk as sdk

import kilotick
from tests.firmware_bridge.servo_support import eventually

pytestmark = pytest.mark.real_time

TICK = math.tau / 4096
IDS = [1, 2, 3, 4, 5, 6]


@pytest.fixture(scope="module")
def emulator():
    with kilotick.Emulator("so101") as running:
        yield running


def test_the_makers_sdk_pings_reads_and_moves(emulator):
    port, packets = sdk.PortHandler(emulator.port), sdk.PacketHandler(0)
    assert port.setBaudRate(1_000_000)

    def gives(expected, call):
        eventually(lambda: port.ser.reset_input_buffer() or call() == expected)

    gives((777, sdk.COMM_SUCCESS, 0), lambda: packets.ping(port, 6))
    assert packets.ping(port, 9)[1] != sdk.COMM_SUCCESS
    gives((sdk.COMM_SUCCESS, 0), lambda: packets.write2ByteTxRx(port, 1, 42, 2048 + 256))
    gives((sdk.COMM_SUCCESS, 0), lambda: packets.write1ByteTxRx(port, 1, 40, 1))
    writer, reader = sdk.GroupSyncWrite(port, packets, 42, 2), sdk.GroupSyncRead(port, packets, 56, 6)
    writer.addParam(5, list((2048 - 256).to_bytes(2, "little")))
    writer.txPacket()
    eventually(lambda: emulator.truth().position[[0, 4]] == pytest.approx([0.393, -0.393], abs=0.01))
    for servo in IDS:
        reader.addParam(servo)
    gives(sdk.COMM_SUCCESS, reader.txRxPacket)
    angles = [(reader.getData(servo, 56, 2) - 2048) * TICK for servo in IDS]
    assert angles == pytest.approx(emulator.truth().position, abs=0.03)
    port.closePort()


def test_rustypot_pings_reads_and_moves(emulator):
    client = rustypot.Sts3215PyController(emulator.port, 1_000_000, 2.0)
    assert client.ping(3)
    assert client.sync_read_present_position(IDS)[1:4] == pytest.approx([0, 0, 0], abs=0.01)
    client.sync_write_goal_position([1, 6], [-0.3, 0.5])
    client.sync_write_torque_enable([1, 6], [True, True])
    eventually(lambda: emulator.truth().position[[0, 5]] == pytest.approx([-0.3, 0.5], abs=0.01))
    assert client.sync_read_present_position([1, 6]) == pytest.approx([-0.3, 0.5], abs=0.03)
    client.close()


def test_rustypot_reads_and_moves_dynamixels_too():
    with kilotick.Emulator("arm") as emulator:
        client = rustypot.Xl430PyController(emulator.port, 4_000_000, 2.0)
        client.sync_write_goal_position([7], [2048 + 256])
        client.sync_write_torque_enable([7], [1])
        eventually(lambda: emulator.truth().position[6] == pytest.approx(math.pi / 8, abs=0.01))
        assert client.sync_read_present_position([1, 7]) == pytest.approx([2048, 2304], abs=20)
        client.close()
