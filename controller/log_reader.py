"""Reading a log, whole or torn, as arrays and as transitions."""

import hashlib
import json
import struct
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Chunk, Footer, Message, Metadata
from mcap.stream_reader import StreamReader, breakup_chunk, get_chunk_data_stream
from numpy.typing import NDArray

from controller.log_writer import CDR_LITTLE_ENDIAN, FOOTER, FORMAT, HEADER
from controller.robot import Robot
from controller.robot_file import load_robot
from controller.rows import Ending, Rows, row_type, state_of
from controller.tasks import make_task
from controller.tasks.task import Flags
from controller.urdf import Urdf
from controller.validation import check_format, validate
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array

OPTIONAL_KEYS = ("pose_feed", "excite", "explore", "noise_seed", "rival_sha256")
GEOMETRY_TOLERANCE = 1e-3
LARGEST_RECORD = 2**27
MESSAGE_PREFIX = 31
"""Opcode, length, channel, sequence and two times."""


class Transitions(NamedTuple):
    """One entry for each pair of consecutive ticks. Only `terminated` should stop a bootstrap."""

    observation: Array
    action: Array
    reward: Array
    next_observation: Array
    terminated: Flags
    truncated: Flags
    row: NDArray[np.intp]
    """Where in the log each transition starts."""


@dataclass(frozen=True)
class Log:
    """`log["position"]` is one column of `ticks`. docs/logs.md lists them."""

    ticks: Rows
    robot: Robot
    policy_sha256: str
    emulated: bool
    shadow: bool
    speed: float
    summary: dict[str, Any] | None
    """How the run ended, or None if the log was never closed."""
    damaged: bool
    pose_feed: bool = False
    """Whether a base's pose came from outside, in place of odometry."""
    excite: bool = False
    explore: float = 0.0
    """The deviation of the noise in `action`, in units of each action's half-range."""
    noise_seed: int = 0
    rival_sha256: str | None = None
    """The second policy, if `compare` made the log."""
    name: str = "the log"

    def __len__(self) -> int:
        return len(self.ticks)

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.ticks[column]

    def check_robot(self, robot: Robot) -> None:
        """Refuse a log of another mechanism. Masses, limits, wiring and the task may have changed since."""
        for what, describe in (
            ("joints", lambda of: of.joint_names),
            ("joint modes", lambda of: [joint.mode for joint in of.joints]),
            ("servos", lambda of: [joint.servo for joint in of.joints]),
        ):
            if (then := describe(self.robot)) != (now := describe(robot)):
                raise Refusal(
                    f"{self.name} is another robot's: it has {what} {then}, and {robot.name} has {now}. "
                    "Leave it out"
                )
        if not np.allclose(_geometry(self.robot), _geometry(robot), atol=GEOMETRY_TOLERANCE):
            raise Refusal(
                f"{self.name} is another robot's: its joints are not where {robot.name} has them. "
                "Leave it out"
            )

    def transitions(self, start: int = 0, stop: int | None = None) -> Transitions:
        """Return the transitions that start in rows `start` to `stop`, with rewards from the task.

        None spans a missed slot, a lost row, a stale sample or two episodes. A shadow run has none,
        because its actions were never applied.
        """
        stop = len(self) if stop is None else min(stop, len(self))
        rows = self.ticks[start : stop + 2]
        fresh = rows["age_us"] == 0
        linked = (np.diff(rows["slot"]) == 1) & (rows["episode"][:-1] == rows["episode"][1:])
        linked &= fresh[:-1] & fresh[1:] & (rows["acting"][:-1] == 1) & (rows["ending"][:-1] == Ending.NONE)
        first = np.flatnonzero(linked[: max(stop - start, 0)] & (not self.shadow))
        before, after = rows[first], rows[first + 1]
        task, goal = make_task(self.robot), before["goal"]
        if ":" in self.robot.task.name:
            seen = task.observe(state_of(before), goal) if goal.shape[1] == len(task.goals) else goal[:0]
            if seen.shape != before["observation"].shape or not np.allclose(
                seen, before["observation"], atol=1e-5
            ):
                raise Refusal(f"{self.robot.task.name} has changed since this log was written: restore it")
        terminated = after["ending"] == Ending.TERMINATED
        return Transitions(
            observation=before["observation"],
            action=before["action"],
            reward=task.reward(state_of(before), before["action"], state_of(after), goal),
            next_observation=task.observe(state_of(after), after["goal"]).astype(np.float32),
            terminated=terminated,
            truncated=~np.append(linked, False)[first + 1] & ~terminated,
            row=start + first,
        )


