"""Reading CSV traces, clean, as spreadsheets save them, and malformed."""

import bz2
import gzip
import lzma
import random

import pytest

from metalheap._traces.events import TraceError
from metalheap._traces.formats import open_trace
from metalheap._traces.replay import Setup, replay_all
from metalheap._traces.schema import Op

CLEAN = "op,id,bytes\nalloc,1,4096\nalloc,2,3000000\nfree,1,\nalloc,3,12\n"
EXPECTED = [(Op.ALLOC, 1, 4096), (Op.ALLOC, 2, 3_000_000), (Op.FREE, 1, -1), (Op.ALLOC, 3, 12)]
LINES = CLEAN.splitlines()


@pytest.fixture
def read(tmp_path):
    def read(contents, name="trace.csv", **options):
        path = tmp_path / name
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return open_trace(path, **options)

    return read


def rows(trace):
    return [row for events in trace.batches() for row in events[["op", "id", "bytes"]].tolist()]


def each_line(change):
    return "".join(change(line.split(",")) + "\n" for line in LINES)


SPELLINGS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs in utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    **{
        f"{encoding}{' with a mark' * len(mark)}": (mark + CLEAN).encode(encoding)
        for encoding in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
        for mark in ("", "\ufeff")
    },
    "gzipped utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "a title that begins as a bitmap does": "BM run\n" + CLEAN,
    "comments": CLEAN.replace("free", '# a "note, here\nfree'),
    "upper case": CLEAN.upper(),
    "reordered": each_line(lambda cells: ",".join(reversed(cells))),
    "quoted": each_line(lambda cells: ", ".join(f'"{cell}"' for cell in cells)),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": 'sep=,\n"Run 7, \xe9t\xe9",,\n\n'.encode("cp1252") + CLEAN.encode(),
    "notes": each_line(lambda cells: ",".join(cells) + ',5" disk').replace(
        '12,5" disk', '12,"two\nlines, ""quoted"""'
    ),
    "empty first column": each_line(lambda cells: "," + ",".join(cells)),
    "short free": CLEAN.replace("free,1,", "free,1"),
    "decimals": CLEAN.replace("4096", "4096.0").replace("12", "1.2E+01"),
    "decimal commas": CLEAN.replace(",", ";").replace("4096", "4096,00"),
    "gzip under another name": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_events(read, spelling):
    assert rows(read(SPELLINGS[spelling])) == EXPECTED


def test_a_plain_file_opens_under_the_name_of_a_gzipped_one(read):
    assert rows(read(CLEAN, name="trace.csv.gz")) == EXPECTED


def test_ids_may_be_text_and_may_be_used_again(read):
    trace = read("op,id,bytes\nalloc,0x7f,10\nalloc,w,20\nfree,0x7f,\nalloc,0x7f,5\n")
    assert replay_all(trace, Setup()).peak_live == 30


