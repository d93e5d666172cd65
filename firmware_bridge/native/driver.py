"""The host's side: the handshake, set-up, the exchange of each tick, and the hold."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from firmware_bridge.driver import Driver, Found
from firmware_bridge.errors import Fault, Refusal
from firmware_bridge.link import Link
from firmware_bridge.motors import Array, Motor, ServoModel
from firmware_bridge.native import codec
from firmware_bridge.native.codec import ONE, Drive, Kind, Limits, Phase
from firmware_bridge.native.device import NativeDevice
from firmware_bridge.native.session import Session
from firmware_bridge.native.survey import check_joint, described, wanted_limits

# The torque and speed are replaced by each joint's own. The steps are what the simulator's sensors resolve.
MODEL = ServoModel("native", "native", codec.VERSION, 1.0, 1.0, 0.2, 2**-16, 2**-8, 2**-10, any_motor=True)
WRAP = (1 << 32) / ONE
BOOT_TRIES = 12
"""About two seconds, for boards that restart when their port is opened."""
LOST_COMMANDS = 3
CLOCK_GRAIN_NS = 10_000_000


class _Health(NamedTuple):
    """A state's header, with what the host knew when it arrived."""

    board_us: int
    applied: int
    phase: int
    sent: int
    received_at: int


class NativeDriver(Driver):
    device = NativeDevice
    models = (MODEL,)
    bauds = (
        57_600,
        115_200,
        230_400,
        460_800,
        500_000,
        921_600,
        *(n * 500_000 for n in (2, 3, 4, 6, 8, 12, 24)),
    )
    ids = range(1, codec.MAX_JOINTS + 1)
    round_trips = 1.5
    """A command is not answered, and is under half as long as a poll and its reply."""

    def __init__(self, link: Link, motors: Sequence[Motor]) -> None:
        super().__init__(link, motors)
        self._slots = [motor.id - 1 for motor in motors]
        self._count = count = max(self._slots) + 1
        self._session = Session(link, count)
        self._state_size = codec.STATUS.size + count * codec.SAMPLE.size
        self._state_layout = struct.Struct(f"<{codec.STATUS.size}x" + "xiee" * count)
        self._goal_layout = struct.Struct(f"<{count}i")
        self._state_order = 3 * np.array(self._slots) + np.arange(3)[:, None]
        # An id that no motor has repeats the first motor's goal, which the board does not use.
        self._goal_order = [self._slots.index(slot) if slot in self._slots else 0 for slot in range(count)]
        self._signs, self._zeros = np.array([(motor.sign, motor.zero) for motor in motors], dtype=float).T
        self._si_per_count = self._signs * np.array([[1 / ONE], [1], [1]])
        self._si_at_zero = self._signs * self._zeros * np.array([[-1], [0], [0]])
        self._counts_per_si = self._signs * ONE
        self._counts_at_zero = self._zeros * ONE * [motor.mode == "position" for motor in motors]
        self._endless = any(math.isinf(motor.upper - motor.lower) for motor in motors)
        self._last_position = np.zeros(len(motors))
        self._reply: bytes | None = None
        self._next_command = 1
        self._armed = False
        self._heard: _Health | None = None
        self._checked: _Health | None = None

    @classmethod
    def check_settings(cls, motors: Sequence[Motor], baud: int, watchdog_s: float) -> None:
        super().check_settings(motors, baud, watchdog_s)
        if _milliseconds(watchdog_s) > 0xFFFF:
            raise ValueError("a native board's watchdog waits at most 65 s: lower safety.watchdog_s")
        for motor in motors:
            values = (motor.zero + motor.sign * motor.lower, motor.zero + motor.sign * motor.upper)
            if any(WRAP / 2 <= abs(v) < math.inf for v in (*values, motor.max_speed, motor.max_torque)):
                raise ValueError(
                    f"{motor.name}: a native board's limits must lie within {WRAP / 2:.0f} of zero"
                )

    @classmethod
    def cycle_bytes(cls, motors: Sequence[Motor]) -> int:
        count = max(motor.id for motor in motors)
        bodies = (0, codec.STATUS.size + count * codec.SAMPLE.size, count * codec.GOAL.size)
        return sum(map(codec.frame_size, bodies))

    @classmethod
    def scan(cls, link: Link) -> list[Found]:
        hello = Session(link, 0).ask(Kind.HELLO, tries=2)
        return [
            Found(number, MODEL.name, joint.centivolts / 100 or None, joint.celsius or None)
            for number, joint in enumerate(described(hello, link.name) if hello else [], start=1)
            if not joint.faults & codec.SILENT
        ]

    @classmethod
    def wrap_angle(cls, motor: Motor) -> float:
        return WRAP / 2

    def release(self) -> None:
        self._armed = False
        if any(drive.mode for drive in self._drives(Kind.RELEASE, Refusal)[1]):
            raise Refusal(f"the board on {self.link.name} did not switch torque off: cut the motors' power")

    def cut(self, motor: Motor) -> None:
        answer = self._session.drives(Kind.RELEASE, codec.GOAL.pack(motor.id - 1))
        if not answer or answer[1][motor.id - 1].mode:
            raise Fault(f"{motor} did not confirm that torque is off: cut the motors' power")

    def connect(self) -> None:
        if not (hello := self._session.ask(Kind.HELLO, tries=BOOT_TRIES)):
            raise Refusal(
                f"no answer on {self.link.name} from {_names(self.motors)}: check the board's power, the "
                f"cable, and that its firmware is set to {self.link.baud} baud"
            )
        joints = described(hello, self.link.name)
        if missing := [motor for motor in self.motors if motor.id > len(joints)]:
            raise Refusal(
                f"the board on {self.link.name} has {len(joints)} joints, so {_names(missing)} is not on it: "
                "correct the ids, or the firmware's joint count"
            )
        for motor, drive in zip(self.motors, self._drives(Kind.REPORT, Refusal)[1], strict=True):
            check_joint(motor, joints[motor.id - 1], drive)

    def enable(self, watchdog_s: float) -> None:
        # A board whose last host died a moment ago is still running, and takes no set-up until it stops.
        self._drives(Kind.HOLD, Refusal)
        self._set_up(_milliseconds(watchdog_s))
        if self._drives(Kind.ARM, Refusal)[0] != Phase.RUNNING:
            raise Refusal(f"the board on {self.link.name} would not switch torque on: check it for alarms")
        self._armed, self._next_command, self._heard, self._checked = True, 1, None, None

    def goals(self) -> Array:
        drives = self._drives(Kind.REPORT, Fault)[1]
        counts = np.array(
            [drive.goal if drive.mode == codec.POSITION else drive.position for drive in drives]
        )
        held: Array = self._signs * (counts / ONE - self._zeros)
        return held

    def request(self) -> None:
        """Stale input needs no dropping, because its sequence numbers give it away."""
        self._session.request(Kind.POLL)
        if self._endless and self._reply:
            self._last_position, self._reply = self._state(self._reply)[0], None

    def receive(self, deadline: int) -> bytes | None:
        if not (reply := self._session.wait(deadline, self._state_size)):
            return None
        body, self.received_at = reply.body, self._session.received_at
        board_us, applied, phase = codec.STATUS.unpack_from(body)
        self._heard = _Health(board_us, applied, phase, self._next_command - 1, self.received_at)
        faults = body[codec.STATUS.size :: codec.SAMPLE.size]
        if any(faults) and any(faults[slot] & codec.SILENT for slot in self._slots):
            return None
        self._reply = body
        return body

    def decode(self, reply: bytes) -> Array:
        if any(faults := reply[codec.STATUS.size :: codec.SAMPLE.size]):
            for motor, slot in zip(self.motors, self._slots, strict=True):
                if faults[slot]:
                    raise Fault(f"{motor} reports an alarm ({codec.alarms_in(faults[slot])})")
        return self._state(reply)

    def encode(self, command: Array, harmless: bool = False) -> bytes:
        goals = self._packed(command * self._counts_per_si + self._counts_at_zero)
        return codec.frame(Kind.NOTHING if harmless else Kind.COMMAND, self._next_command, self._count, goals)

    def send(self, frame: bytes) -> None:
        self._next_command = (self._next_command + 1) & 0xFFFF
        self.link.write(frame)

    def check_health(self, deadline: int) -> None:
        """Each state tells all of it, so the bus is used only if none has come since the last check."""
        if self._armed and self._heard is self._checked:
            self.request()
            self.receive(deadline)
        now, before, self._checked = self._heard, self._checked, self._heard
        if not self._armed or now is None or now is before:
            return
        board = f"the board of {_names(self.motors)}"
        if now.phase != Phase.RUNNING:
            causes: dict[int, str] = {
                Phase.IDLE: "it restarted: check its supply",
                Phase.TRIPPED: "its watchdog tripped: no command reached it in time",
            }
            raise Fault(f"{board} stopped, because {causes.get(now.phase, 'another program told it to')}")
        # A command or two may be lost to noise, and the next makes up for them.
        if before and now.applied == before.applied and (now.sent - now.applied) & 0xFFFF >= LOST_COMMANDS:
            raise Fault(f"{board} answers but takes no goals")
        if (
            before
            and now.board_us == before.board_us
            and now.received_at - before.received_at > CLOCK_GRAIN_NS
        ):
            raise Fault(f"the clock on {board} stands still, so its watchdog cannot trip")

    def hold(self, position: Array) -> list[str]:
        self._armed = False
        posed = [motor.mode != "velocity" for motor in self.motors]
        counts = np.where(posed, position * self._counts_per_si + self._zeros * ONE, 0)
        answer = self._session.drives(Kind.HOLD, self._packed(counts))
        if answer is None or answer[0] == Phase.RUNNING:
            return [f"{motor} did not confirm the stop" for motor in self.motors]
        phase, drives = answer
        complaints = []
        for motor, goal in zip(self.motors, counts, strict=True):
            drive = drives[motor.id - 1]
            if drive.faults & codec.SILENT:
                complaints.append(f"{motor} did not confirm the stop")
            elif drive.mode == codec.OFF:
                complaints.append(f"{motor} did not confirm the stop: it has lost torque")
            # A board that has tripped keeps its own pose, since a jump to ours would be motion after a stop.
            elif phase == Phase.HOLDING and drive.mode == codec.POSITION and abs(drive.goal - goal) > 1:
                complaints.append(
                    f"{motor} holds {abs(drive.goal - goal) / ONE:.3f} rad from the pose it was sent"
                )
        return complaints

    def silent_motors(self) -> list[Motor]:
        answer = self._session.drives(Kind.REPORT)
        return [m for m in self.motors if answer is None or answer[1][m.id - 1].faults & codec.SILENT]

    def _set_up(self, watchdog_ms: int) -> None:
        wanted = {motor.id - 1: wanted_limits(motor) for motor in self.motors}
        records = [codec.LIMITS.pack(*wanted.get(slot, Limits(codec.OFF))) for slot in range(self._count)]
        body = codec.WATCHDOG.pack(watchdog_ms) + b"".join(records)
        if not (reply := self._session.ask(Kind.SETUP, body, len(body))):
            raise Refusal(f"the board on {self.link.name} did not answer its set-up: check the cable")
        if codec.WATCHDOG.unpack_from(reply.body) != (watchdog_ms,):
            raise Refusal(f"the board on {self.link.name} did not accept its watchdog: check its firmware")
        stored = list(codec.LIMITS.iter_unpack(reply.body[codec.WATCHDOG.size :]))
        if failed := [motor for motor in self.motors if stored[motor.id - 1] != wanted[motor.id - 1]]:
            raise Refusal(f"{_names(failed)} did not accept its mode and limits: check the board's firmware")

    def _drives(self, kind: Kind, failure: type[Exception]) -> tuple[int, list[Drive]]:
        if not (answer := self._session.drives(kind)):
            raise failure(
                f"the board on {self.link.name} did not answer {kind.name}: check its power and cable"
            )
        return answer[0], [answer[1][slot] for slot in self._slots]

    def _state(self, reply: bytes) -> Array:
        values = np.array(self._state_layout.unpack(reply), dtype=float)
        state: Array = values[self._state_order] * self._si_per_count + self._si_at_zero
        if self._endless:
            state[0] -= WRAP * np.rint((state[0] - self._last_position) / WRAP)
        return state

    def _packed(self, counts: Array) -> bytes:
        goals = counts.tolist()
        try:
            return self._goal_layout.pack(*[round(goals[column]) for column in self._goal_order])
        except (ValueError, OverflowError, struct.error):
            raise Fault(f"the goals {(counts / ONE).tolist()} do not fit the native protocol") from None


def _names(motors: Sequence[Motor]) -> str:
    return ", ".join(map(str, motors))


def _milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000 - 1e-9)
