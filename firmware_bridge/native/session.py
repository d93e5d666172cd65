"""Numbered requests to one board, and the replies that belong to them."""

from firmware_bridge.driver import PATIENCE_S, TRIES
from firmware_bridge.link import Link, wire_seconds
from firmware_bridge.native import codec
from firmware_bridge.native.codec import Drive, Kind, Message


class Session:
    """Every request but HELLO concerns the board's first `joints` joints."""

    def __init__(self, link: Link, joints: int) -> None:
        self._link, self._joints = link, joints
        # Replies that were meant for an earlier program are unlikely to carry our numbers.
        self._sequence = link.now() // 1000 & 0xFFFF
        self._awaited = (0, 0)
        self._tail = b""
        self.received_at = 0

    def request(self, kind: Kind, body: bytes = b"") -> bytes:
        self._sequence = (self._sequence + 1) & 0xFFFF
        self._awaited = (kind | codec.REPLY, self._sequence)
        frame = codec.frame(kind, self._sequence, self._joints, body)
        self._link.write(frame)
        return frame

    def wait(self, deadline: int, size: int | None) -> Message | None:
        """Read until the reply to the last request has come. Late, repeated and echoed frames are dropped."""
        while data := self._link.read(deadline):
            self.received_at = self._link.now()
            messages, self._tail = codec.split(self._tail + data)
            for message in messages:
                if message[:2] == self._awaited and size in (None, len(message.body)):
                    return message
            if self.received_at > deadline:
                break
        return None

    def ask(
        self, kind: Kind, body: bytes = b"", size: int | None = None, tries: int = TRIES
    ) -> Message | None:
        """Obeying a request twice does no harm, so each try is the same frame and any answer will do."""
        frame = self.request(kind, body)
        on_wire_s = wire_seconds(len(frame) + codec.frame_size(size or codec.LONGEST_BODY), self._link.baud)
        for attempt in range(tries):
            if attempt:
                self._link.write(frame)
            deadline = self._link.now() + round((on_wire_s + (attempt + 1) * PATIENCE_S) * 1e9)
            if reply := self.wait(deadline, size):
                return reply
        return None

    def drives(self, kind: Kind, body: bytes = b"") -> tuple[int, list[Drive]] | None:
        """Ask for something that is answered by the board's phase and what each joint is doing."""
        reply = self.ask(kind, body, codec.STATUS.size + self._joints * codec.DRIVE.size)
        if reply is None:
            return None
        records = codec.DRIVE.iter_unpack(reply.body[codec.STATUS.size :])
        return codec.STATUS.unpack_from(reply.body)[2], [Drive(*record) for record in records]
