"""Modbus exchanges with one board: one at a time, with the silence that the line needs between them."""

from collections.abc import Sequence

from firmware_bridge.driver import TRIES
from firmware_bridge.link import Link, wire_seconds
from firmware_bridge.zlac8015d import codec

PATIENCE_NS = 25_000_000
"""Covers the 16 ms for which a USB adapter may hold a reply back."""
GRACE_NS = 3_000_000
"""How long past its time a reply that nobody waits for keeps the next request off the line."""


def exchange_seconds(request: bytes, baud: int) -> float:
    """Return the least time from a request's first byte to its reply's last."""
    return wire_seconds(len(request) + codec.reply_size(request), baud) + codec.frame_gap_s(baud)


class ModbusClient:
    def __init__(self, link: Link, address: int) -> None:
        self._link, self.address = link, address
        self._gap = round(codec.frame_gap_s(link.baud) * 1e9)
        self._request = self._heard = self._echo = b""
        self._echoes = False
        self._reply_due = 0
        # Whoever had the line before us may only just have stopped.
        self.received_at = link.now()

    def post(self, request: bytes) -> int:
        """Send a request once the line is free, and return how long that took. Do not wait for the reply."""
        asked_at = self._link.now()
        self._wait_for_silence()
        waited = self._link.now() - asked_at
        self._link.write(request)
        self._request, self._heard = request, b""
        self._echo = request if self._echoes and request[1] == codec.WRITE_ONE else b""
        self._reply_due = self._link.now() + self._duration(request)
        return waited

    def collect(self, deadline: int) -> bytes | None:
        """Return the reply to the request that was posted last."""
        while data := self._link.read(deadline):
            self.received_at = self._link.now()
            self._heard = self._heard[-codec.MAX_FRAME :] + data
            if reply := codec.find_reply(self._heard.replace(self._echo, b"", 1), self._request):
                # The echo of a single write is the same as its acknowledgement. Only a read shows one up.
                if self._request[1] == codec.READ:
                    self._echoes = self._request in self._heard
                self._request = b""
                return reply
            if self.received_at > deadline:
                break
        return None

    def poll(self, register: int, size: int, deadline: int) -> tuple[int, ...] | None:
        """Read registers, unless that would keep the line busy past `deadline`."""
        request = codec.read(self.address, register, size)
        if max(self._reply_due + self._gap, self._link.now()) + self._duration(request) > deadline:
            return None
        self._wait_for_silence()
        if self._link.now() + self._duration(request) > deadline:
            return None
        self.post(request)
        return codec.values_in(self.collect(deadline))

    def read(self, register: int, size: int = 1, tries: int = TRIES) -> tuple[int, ...] | None:
        for _ in range(tries):
            if reply := self._exchange(codec.read(self.address, register, size)):
                return codec.values_in(reply)
        return None

    def write(self, register: int, *values: int) -> None:
        """An acknowledgement does not show that the board acted, so read the effect afterwards."""
        self._exchange(codec.write(self.address, register, values))

    def write_confirmed(self, register: int, values: Sequence[int]) -> bool:
        for _ in range(TRIES):
            self.write(register, *values)
            if self.read(register, len(values), tries=1) == tuple(values):
                return True
        return False

    def _exchange(self, request: bytes) -> bytes | None:
        self.post(request)
        return self.collect(self._reply_due + PATIENCE_NS)

    def _duration(self, request: bytes) -> int:
        return round(exchange_seconds(request, self._link.baud) * 1e9)

    def _wait_for_silence(self) -> None:
        if self._request:
            self.collect(self._reply_due + GRACE_NS)
            self._request = b""
        # A line that never falls silent must not keep a stop from being tried.
        give_up_at = self._link.now() + self._gap + GRACE_NS
        while self._link.read(self.received_at + self._gap):
            self.received_at = self._link.now()
            if self.received_at > give_up_at:
                break
