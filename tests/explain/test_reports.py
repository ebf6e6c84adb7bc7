"""What a recording carries with `explain` on, and what the report makes of it."""

import contextlib
import html

import pytest
import torch

import metalheap
from explain import leaking, sound
from explain.places import blamed_line, here
from metalheap._cli import main
from metalheap._report.analysis import analyse
from metalheap._report.answer import answer
from metalheap._report.holders import Share
from metalheap._traces.formats import open_trace
from metalheap._traces.replay import Setup
from metalheap._traces.schema import Owner
from support import KIB, MIB


@pytest.fixture
def analysed(tmp_path):
    def record_and_analyse(program, explain=True):
        metalheap.install("cpu", explain=explain, numpy=True)
        with metalheap.record(tmp_path / "run.csv"), contextlib.closing(program()) as steps:
            for _ in range(40):
                next(steps)
                metalheap.mark("step")
        return analyse(open_trace(tmp_path / "run.csv"), Setup())

    yield record_and_analyse
    metalheap.uninstall()


@pytest.mark.parametrize("program", leaking.PROGRAMS)
def test_the_report_blames_the_line_that_leaks(analysed, program):
    assert answer(analysed(program))[0].startswith(f"What {blamed_line(program)} makes keeps")


@pytest.mark.parametrize("program", sound.PROGRAMS)
def test_the_report_calls_no_sound_program_a_leak(analysed, program):
    analysis = analysed(program)
    assert analysis.growing_owners == {}
    assert answer(analysis)[0].startswith("Of the peak of")


def test_the_report_and_explain_count_the_newest_block_but_no_temporary(explaining, tmp_path):
    with metalheap.record(tmp_path / "run.csv"):
        # The product's operator also makes a block for the 2, and frees it.
        kept = [torch.ones(2 * MIB) * 2 for _ in range(8)]
    row = metalheap.explain().rows[0]
    assert (row["growth"], row["blocks"]) == (64 * MIB, len(kept))
    analysis = analyse(open_trace(tmp_path / "run.csv"), Setup())
    assert answer(analysis)[0].endswith("keeps growing: 64.00 MiB in 8 blocks by the end.")


def test_the_page_shows_the_line_and_the_usual_fix(analysed, tmp_path):
    analysed(leaking.kept_loss)
    assert main(["report", str(tmp_path / "run.csv"), "-o", str(tmp_path / "page.html")]) == 0
    top = (tmp_path / "page.html").read_text().partition("<body>")[2].partition("<h2>")[0]
    assert "output = model(batch)  # Leaks.</pre>" in top
    assert "loss.item()" in top and "one large step" not in top


def test_without_owners_the_size_that_piles_up_is_found(analysed):
    assert analysed(leaking.forward_hook, explain=False).growing_sizes == {
        32 * KIB: Share(40, 40 * 32 * KIB)
    }


def test_a_leak_is_found_in_a_recording_that_begins_long_after_it(explaining, tmp_path):
    steps = leaking.forward_hook()
    for _ in range(100):
        next(steps)
    with metalheap.record(tmp_path / "run.csv"):
        for _ in range(10):
            next(steps)
    analysis = analyse(open_trace(tmp_path / "run.csv"), Setup())
    assert answer(analysis)[0].startswith(f"What {blamed_line(leaking.forward_hook)} makes keeps")


def test_a_trace_is_whole_after_running_out_of_memory(explaining, tmp_path):
    name = '=1+1,"<b>'
    layer, layer_line = torch.nn.Linear(1024, 1024, bias=False), here()
    metalheap.set_memory_limit(limit := metalheap.stats().held + 64 * MIB)
    with pytest.raises(RuntimeError), metalheap.record(tmp_path / "run.csv"):
        layer(torch.ones(1024))
        metalheap.mark(name)
        with metalheap.paging(False):
            _ = (failing_line := here()), torch.empty(4 * limit, dtype=torch.uint8)
    metalheap.set_memory_limit(None)

    analysis = analyse(trace := open_trace(tmp_path / "run.csv"), Setup())
    failure = analysis.circumstances.final_failure
    assert (failure.bytes, failure.limit.bytes) == (4 * limit, limit)
    assert (trace.notes, list(trace.labels.values())) == ([], [name])
    assert analysis.circumstances.outside["anonymous"] > 0
    assert analysis.owners[Owner(layer_line, "Linear", "aten::empty", "weight")].bytes == 4 * MIB
    assert f"by {failing_line} ran out of memory" in answer(analysis)[1]
    assert "the memory_limit setting" in answer(analysis)[1]

    assert main(["report", str(tmp_path / "run.csv"), "-o", str(tmp_path / "page.html")]) == 0
    body = (tmp_path / "page.html").read_text().partition("<body>")[2]
    assert "<b>" not in body.partition("<script")[0]
    assert answer(analysis)[0] in html.unescape(body.partition("<h2>")[0])
