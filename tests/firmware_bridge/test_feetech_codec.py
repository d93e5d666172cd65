import numpy as np
import pytest

from firmware_bridge.feetech import codec, table
from firmware_bridge.feetech.codec import CODEC
from firmware_bridge.servos.bus import RegisterBus
from firmware_bridge.servos.packets import READ, SYNC_WRITE, WRITE
from firmware_bridge.servos.registers import Register
from tests.firmware_bridge.servo_support import Rig, vectors
from tests.support import preset

REGISTERS = {
    register.address: register for register in vars(table).values() if isinstance(register, Register)
}
STATE = {"position": table.PRESENT_POSITION, "velocity": table.PRESENT_VELOCITY, "load": table.PRESENT_LOAD}


def fields(decoded):
    """For each servo of a vector, its registers and their values."""
    columns = [(register, decoded[key]) for key, register in STATE.items() if key in decoded]
    columns += [
        (REGISTERS[decoded["address"]], decoded[key]) for key in ("value", "values") if key in decoded
    ]
    if "ids" not in decoded:
        return {decoded["id"]: columns}
    return {i: [(register, values[n]) for register, values in columns] for n, i in enumerate(decoded["ids"])}


@pytest.mark.parametrize(("asked", "replies", "decoded"), vectors("feetech"))
def test_golden_frames_are_built_and_read(asked, replies, decoded):
    instruction, error = asked[4], decoded.get("error", 0)
    address, size, servos = decoded.get("address"), decoded.get("size"), fields(decoded)
    data = {i: b"".join(register.pack(value) for register, value in held) for i, held in servos.items()}
    if instruction == SYNC_WRITE:
        assert CODEC.sync_write(address, size, data) == asked
    elif instruction == WRITE:
        assert CODEC.write(1, address, data[1]) == asked
        assert [codec.status(1, error)] == replies
    elif not address:
        assert (codec.frame(1, instruction), [codec.status(1, error)]) == (asked, replies)
    else:
        built = CODEC.read(1, address, size) if instruction == READ else CODEC.sync_read(data, address, size)
        assert (built, [codec.status(i, error, data[i]) for i in data]) == (asked, replies)
        packets = codec.split(b"".join(replies))[0]
        for servo_id, held in servos.items():
            record = codec.records(packets, bytes([servo_id]), size)
            assert record[0] == error
            assert [(register, register.unpack(record[2:], address)) for register, _ in held] == held


@pytest.mark.parametrize(("asked", "replies", "decoded"), vectors("feetech", rejected=True))
def test_bad_golden_replies_and_echoes_are_rejected(asked, replies, decoded):
    rig = Rig(preset("so101"))
    bus = RegisterBus(rig.link, CODEC)
    assert bus.read(1, 56, 2)
    rig.wire.on_reply = lambda _: replies[0]
    assert bus.read(1, 56, 2) is None
    assert rig.written[-1] == asked


def test_the_driver_speaks_and_reads_the_golden_tick():
    golden = {case.id: case.values for case in vectors("feetech")}
    asked, replies, decoded = golden["sync_read_6_state"]
    rig = Rig(preset("so101"))
    rig.driver.connect()
    arriving, tick = iter(replies), rig.robot.joints[0].model.position_step
    rig.wire.on_reply = lambda _: next(arriving)
    position, velocity, effort = rig.state()
    assert rig.written[-1] == asked
    assert position / tick + 2048 == pytest.approx(decoded["position"], abs=1e-4)
    assert velocity / tick == pytest.approx(decoded["velocity"])
    assert effort[5] == pytest.approx(-0.024 * 2.94)
    goals, _, decoded = golden["sync_write_6_goal"]
    assert rig.driver.encode((np.array(decoded["values"]) - 2048) * tick) == goals


def test_a_size_that_would_spill_into_the_sign_is_not_sent():
    with pytest.raises(OverflowError):
        table.HOMING_OFFSET.pack(2048)