def test_rows_survive_the_boundaries_between_chunks(read):
    sizes = random.Random(0).choices(range(10**9), k=40_000)
    body = "".join(f'alloc,{n},{size},"é\r\n,"\r\n' for n, size in enumerate(sizes))
    trace = read("op,id,bytes,note\r\n" + body)
    assert [size for _, _, size in rows(trace)] == sizes
    assert [events["line"][-1] for events in trace.batches()][-1] == 2 * len(sizes)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("alloc,9,-5", "bytes '-5' is negative"),
        ("alloc,9,lots", "bytes 'lots' is not a number"),
        ("alloc,9,nan", "is not a number"),
        *(
            (f"alloc,9,{cell}", "not a number in plain digits")
            for cell in ("1.5", "4.000", '"128,000"', "3\xa0000", "\uff14\uff12")
        ),
        ("alloc,9,1.23E+11", "may have been rounded"),
        ("alloc,9," + "9" * 30, "is too large"),
        (f"alloc,9,{2**62}", "maximum"),
        ("alloc,9,", "the alloc row has no bytes"),
        ("free,,", "the free row has no id"),
        (",9,1", "the row has no op"),
        ("grow,9,1", "op 'grow' is not one of alloc, free"),
        ("alloc,9,4,096", "more cells than the header"),
        ("alloc,2,1", "block 2 is already live"),
        ("free,1,", "block 1 is freed, but it is not live"),
        ('alloc,9,"1', "a quote is never closed"),
        pytest.param("x" * 600_000, "longer than 64 KiB", id="endless row"),
    ],
)
def test_a_malformed_row_is_named(read, row, cause):
    with pytest.raises(TraceError, match=rf"trace\.csv, line 6: .*{cause}"):
        replay_all(read(f"{CLEAN}{row}\n"), Setup())


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "line 1: the file is empty"),
        ("title\nop,id,size\n", "line 2: the header has no column named 'bytes'"),
        ("op,id,bytes,Bytes\n", "line 1: two columns are named 'bytes'"),
        (bytes(range(256)), "line 1: expected a PyTorch memory snapshot or profiler trace, or CSV"),
        ("# metalheap trace version=3\n" + CLEAN, "line 1: the format's version is 3"),
        (b"PK\x03\x04rest", r"archive or a workbook \(\.zip\)"),
        (b"\x28\xb5\x2f\xfdrest", r"archive or a workbook \(\.zst\)"),
        (lzma.compress(CLEAN.encode()), r"archive or a workbook \(\.xz\)"),
        (bz2.compress(CLEAN.encode(), 1), r"archive or a workbook \(\.bz2\)"),
        (gzip.compress(CLEAN.encode())[:-8] + bytes(8), "gzip data is damaged"),
        ("id,lower,upper,size\n" + "1,1,2,3\n" * 3 + "Sum,3,6,9", "line 5: this row is the total"),
        ("id,lower,upper,size\n0,5,4,1\n", r"line 2: upper \(4\) is before lower \(5\)"),
        ("id,lower,upper,size\n0,1,2,3\n0,1,,3\n", "line 3: the row has no upper"),
    ],
)
def test_a_malformed_file_is_named(read, contents, message):
    with pytest.raises(TraceError, match=rf"trace\.csv.*{message}"):
        rows(read(contents))


def test_the_size_limit_counts_uncompressed_bytes(read):
    packed = gzip.compress((CLEAN + "\n" * 10_000).encode())
    size = len(CLEAN) + 10_000
    assert rows(read(packed, max_size=size)) == rows(read(CLEAN, max_size=len(CLEAN))) == EXPECTED
    with pytest.raises(TraceError, match="expands past the limit"):
        read(packed, max_size=size - 1)
    with pytest.raises(TraceError, match="is larger than the limit"):
        read(CLEAN, max_size=len(CLEAN) - 1)


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, compresslevel=0)])
def test_a_recording_cut_at_any_byte_gives_a_prefix_of_its_events(read, pack):
    head = "# metalheap trace version=1 device=host\n"
    whole = pack(f"{head}{CLEAN}end,,\n".encode())
    assert len(rows(complete := read(whole))) == 5
    assert complete.notes == []
    counts = set()
    for length in range(whole.index(b"alloc"), whole.index(b"end") + 2):
        trace = read(whole[:length])
        events = rows(trace)
        assert events == EXPECTED[: len(events)]
        assert "cut short" in trace.notes[0]
        counts.add(len(events))
    assert counts == {0, 1, 2, 3, 4}


def test_a_lifetime_ends_before_another_starts_at_the_same_moment(read):
    problem = "id,lower,upper,size\nb,5,9,30\na,0,5,20\nnever,3,3,99\nc,4,6,1\n"
    trace = read(problem, name="P.31.csv", scale=1024)
    result = replay_all(trace, Setup(check=True))
    assert (result.peak_live, result.requests, trace.optimum) == (31 * 1024, 3, 31 * 1024)


def test_scaling_cannot_overflow(read):
    with pytest.raises(TraceError, match="line 3: the scaled size is too large"):
        rows(read(CLEAN, scale=2**45))
