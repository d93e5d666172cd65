import tracemalloc

import numpy as np
from mcap.reader import make_reader

from controller.log_writer import LogWriter
from controller.rows import row_type


def test_memory_stays_flat_and_the_index_still_finds_every_row(tmp_path):
    rows = np.zeros(600, row_type(2, 3, 4, 2))
    rows["time_ns"] = np.arange(len(rows))
    with (tmp_path / "log.mcap").open("w+b") as file, (tmp_path / "spool").open("w+", buffering=1) as spool:
        # At this rate each row closes a chunk.
        writer = LogWriter(file, rows.dtype, 2, {}, spool)
        writer.write(rows[:100])
        tracemalloc.start()
        writer.write(rows[100:])
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        writer.finish({})
        file.seek(0)
        reader = make_reader(file)
        chunks = reader.get_summary().chunk_indexes
        indexed = b"".join(message.data[4:] for *_, message in reader.iter_messages())
    assert kept < 500 * 50
    assert len(chunks) == len(rows) and indexed == rows.tobytes()
