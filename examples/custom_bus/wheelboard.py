"""A complete bus for an imaginary board that drives two wheels and speaks lines of text.

    host:   TAG VERB NUMBERS... CRC       ask | arm WATCHDOG_MS | run SPEED SPEED | end | off
    board:  TAG now WATCHDOG_MS, then for each wheel: STATUS GOAL POSITION SPEED TORQUE, then CRC

Numbers are thousandths of an SI unit. Every verb but `run` is answered. Only `run` feeds the watchdog.
A trip, like `end`, brakes both wheels and clears WATCHDOG_MS, and then `run` is ignored until `arm`.
"""

import math
from binascii import crc_hqx
from collections.abc import Sequence

import numpy as np

from kilotick import Device, Driver, Fault, Link, Motor, Refusal, Reply, ServoModel, Shaft

OFF, ON, HOT, ABSENT = range(4)
LONGEST_LINE = 128
TRIES, PATIENCE_NS = 5, 40_000_000
MOTOR = ServoModel(
    "wheelboard-motor",
    "wheelboard",
    number=1,
    stall_torque=3.0,
    no_load_speed=8.0,
    full_drive_error=0.2,
    position_step=0.001,
    velocity_step=0.001,
    torque_step=0.001,
    modes=("velocity",),
)


def line(*words: object) -> bytes:
    """The first newline ends whatever half of a line is on the wire already."""
    text = " ".join(map(str, words)).encode()
    return b"\n%s %04x\n" % (text, crc_hqx(text, 0xFFFF))


def parse(buffer: bytes) -> tuple[list[list[bytes]], bytes]:
    """Return the words of each intact line, and the tail to put before the next bytes."""
    *lines, tail = buffer.split(b"\n")
    parts = [text.rpartition(b" ") for text in lines]
    intact = [text.split() for text, _, crc in parts if text and crc == b"%04x" % crc_hqx(text, 0xFFFF)]
    return intact, tail[:LONGEST_LINE]


class WheelboardDevice(Device):
    """The board's side, which gives the bus an emulator."""

    def __init__(self, motors: Sequence[Motor], shafts: Sequence[Shaft], baud: int) -> None:
        super().__init__(motors, shafts, baud)
        self._by_id = sorted(range(len(motors)), key=lambda index: motors[index].id)
        self._hot: set[int] = set()
        self._tail, self._watchdog_ms, self._fed_at = b"", 0, 0.0

    def receive(self, data: bytes, now: float) -> list[Reply]:
        requests, self._tail = parse(self._tail + data)
        replies = []
        for tag, verb, *numbers in requests:
            if verb == b"run" and self._watchdog_ms and not self.ignores_goals:
                self._fed_at = now
                for index, speed in zip(self._by_id, numbers, strict=True):
                    self.shafts[index].goal = 0 if index in self.silent else int(speed) / 1000
            elif verb == b"arm" and not (self.ignores_watchdog or self._hot):
                self._brake(torque=True)
                self._watchdog_ms, self._fed_at = int(numbers[0]), now
            elif verb in (b"end", b"off"):
                self._brake(torque=False if verb == b"off" else None)
            if verb in (b"ask", b"arm", b"end", b"off"):
                wheels = [number for index in self._by_id for number in self._wheel(index)]
                replies.append(Reply(line(int(tag), "now", self._watchdog_ms, *wheels)))
        return replies

    def advance(self, now: float) -> None:
        if 0 < self._watchdog_ms <= (now - self._fed_at) * 1000:
            self._brake(torque=None)

    def raise_alarm(self, index: int) -> None:
        self._hot.add(index)
        self.shafts[index].mode = None

    def brown_out(self, index: int) -> None:
        self._brake(torque=False)

    def _brake(self, torque: bool | None) -> None:
        """None leaves torque as it is."""
        self._watchdog_ms = 0
        for shaft in self.shafts:
            shaft.goal = 0
            if torque is not None:
                shaft.mode = "velocity" if torque else None

    def _wheel(self, index: int) -> list[int]:
        shaft = self.shafts[index]
        status = ABSENT if index in self.silent else HOT if index in self._hot else ON if shaft.mode else OFF
        return [
            status,
            *(round(1000 * x) for x in (shaft.goal, shaft.position, shaft.velocity, shaft.torque)),
        ]


