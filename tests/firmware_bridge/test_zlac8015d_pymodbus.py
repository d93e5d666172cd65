"""Each end of our Modbus against pymodbus's other end, over pseudo-terminals."""

import asyncio
import math
import os
import select
import threading
import time
import tty
from contextlib import closing

import numpy as np
import pytest
from pymodbus.client import ModbusSerialClient
from pymodbus.server import ModbusSerialServer
from pymodbus.simulator import DataType, SimData, SimDevice

from firmware_bridge.link import SerialLink
from firmware_bridge.motors import RPM
from firmware_bridge.zlac8015d import client
from firmware_bridge.zlac8015d.driver import Zlac8015dDriver
from sim.emulator import Emulator
from tests.firmware_bridge.servo_support import eventually
from tests.support import preset

pytestmark = pytest.mark.real_time


def test_their_client_drives_the_emulated_board():
    with Emulator("hub-agv") as emulator, ModbusSerialClient(emulator.port, baudrate=115200) as modbus:
        for register, value in [(0x2000, 30_000), (0x200D, 3), (0x200E, 8)]:
            assert modbus.write_register(register, value, device_id=1).registers == [value]
        assert not modbus.write_registers(0x2088, [20, 0x10000 - 10], device_id=1).isError()

        def up_to_speed():
            words = modbus.read_holding_registers(0x20AB, count=2, device_id=1).registers
            return modbus.convert_from_registers(words, modbus.DATATYPE.INT16) == pytest.approx(
                [200, -100], abs=5
            )

        eventually(up_to_speed, 30)
        assert emulator.truth().velocity == pytest.approx([20 * RPM, 10 * RPM], abs=0.3)
        assert modbus.read_holding_registers(0x20A1, count=2, device_id=1).registers == [2400, 0x4141]
        assert modbus.read_holding_registers(0x3000, device_id=1).exception_code == 2
        assert modbus.write_register(0x2088, 3001, device_id=1).exception_code == 3
        assert modbus.read_input_registers(0x20A1, device_id=1).exception_code == 1


@pytest.fixture
def null_modem():
    """Two pseudo-terminals, each of which hears what is written to the other."""
    (first, first_end), (second, second_end) = os.openpty(), os.openpty()
    tty.setraw(first_end)
    tty.setraw(second_end)
    done = threading.Event()

    def relay():
        while not done.is_set():
            for source in select.select([first, second], (), (), 0.05)[0]:
                os.write(first if source == second else second, os.read(source, 4096))

    thread = threading.Thread(target=relay)
    thread.start()
    yield os.ttyname(first_end), os.ttyname(second_end)
    done.set()
    thread.join()
    for descriptor in (first, first_end, second, second_end):
        os.close(descriptor)


def test_our_host_runs_against_their_server(null_modem, monkeypatch):
    monkeypatch.setattr(client, "PATIENCE_NS", 2_000_000_000)
    monkeypatch.setattr(client, "GRACE_NS", 2_000_000_000)
    robot = preset("hub-agv", joints={"zero": 0.0})
    words = [0] * 0xB1
    words[0x08], words[0xA2] = 1000, 0x4040
    words[0xA7:0xAF] = [0, 4096, 0xFFFF, 0x10000 - 2048, 100, 0x10000 - 50, 15, 0]

    def use_the_board():
        with closing(SerialLink(null_modem[1], 115200)) as link:
            driver = Zlac8015dDriver(link, robot.motors_on(robot.buses[0]))
            driver.connect()
            driver.enable(0.1)
            driver.request()
            state = driver.decode(driver.receive(time.monotonic_ns() + 5_000_000_000))
            driver.send(driver.encode(np.array([12 * RPM, 7 * RPM])))
            for _ in range(9):
                driver.check_health(time.monotonic_ns() + 5_000_000_000)
            return state

    async def serve():
        device = SimDevice(1, [SimData(0x2000, values=words, datatype=DataType.REGISTERS)])
        server = ModbusSerialServer(device, port=null_modem[0], baudrate=115200)
        await server.serve_forever(background=True)
        try:
            return await asyncio.to_thread(use_the_board), await server.async_getValues(1, 3, 0x2000, 0x8A)
        finally:
            await server.shutdown()

    state, stored = asyncio.run(serve())
    assert state == pytest.approx(np.array([[math.tau, math.pi], [10 * RPM, 5 * RPM], [1.5, 0]]))
    assert [stored[at] for at in (0x00, 0x0D, 0x0E, 0x80, 0x88, 0x89)] == [100, 3, 8, 10, 12, 0x10000 - 7]
