"""One emulated line between a host and a device."""

from collections import deque
from collections.abc import Callable

from firmware_bridge.device import Device
from firmware_bridge.link import wire_seconds


class Wire:
    """Half duplex. A reply is handed over when its last byte would have arrived.

    The public attributes are where faults go in.
    """

    def __init__(self, device: Device, on_heard: Callable[["Wire", int], object]) -> None:
        self.device, self._on_heard = device, on_heard
        self.on_request: Callable[[bytes], bytes] = bytes
        self.on_reply: Callable[[bytes], bytes] = bytes
        self.adapter_delay_s = 0.0
        self.paced = True
        """False on a real port, where the real wire takes the time."""
        self.echoes = self.bytewise = self.unplugged = False
        self.outbox: deque[tuple[int, bytes]] = deque()
        self._free_at = 0

    def carry(self, data: bytes, now: int, held_up: bool = False) -> None:
        """Bytes that were `held_up` on their way here take their time from when the line fell idle."""
        self._free_at = (self._free_at if held_up else max(now, self._free_at)) + self._duration(len(data))
        if self.echoes:
            self._deliver(data)
        replies = self.device.receive(self.on_request(data), max(now, self._free_at) * 1e-9)
        self._on_heard(self, now)
        for reply in replies:
            self._free_at += self._duration(len(reply.data)) + round(reply.delay_s * 1e9)
            self._deliver(self.on_reply(reply.data))

    def due(self, now: int) -> bytes:
        data = b""
        while self.outbox and self.outbox[0][0] <= now:
            data += self.outbox.popleft()[1]
        return data

    def _deliver(self, data: bytes) -> None:
        last_at = self._free_at + round(self.adapter_delay_s * 1e9)
        if self.bytewise:
            self.outbox += [
                (last_at - self._duration(len(data) - 1 - n), data[n : n + 1]) for n in range(len(data))
            ]
        elif data:
            self.outbox.append((last_at, data))

    def _duration(self, byte_count: int) -> int:
        return round(wire_seconds(byte_count, self.device.baud) * 1e9) * self.paced
