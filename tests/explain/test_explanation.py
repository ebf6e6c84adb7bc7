"""What `explain()`, an error and a warning say."""

import json
import re
import sys

import pytest
import torch

import metalheap
from explain.places import here
from metalheap._text import width_of
from metalheap._traces.formats import open_trace
from metalheap._traces.schema import Op
from support import MIB

pytestmark = pytest.mark.usefixtures("explaining")


def block(mebibytes):
    return torch.ByteTensor(mebibytes * MIB)


def row_at(line):
    (row,) = (row for row in metalheap.explain().by("place") if row["place"] == line)
    return row


def places_in(text):
    return re.findall(r"\w+\.py:\d+", text)


def test_holders_now_at_the_peak_and_since_a_mark():
    _kept, first = torch.ByteTensor(2 * MIB), here()
    metalheap.mark("warm")
    _, second = torch.ByteTensor(8 * MIB).numel(), here()
    _later, third = torch.ByteTensor(MIB), here()
    figures = [
        [row_at(line)[name] / MIB for name in ("bytes", "peak_bytes", "since_mark")]
        for line in (first, second, third)
    ]
    assert figures == [[2, 2, 0], [0, 8, 0], [1, 0, 1]]
    explanation = metalheap.explain()
    assert sum(row["bytes"] for row in explanation.rows) == explanation.stats.live
    assert sum(row["peak_bytes"] for row in explanation.rows) == explanation.stats.peak_live
    assert json.loads(json.dumps(explanation.rows))
    assert re.search(rf"{third} +1.00 MiB +1 +\+1.00 MiB .*\n +_later, third = ", str(explanation))
    metalheap.reset_peak_stats()
    assert row_at(third)["peak_bytes"] == MIB and second not in str(metalheap.explain())


def test_a_mark_is_forgotten_with_the_owners():
    metalheap.mark("warm")
    metalheap.install("cpu", explain=False)
    metalheap.install("cpu", explain=True)
    _kept = block(1)
    assert "warm" not in str(metalheap.explain())


def test_names_stay_text():
    name = "<b>\x1b[2J"
    names = {"layer": type(name, (torch.nn.Linear,), {})}
    exec(compile("kept = layer(512, 512)", f"{name}.py", "exec"), names)
    metalheap.mark(name)
    page, text = metalheap.explain()._repr_html_(), str(metalheap.explain())
    assert "&lt;b&gt;?[2J.py:1" in page and "Since &lt;b&gt;?[2J" in page and "<b>?" not in page
    assert "<b>?[2J.py:1" in text and "\x1b" not in text + page


@pytest.mark.parametrize("columns", [80, 100, 300])
def test_tables_fit_the_terminal_and_give_like_layers_one_name(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    model = torch.nn.TransformerEncoder(
        torch.nn.TransformerEncoderLayer(8, 2, 4096, batch_first=True), 3
    )
    _output = model(torch.ones(4, 64, 8))
    _wide = eval(compile("torch.ones(MIB)", f"{'模型' * 60}.py", "eval"))
    metalheap.mark("a long name " * 20)
    text = str(metalheap.explain())
    assert max(map(width_of, text.splitlines())) <= min(columns, 100)
    assert "型.py:1" in text
    assert "layers.*" in text or columns < 100
    assert not re.search(r"\w \+\d", text)


def test_growth_comes_with_its_usual_fix():
    layer, total = torch.nn.Linear(64, 64), 0
    for _ in range(10):
        total += layer(torch.ones(1, 64).expand(256, 64)).tanh().sum()
    assert "loss.item()" in str(metalheap.explain()).partition("Memory:")[0]


def test_marks_with_ever_new_names_take_no_more_memory():
    def mark_many(first):
        for number in range(first, first + 3000):
            metalheap.mark(f"step {number}")
        return sys.getallocatedblocks()

    before = mark_many(0)
    assert mark_many(3000) - before < 500


def test_a_recording_has_the_name_of_every_mark(tmp_path):
    names = [f"step {number % 2000}" for number in range(3000)]
    with metalheap.record(tmp_path / "run.csv"):
        for name in names:
            metalheap.mark(name)
    trace = open_trace(tmp_path / "run.csv")
    numbers = [n for events in trace.batches() for n in events["bytes"][events["op"] == Op.MARK]]
    assert [trace.labels[number] for number in numbers] == names


def test_with_the_setting_off_it_gives_the_totals_and_the_way_to_turn_it_on():
    metalheap.install("cpu", explain=False)
    _kept = block(3)
    metalheap.mark("harmless")
    explanation = metalheap.explain()
    assert explanation.rows == [] and explanation.stats.live >= 3 * MIB
    for text in (str(explanation), explanation._repr_html_()):
        assert re.search(r"live [\d.]+ MiB", text)
        assert all(way in text for way in ("explain=True", "METALHEAP_EXPLAIN=1", "run --explain"))


def test_the_variable_turns_it_on_and_a_second_install_leaves_it(monkeypatch):
    metalheap.uninstall()
    metalheap.install("cpu")
    assert not metalheap.explain().is_on
    metalheap.uninstall()
    monkeypatch.setenv("METALHEAP_EXPLAIN", "1")
    metalheap.install("cpu")
    metalheap.install("cpu", poison=False)
    assert metalheap.explain().is_on
    metalheap.install("cpu", explain=False)
    metalheap.install("cpu")
    assert not metalheap.explain().is_on


def test_bad_input_is_named():
    with pytest.raises((TypeError, ValueError), match="explain"):
        metalheap.install("cpu", explain="perhaps")
    with pytest.raises(TypeError, match="a mark's name must be text"):
        metalheap.mark(3)
    with pytest.raises(ValueError, match="by place, module, operator or role"):
        metalheap.explain().by("colour")
    assert metalheap.explain().is_on


def leak_beside_a_larger_holder(lines):
    """It fails on a third line, which makes the largest request."""
    kept, lines["large"] = [torch.ByteTensor(64 * MIB)], here()
    for _ in range(100):
        _, lines["leak"] = kept.append(torch.ByteTensor(MIB)), here()
        block(16)


def test_out_of_memory_lists_what_keeps_growing_and_then_the_largest():
    lines = {}
    metalheap.set_memory_limit(metalheap.stats().live + 112 * MIB)
    with metalheap.paging(False), pytest.raises(torch.OutOfMemoryError) as caught:
        leak_beside_a_larger_holder(lines)
    growing, largest = str(caught.value).split("The largest holders:")
    assert places_in(growing) == [lines["leak"]]
    assert places_in(largest)[:2] == [lines["large"], lines["leak"]]
    assert "64.00 MiB in 1 block" in largest and "--explain" not in largest


def test_at_a_peak_it_lists_only_the_largest():
    _kept, line = torch.ByteTensor(64 * MIB), here()
    metalheap.set_memory_limit(metalheap.stats().live + 8 * MIB)
    with metalheap.paging(False), pytest.raises(torch.OutOfMemoryError) as caught:
        block(32)
    assert "No one line keeps growing" in str(caught.value)
    assert places_in(str(caught.value))[0] == line
