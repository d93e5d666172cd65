import pytest

from controller.bringup.scan import candidates, scan
from controller.rewire import rewired
from firmware_bridge.errors import Refusal
from firmware_bridge.registry import BUILT_IN
from sim.virtual import VirtualRig


@pytest.mark.parametrize("protocol", BUILT_IN)
def test_each_bus_is_found_as_itself_and_left_without_torque(agv, protocol):
    robot = rewired(agv, protocol)
    rig, bus = VirtualRig(robot), robot.buses[0]
    (found,) = scan(lambda baud: rig.links[0], candidates(baud=bus.baud), exhaustive=True)
    assert (found.protocol, found.baud) == (protocol, bus.baud)
    assert found.motors
    assert not any(shaft.mode for shaft in rig.bench.shafts)


def test_a_baud_rate_that_the_adapter_lacks_is_skipped(arm):
    rig = VirtualRig(arm)

    def open_link(baud):
        if baud != 4_000_000:
            raise Refusal("no such baud rate")
        return rig.links[0]

    assert [motor.id for motor in scan(open_link, candidates("dynamixel"))[0].motors] == [*range(1, 8)]
    with pytest.raises(Refusal, match="no such baud rate"):
        scan(open_link, candidates("feetech"))


def test_common_baud_rates_come_first_and_unknown_ones_are_refused():
    assert candidates("feetech")[:2] == [("feetech", 1_000_000), ("feetech", 115_200)]
    with pytest.raises(Refusal, match="baud 123 is not one of"):
        candidates(baud=123)