class WheelboardDriver(Driver):
    """The host's side."""

    device = WheelboardDevice
    models = (MOTOR,)
    bauds = (460_800, 921_600)
    ids = range(1, 3)

    def __init__(self, link: Link, motors: Sequence[Motor]) -> None:
        super().__init__(link, motors)
        self._slots = [motor.id - 1 for motor in motors]
        self._signs = np.array([motor.sign for motor in motors])
        self._zeros = np.array([[motor.zero, 0, 0] for motor in motors]).T
        self._tag, self._tail = 0, b""

    @classmethod
    def check_settings(cls, motors: Sequence[Motor], baud: int, watchdog_s: float) -> None:
        super().check_settings(motors, baud, watchdog_s)
        if len(motors) != 2:
            raise ValueError("a wheelboard drives two wheels: give it ids 1 and 2")

    @classmethod
    def cycle_bytes(cls, motors: Sequence[Motor]) -> int:
        return 2 * (16 + LONGEST_LINE) + 32

    def connect(self) -> None:
        if not (reply := self._ask("ask")):
            raise Refusal(f"no answer on {self.link.name}: check the board's power, cable and baud rate")
        if unfit := self._with_status(reply, HOT, ABSENT):
            raise Refusal(f"{unfit[0]} is hot or unplugged: let it cool, and check its cable")

    def enable(self, watchdog_s: float) -> None:
        wanted = math.ceil(watchdog_s * 1000)
        if not (reply := self._ask("arm", wanted)) or _watchdog_ms(reply) != wanted:
            raise Refusal(f"the board on {self.link.name} did not arm its watchdog: restart it")

    def release(self) -> None:
        if not (reply := self._ask("off")) or self._with_status(reply, ON):
            raise Refusal(f"the board on {self.link.name} did not switch torque off: cut its power")

    def goals(self) -> np.ndarray:
        """Only joints in position mode hold a goal, and this board has none."""
        return np.zeros(2)

    def request(self) -> None:
        self._write("ask")

    def receive(self, deadline: int) -> bytes | None:
        reply = self._await(deadline)
        return None if not reply or self._with_status(reply, ABSENT) else reply

    def decode(self, reply: bytes) -> np.ndarray:
        if hot := self._with_status(reply, HOT):
            raise Fault(f"{hot[0]} reports an alarm: it is too hot")
        state: np.ndarray = self._signs * (self._wheels(reply)[2:] / 1000 - self._zeros)
        return state

    def encode(self, command: np.ndarray, harmless: bool = False) -> bytes:
        speeds = (command * self._signs * 1000)[self._slots]
        return line(0, "nop" if harmless else "run", *map(round, speeds.tolist()))

    def check_health(self, deadline: int) -> None:
        """Lost commands show here too, because they starve the watchdog."""
        self._write("ask")
        if (reply := self._await(deadline)) and not _watchdog_ms(reply):
            cause = "it restarted" if self._with_status(reply, OFF) else "its watchdog tripped"
            raise Fault(f"the board on {self.link.name} stopped, because {cause}")

    def hold(self, position: np.ndarray) -> list[str]:
        reply = self._ask("end")
        braking = self._with_status(reply, ON) if reply and not _watchdog_ms(reply) else []
        return [f"{motor} did not confirm the stop" for motor in self.motors if motor not in braking]

    def silent_motors(self) -> list[Motor]:
        return self._with_status(reply, ABSENT) if (reply := self._ask("ask")) else list(self.motors)

    def _write(self, *words: object) -> None:
        self._tag = self._tag % 9999 + 1
        self.link.write(line(self._tag, *words))

    def _await(self, deadline: int) -> bytes | None:
        """The tag gives away a late or repeated reply, and the verb an echo."""
        while data := self.link.read(deadline):
            self.received_at = self.link.now()
            lines, self._tail = parse(self._tail + data)
            for words in lines:
                if words[:2] == [b"%d" % self._tag, b"now"]:
                    return b" ".join(words[2:])
            if self.received_at > deadline:
                break
        return None

    def _ask(self, *words: object) -> bytes | None:
        for _ in range(TRIES):
            self._write(*words)
            if reply := self._await(self.link.now() + PATIENCE_NS):
                return reply
        return None

    def _wheels(self, reply: bytes) -> np.ndarray:
        """Return rows of status, goal, position, speed and torque, in the order of `motors`."""
        return np.array(reply.split()[1:], dtype=float).reshape(2, 5)[self._slots].T

    def _with_status(self, reply: bytes, *wanted: int) -> list[Motor]:
        return [m for m, status in zip(self.motors, self._wheels(reply)[0], strict=True) if status in wanted]


def _watchdog_ms(reply: bytes) -> int:
    return int(reply.split()[0])
