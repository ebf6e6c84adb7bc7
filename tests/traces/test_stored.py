"""The files in stored/ were written by released recorders. Never write them again."""

import zlib
from pathlib import Path

import numpy as np
import pytest

from metalheap._report.analysis import analyse
from metalheap._report.holders import added_up
from metalheap._traces.circumstances import Limit
from metalheap._traces.formats import open_trace
from metalheap._traces.replay import Setup, replay_all
from metalheap._traces.schema import Op, Owner
from support import MIB

STORED = Path(__file__).parent / "stored"

# Each row is an op, id, bytes and stream.
PAGING = [
    (Op.HELD, -1, 2 * MIB, -1),
    (Op.ALLOC, 1, 1234, 0),
    (Op.HELD, -1, 4 * MIB, -1),
    (Op.ALLOC, 2, 100, 0),
    (Op.ALLOC, 3, 4096, 0),
    (Op.ALLOC, 4, 300_000, 0),
    *[(Op.FREE, block, -1, -1) for block in (4, 3, 2, 1)],
    (Op.HELD, -1, 40 * MIB, -1),
    (Op.ALLOC, 5, 40 * MIB, 0),
    (Op.MODE, -1, 1, -1),
    (Op.HELD, -1, 80 * MIB, -1),
    (Op.SPILLED, -1, 40 * MIB, -1),
    (Op.ALLOC, 6, 40 * MIB, 0),
    (Op.FREE, 5, -1, -1),
    (Op.MODE, -1, 0, -1),
    (Op.FREE, 6, -1, -1),
    (Op.PURGE, -1, 80 * MIB, -1),
    (Op.HELD, -1, 0, -1),
    (Op.SPILLED, -1, 0, -1),
    (Op.HELD, -1, 2 * MIB, -1),
    (Op.ALLOC, 7, 5000, 0),
    (Op.END, -1, -1, -1),
]


def flushing(second_stream):
    return [
        (Op.HELD, -1, 8 * MIB, -1),
        (Op.ALLOC, 1, 8 * MIB, 0),
        (Op.HELD, -1, 10 * MIB, -1),
        (Op.ALLOC, 2, 1000, second_stream),
        (Op.FREE, 1, -1, -1),
        (Op.IN_FLIGHT, -1, 8 * MIB, -1),
        (Op.FLUSH, -1, 8 * MIB, -1),
        (Op.PURGE, -1, 8 * MIB, -1),
        (Op.HELD, -1, 2 * MIB, -1),
        (Op.IN_FLIGHT, -1, 0, -1),
        (Op.FREE, 2, -1, -1),
        (Op.END, -1, -1, -1),
    ]


FILES = {
    "host.csv": ("host", PAGING, 80 * MIB),
    "host.csv.gz": ("host", PAGING, 80 * MIB),
    "host-killed.csv.gz": ("host", PAGING[:16], 80 * MIB),
    "disk-full.csv.partial": ("host", [PAGING[0], (Op.ALLOC, 1, 5000, 0)], 5000),
    "cuda.csv": ("cuda", flushing(second_stream=1), 8 * MIB + 1000),
    "metal.csv": ("metal", flushing(second_stream=0), 8 * MIB + 1000),
}


def test_every_stored_file_has_its_expectations():
    assert {path.name for path in STORED.iterdir()} == {
        *FILES,
        "owners.csv",
        "training.csv.gz",
        "operators.csv",
    }


@pytest.mark.parametrize("path", [STORED / name for name in FILES], ids=lambda path: path.name)
def test_a_released_recording_opens_whole(path):
    device, rows, peak_live = FILES[path.name]
    trace = open_trace(path)
    (events,) = trace.batches()
    assert events[["op", "id", "bytes", "stream"]].tolist() == rows

    data = path.read_bytes()
    text = zlib.decompressobj(wbits=31).decompress(data) if path.suffix == ".gz" else data
    times = [int(line.rpartition(b",")[2]) for line in text.split(b"\n")[2:-1]]
    assert events["microseconds"].tolist() == times

    cut_short = [f"The trace was cut short. Its first {len(rows)} events were read."]
    assert trace.notes == ([] if rows[-1][0] == Op.END else cut_short)
    assert (trace.device, trace.recorded_by) == (device, "metalheap")
    assert replay_all(trace, Setup(device, check=True)).peak_live == peak_live


def test_a_released_recording_with_owners_opens_whole():
    trace = open_trace(STORED / "owners.csv")
    (events,) = trace.batches()
    rows = events[events["op"] != Op.OUTSIDE][["op", "id", "bytes", "owner"]].tolist()
    assert rows == [
        (Op.LIMIT, -1, 16 * MIB, -1),
        (Op.HELD, -1, 2 * MIB, -1),
        (Op.ALLOC, 1, MIB, 1),
        (Op.OWNER, 1, -1, 2),
        (Op.MARK, -1, 1, -1),
        (Op.OOM, -1, 32 * MIB, 3),
        (Op.END, -1, -1, -1),
    ]
    names = [trace.names[index] for index in events["name"] if index >= 0]
    assert names == ["memory_limit", "anonymous", "files"] * 2
    assert trace.owners[2] == Owner("job.py:4", "Linear", "aten::empty", "weight")
    assert (trace.labels, trace.notes) == ({1: 'warm, "50%"'}, [])


def test_a_released_recording_of_training_opens_whole():
    trace = open_trace(STORED / "training.csv.gz")
    analysis = analyse(trace, Setup(check=True))
    assert analysis.timeline.peak("live") == 2_121_736
    by_role = added_up(analysis.owners, lambda owner: owner.role)
    assert (by_role["weight"].bytes, by_role["optimiser state"].bytes) == (MIB // 2, MIB // 2)
    assert Owner("job.py:7", "Sequential.0", "MmBackward0", "gradient") in analysis.owners
    marks = [trace.label(number) for number, _ in analysis.circumstances.marks]
    assert (marks, trace.notes) == (["step 0", "step 1"], [])
    assert analysis.circumstances.outside.keys() == {"anonymous", "files"}


def test_a_released_recording_with_operators_opens_whole():
    """The release's pager wrote it, on a virtual GPU."""
    trace = open_trace(STORED / "operators.csv")
    (events,) = trace.batches()
    uses = events[np.isin(events["op"], (Op.OPERATOR, Op.READ, Op.WRITE))]
    assert uses[["op", "id", "bytes"]].tolist() == [
        row
        for hidden, output in ((2, 3), (4, 5))
        for row in [
            *[(Op.OPERATOR, -1, 7), (Op.READ, 1, 3), (Op.WRITE, hidden, 1)],
            *[(Op.OPERATOR, -1, 9), (Op.READ, 1, 1), (Op.READ, hidden, 1), (Op.WRITE, output, 1)],
        ]
    ]
    analysis = analyse(trace, Setup("cuda", check=True))
    assert (len(events), trace.device, trace.notes) == (37, "cuda", [])
    assert analysis.timeline.peak("live") == 56 * MIB
    assert analysis.runs["adaptive"].outcome.foresight.recorded_seconds > 0
    failure = analysis.circumstances.final_failure
    assert (failure.bytes, failure.limit) == (512 * MIB, Limit("hard_limit", 256 * MIB))
    assert trace.owners[2] == Owner("train.py:25", "Net.layers.0", "", "weight")
    assert trace.labels == {1: "step; 1"}