def read_log(path: str | Path, robot: Robot | str | Path | None = None) -> Log:
    """Read every intact chunk. The rows lie in a temporary file, so a log may be larger than memory.

    Transitions of a user's own task need `robot`, the file that names the task's code.
    """
    if not Path(path).is_file():
        raise Refusal(f"there is no log at {path}: check the path")
    with Path(path).open("rb") as file, tempfile.TemporaryFile() as spool:
        reader = _Reader(path, spool)
        reader.read(file)
        spool.flush()
        ticks = np.memmap(spool, reader.dtype, "c") if spool.tell() else np.zeros(0, reader.dtype)
    header = reader.metadata[HEADER]
    recorded = validate(Robot, header["robot"], path)
    if robot is not None:
        given = load_robot(robot, trained_on=recorded)
        if given.task.name != recorded.task.name:
            raise Refusal(f"{path} was logged with task {recorded.task.name}, not {given.task.name}")
        recorded = recorded.found_in(given.folder)
    return Log(
        ticks=ticks.view(np.ndarray),
        robot=recorded,
        policy_sha256=header["policy_sha256"],
        emulated=header["emulated"],
        shadow=header["shadow"],
        speed=header["speed"],
        summary=reader.metadata.get(FOOTER),
        damaged=reader.damaged,
        name=str(path),
        **{key: header[key] for key in OPTIONAL_KEYS if key in header},
    )


def _geometry(robot: Robot) -> Array:
    urdf = Urdf(robot.urdf_xml)
    joints = [urdf.joints[name] for name in robot.joint_names]
    return np.array([[*urdf.frame_of(joint.child).flat, *joint.axis] for joint in joints])


class _Reader:
    def __init__(self, path: str | Path, spool: IO[bytes]) -> None:
        self._path, self._spool = path, spool
        self.metadata: dict[str, Any] = {}
        self.damaged = False

    def read(self, file: IO[bytes]) -> None:
        closed = False
        for record in _records(file):
            if isinstance(record, Metadata):
                self._note(record)
            elif isinstance(record, Chunk) and HEADER in self.metadata:
                self._spool.write(self._rows_in(record))
            closed = isinstance(record, Footer)
        if HEADER not in self.metadata:
            raise Refusal(f"{self._path} is not a kilotick log, or its first bytes are damaged")
        self.damaged |= not closed

    def _note(self, record: Metadata) -> None:
        text = record.metadata.get("json", "")
        if hashlib.sha256(text.encode()).hexdigest() != record.metadata.get("sha256"):
            self.damaged |= record.name in (HEADER, FOOTER)
            return
        values = self.metadata[record.name] = json.loads(text)
        if record.name == HEADER:
            check_format(values.get("format"), FORMAT, self._path)
            self.dtype = row_type(**values["sizes"])

    def _rows_in(self, chunk: Chunk) -> bytes:
        skip = MESSAGE_PREFIX + len(CDR_LITTLE_ENDIAN)
        size = skip + self.dtype.itemsize
        try:
            stream, length = get_chunk_data_stream(chunk, validate_crc=True)
            content = np.frombuffer(stream.read(length), np.uint8)
            # Every chunk but the first is a table of equal messages, which NumPy slices at once.
            if length % size == 0:
                table = content.reshape(-1, size)
                if (table[:, :9] == tuple(struct.pack("<BQ", Opcode.MESSAGE, size - 9))).all():
                    return table[:, skip:].tobytes()
            messages = [r.data for r in breakup_chunk(chunk) if isinstance(r, Message)]
        except Exception:  # Each decompressor has its own error types.
            self.damaged = True
            return b""
        return b"".join(
            data[len(CDR_LITTLE_ENDIAN) :] for data in messages if len(data) == size - MESSAGE_PREFIX
        )


def _records(file: IO[bytes]) -> Iterator[object]:
    try:
        yield from StreamReader(file, emit_chunks=True, record_size_limit=LARGEST_RECORD).records
    except (McapError, struct.error, ValueError, OverflowError, MemoryError):
        return
