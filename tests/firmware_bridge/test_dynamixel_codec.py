import pytest

from firmware_bridge.dynamixel import codec
from firmware_bridge.dynamixel.codec import Instruction
from tests.firmware_bridge.servo_support import vectors


def number(value, size):
    return value.to_bytes(size, "little", signed=value < 0)


def data_of(decoded):
    """The bytes that each servo of a Sync vector holds."""
    if "values" in decoded:
        return [number(value, decoded["size"]) for value in decoded["values"]]
    rows = zip(decoded["current"], decoded["velocity"], decoded["position"], strict=True)
    return [number(current, 2) + number(speed, 4) + number(place, 4) for current, speed, place in rows]


def exchange(instruction, decoded):
    """Build both sides of an exchange from its meaning alone."""
    address, size, ids = decoded.get("address"), decoded.get("size"), decoded.get("ids")
    if instruction == Instruction.SYNC_WRITE:
        return codec.sync_write(address, size, dict(zip(ids, data_of(decoded), strict=True))), []
    if ids:
        answers = [(i, 0, data) for i, data in zip(ids, data_of(decoded), strict=True)]
        fast = instruction == Instruction.FAST_SYNC_READ
        replies = (
            [codec.fast_status(answers, len(ids), size)] if fast else [codec.status(*a) for a in answers]
        )
        return codec.sync_read(ids, address, size, fast), replies
    servo, error = decoded["id"], decoded["error"]
    if instruction == Instruction.READ:
        return codec.read(servo, address, size), [codec.status(servo, error, number(decoded["value"], size))]
    if instruction == Instruction.WRITE:
        return codec.write(servo, address, number(decoded["value"], size)), [codec.status(servo, error)]
    data = number(decoded["model"], 2) + bytes([decoded["firmware"]]) if "model" in decoded else b""
    return codec.frame(servo, instruction), [codec.status(servo, error, data)]


@pytest.mark.parametrize(("asked", "replies", "decoded"), vectors("dynamixel"))
def test_golden_frames_are_built_and_read(asked, replies, decoded):
    (request,), _ = codec.split(asked)
    assert exchange(request.instruction, decoded) == (asked, replies)
    packets, _ = codec.split(b"".join(replies))
    if "ids" in decoded and replies:
        expected = [bytes([0, i]) + data for i, data in zip(decoded["ids"], data_of(decoded), strict=True)]
        size = decoded["size"]
        records = codec.records(packets, bytes(decoded["ids"]), size)
        assert [records[at : at + size + 2] for at in range(0, len(records), size + 4)] == expected
    elif request.instruction == Instruction.READ:
        assert packets[0].parameters == bytes([decoded["error"]]) + number(decoded["value"], decoded["size"])
    elif request.instruction == Instruction.WRITE:
        assert request.parameters[2:] == number(decoded["value"], decoded["size"])


@pytest.mark.parametrize(("asked", "replies", "decoded"), vectors("dynamixel", rejected=True))
def test_bad_golden_replies_are_rejected(asked, replies, decoded):
    assert codec.split(replies[0])[0] == []


def test_a_status_with_less_data_than_asked_is_no_answer():
    packets, _ = codec.split(codec.status(1, 0, b"\x01\x02"))
    assert codec.records(packets, b"\x01", 4) is None
