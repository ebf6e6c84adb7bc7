"""What version 2 of the format adds: names, limits, failures, and operators with their uses."""

import csv

import numpy as np
import pytest

from metalheap._traces.events import TraceError
from metalheap._traces.formats import open_trace
from metalheap._traces.names import to_cell
from metalheap._traces.replay import Setup, replay_all
from metalheap._traces.schema import Op, Owner

HEADER = "# metalheap trace version=2 device=host\nop,id,bytes,stream,microseconds,owner,name\n"

AWKWARD_NAMES = [
    "=1+1",
    "+cmd|' /C calc'!A0",
    "@SUM(A1;B1)",
    "-3",
    "1/2",
    "007",
    'a,"b"\n\tc\r',
    "x;=2+2",
    "100%41 ",
    "'quoted",
    "# comment",
    "größe 模型 \u2028",
    "",
]


def opened(tmp_path, rows):
    (tmp_path / "t.csv").write_text(HEADER + rows + "end,,,,9,,\n", encoding="utf-8")
    trace = open_trace(tmp_path / "t.csv")
    return trace, np.concatenate(list(trace.batches()))


def test_names_come_back_as_they_were_and_are_text_to_a_spreadsheet(tmp_path):
    rows = "".join(f"label,,{n},,0,,{to_cell(name)}\n" for n, name in enumerate(AWKWARD_NAMES))
    trace, _ = opened(tmp_path, rows)
    assert list(trace.labels.values()) == AWKWARD_NAMES
    for separator in ";\t|":
        assert {len(row) for row in csv.reader(rows.splitlines(), delimiter=separator)} == {1}
    assert [row[6][0] for row in csv.reader(rows.splitlines())] == ["'"] * len(AWKWARD_NAMES)


def test_a_letter_that_is_not_unicode_becomes_a_question_mark(tmp_path):
    trace, _ = opened(tmp_path, "label,,1,,0,," + to_cell("caf\udce9") + "\n")
    assert trace.labels == {1: "caf?"}


def test_an_owner_may_be_named_before_or_after_its_blocks(tmp_path):
    rows = (
        "place,,,,0,7,'a.py:1\nalloc,1,100,0,1,7,\nalloc,2,200,0,2,8,\n"
        "module,,,,2,8,'net.0\nmade_by,,,,2,8,'aten::mm\nrole,,,,2,8,'Weight\n"
    )
    trace, events = opened(tmp_path, rows)
    assert events[["op", "owner"]].tolist() == [(Op.ALLOC, 7), (Op.ALLOC, 8), (Op.END, -1)]
    assert trace.owners == {7: Owner("a.py:1"), 8: Owner("", "net.0", "aten::mm", "weight")}


def test_operators_and_their_uses_are_read_and_change_no_replay(tmp_path):
    rows = "alloc,1,100,0,1,,\noperator,,42,,2,,\nread,1,,,2,,\nalloc,2,50,0,3,,\nwrite,2,,,3,,\n"
    trace, events = opened(tmp_path, rows)
    assert events[["op", "id", "bytes"]].tolist()[1:5] == [
        (Op.OPERATOR, -1, 42),
        (Op.READ, 1, -1),
        (Op.ALLOC, 2, 50),
        (Op.WRITE, 2, -1),
    ]
    assert replay_all(trace, Setup()).peak_live == 150


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("read,,,,1,,", "the read row has no id"),
        ("limit,,,,1,,device", "the limit row has no bytes"),
        ("alloc,1,8,0,1,me,", "owner 'me' is not a number"),
    ],
)
def test_a_malformed_row_is_named(tmp_path, row, cause):
    with pytest.raises(TraceError, match=f"line 3: {cause}"):
        opened(tmp_path, row + "\n")


def test_a_plain_log_may_have_its_own_owner_and_name_columns(tmp_path):
    (tmp_path / "t.csv").write_text("op,id,bytes,owner,name\nalloc,1,8,me,mine\n")
    assert replay_all(open_trace(tmp_path / "t.csv"), Setup()).peak_live == 8
