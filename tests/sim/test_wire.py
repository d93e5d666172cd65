from firmware_bridge.device import Reply
from sim.wire import Wire


class Parrot:
    """A byte takes 1 ms."""

    baud = 10_000

    def receive(self, data, now):
        return [Reply(bytes([byte])) for byte in data]


def test_bytes_that_the_kernel_held_up_do_not_take_their_wire_time_twice():
    prompt, late = (Wire(Parrot(), lambda *_: None) for _ in range(2))
    prompt.carry(b"abc", 10_000_000)
    late.carry(b"abc", 10_000_000, held_up=True)
    assert (prompt.due(13_999_999), prompt.due(16_000_000)) == (b"", b"abc")
    assert late.due(10_000_000) == b"abc"
    late.carry(b"d", 11_000_000)
    assert (late.due(12_999_999), late.due(13_000_000)) == (b"", b"d")
