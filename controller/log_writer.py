"""The process that turns rows into an MCAP file, so that no disk can hold up the loop."""

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
from mcap.records import ChunkIndex
from mcap.writer import IndexType, Writer
from numpy.typing import NDArray

from controller.row_pipe import RowReceiver
from controller.signals import ignore_ending_signals
from firmware_bridge.errors import Fault, Refusal

FORMAT = 1
TOPIC, HEADER, FOOTER = "/kilotick/tick", "kilotick", "kilotick.end"
CDR_LITTLE_ENDIAN = b"\x00\x01\x00\x00"
CHUNK_S = 0.5
DRAIN_EVERY_S = 0.05
ROS_TYPES = {"i8": "int64", "f8": "float64", "f4": "float32", "u4": "uint32", "u1": "uint8"}


class _SpooledIndex:
    """Stands in for the list in which the library keeps an entry for every chunk until the log ends."""

    def __init__(self, spool: IO[str]) -> None:
        self._spool = spool

    def append(self, entry: ChunkIndex) -> None:
        print(json.dumps(vars(entry)), file=self._spool)

    def __iter__(self) -> Iterator[ChunkIndex]:
        self._spool.seek(0)
        return (ChunkIndex(**json.loads(line)) for line in self._spool)


class LogWriter:
    """With a `spool`, an empty file, the index waits there and memory stays flat."""

    def __init__(
        self,
        file: BinaryIO,
        dtype: np.dtype[np.void],
        rate_hz: float,
        header: dict[str, Any],
        spool: IO[str] | None = None,
    ) -> None:
        self._file = file
        # The library closes a chunk by size alone, and a crash loses the open one.
        chunk_size = int(rate_hz * CHUNK_S * dtype.itemsize)
        self._writer = Writer(file, chunk_size=chunk_size, index_types=IndexType.CHUNK | IndexType.METADATA)
        if spool:
            vars(self._writer)["_Writer__chunk_indices"] = _SpooledIndex(spool)
        self._writer.start(profile="ros2", library="kilotick")
        self._add_metadata(HEADER, {"format": FORMAT} | header)
        schema = self._writer.register_schema(
            "kilotick/msg/Tick", "ros2msg", _message_definition(dtype).encode()
        )
        self._channel = self._writer.register_channel(TOPIC, "cdr", schema)
        # Read once, so that a wall clock that is set later cannot send the log's time backwards.
        self._epoch_offset = time.time_ns() - time.monotonic_ns()
        self._synced_size = 0
        self._sync()

    def write(self, rows: NDArray[np.void]) -> None:
        content, size = rows.tobytes(), rows.dtype.itemsize
        for index, moment in enumerate((rows["time_ns"] + self._epoch_offset).tolist()):
            message = CDR_LITTLE_ENDIAN + content[index * size : (index + 1) * size]
            self._writer.add_message(self._channel, moment, message, moment)
        self._sync()

    def finish(self, summary: dict[str, Any]) -> None:
        self._add_metadata(FOOTER, summary)
        self._writer.finish()  # type: ignore[no-untyped-call]
        self._sync()

    def _add_metadata(self, name: str, values: dict[str, Any]) -> None:
        text = json.dumps(values)
        # MCAP checksums its chunks but not its metadata.
        self._writer.add_metadata(name, {"json": text, "sha256": hashlib.sha256(text.encode()).hexdigest()})

    def _sync(self) -> None:
        if self._file.tell() > self._synced_size:
            self._synced_size = self._file.tell()
            self._file.flush()
            os.fsync(self._file.fileno())


def write_log(connection: "Connection[Any, Any]") -> None:
    ignore_ending_signals()
    path, descriptor, dtype, rate_hz, header = connection.recv()
    receiver = RowReceiver(descriptor, dtype)
    try:
        # Beside the log, because the usual temporary folder may itself be memory.
        with _create(path) as file, tempfile.TemporaryFile("w+", dir=path.parent) as spool:
            writer = LogWriter(file, dtype, rate_hz, header, spool)
            connection.send("ready")
            while not receiver.ended:
                time.sleep(DRAIN_EVERY_S)
                writer.write(receiver.receive())
            try:
                summary = connection.recv()
            except (EOFError, ConnectionError):
                summary = {"stopped_by": "the loop process died"}
            writer.finish(summary)
    except OSError as error:
        raise Fault(f"cannot write the log {path}: {error.strerror}") from None
    connection.send("closed")


def _create(path: Path) -> BinaryIO:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("xb")
    except OSError as error:
        raise Refusal(f"cannot create the log {path}: {error.strerror}. Choose another name") from None


def _message_definition(dtype: np.dtype[np.void]) -> str:
    lines = []
    for name in dtype.names or ():
        field = dtype[name]
        lines.append(f"{ROS_TYPES[field.base.str[1:]]}{list(field.shape) or ''} {name}\n")
    return "".join(lines)
