"""Traces of torch.profiler."""

import gzip
import json

import pytest
import torch
from torch.profiler import profile

from metalheap._cli import main
from metalheap._report.analysis import analyse
from metalheap._report.holders import added_up
from metalheap._traces.events import TraceError
from metalheap._traces.formats import open_trace
from metalheap._traces.replay import Setup, replay_all
from support import MIB


def make_the_largest():
    return torch.ones(MIB)


def profiled(path, **options):
    with profile(**options) as profiler:
        small = torch.ones(MIB // 4)
        make_the_largest()
        del small
        torch.ones(MIB // 2)
    profiler.export_chrome_trace(str(path))
    return path


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    path = tmp_path_factory.mktemp("profile") / "trace.json"
    return profiled(path, profile_memory=True, with_stack=True)


def memory_event(time, address, size, kind=1, index=0, name="[memory]"):
    about = {"Device Type": kind, "Device Id": index, "Addr": address, "Bytes": size}
    return {"ph": "i", "name": name, "ts": time, "pid": 1, "tid": 1, "args": about}


def opened(tmp_path, events, **options):
    (tmp_path / "t.json").write_text(json.dumps({"traceEvents": events}))
    return open_trace(tmp_path / "t.json", **options)


def test_the_peak_and_its_holders(real):
    analysis = analyse(trace := open_trace(real), Setup())
    assert (trace.device, analysis.timeline.peak("live")) == ("host", 5 * MIB)
    largest, share = next(iter(analysis.owners.items()))
    assert ("make_the_largest" in largest.place, share.bytes) == (True, 4 * MIB)
    assert list(added_up(analysis.owners, lambda owner: owner.operator)) == ["aten::ones"]


def test_a_gzipped_one_is_the_same(real, tmp_path):
    (tmp_path / "t.json.gz").write_bytes(gzip.compress(real.read_bytes()))
    assert replay_all(open_trace(tmp_path / "t.json.gz"), Setup()).peak_live == 5 * MIB


def test_one_without_memory_events_says_how_to_record_them(tmp_path):
    with pytest.raises(TraceError, match=r"no memory events.*profile_memory=True"):
        open_trace(profiled(tmp_path / "t.json"))


def test_events_are_put_in_order_of_time(tmp_path):
    events = [memory_event(3, 8, 2 * MIB), memory_event(1, 8, MIB), memory_event(2, 8, -MIB)]
    assert replay_all(opened(tmp_path, events), Setup()).peak_live == 2 * MIB


def test_the_busiest_gpu_is_read_unless_one_is_named(tmp_path):
    events = [memory_event(n, n, 100, kind=0, index=-1) for n in range(5)]
    events += [memory_event(1, 8, MIB), *(memory_event(n, n, MIB, index=1) for n in (2, 3))]
    peaks = [replay_all(opened(tmp_path, events, gpu=gpu), Setup()).peak_live for gpu in (None, 0)]
    assert peaks == [2 * MIB, MIB]
    with pytest.raises(TraceError, match="no memory on GPU 2; it has CPU, CUDA 0, CUDA 1"):
        opened(tmp_path, events, gpu=2)


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"name": "[memory]"}, "'Bytes' is missing"),
        ({"name": "[memory]", "args": []}, "'args' is not an object"),
        (memory_event("soon", 8, 1), "'ts' is 'soon'"),
        (memory_event(1, 8, 1 << 70), "'Bytes' is 1180"),
        (memory_event(1, 8, "12"), "'Bytes' is '12'"),
        (memory_event(1, 1.5, 1), "'Addr' is 1.5"),
        (memory_event(1, 8, 1, kind=[]), r"'Device Type' is \[\]"),
        ({"ph": "X", "cat": "cpu_op", "ts": 1, "dur": {}}, "'dur' is {}"),
        (7, "an item of 'traceEvents' is not an object"),
    ],
)
def test_a_malformed_event_is_named_with_its_field(tmp_path, event, cause):
    with pytest.raises(TraceError, match=rf"event 2: this is not laid out as .* \({cause}"):
        opened(tmp_path, [memory_event(0, 8, MIB), event])


@pytest.mark.parametrize(
    ("sizes", "peak"), [([1, 2, 3, -3, -2, -1] * 5, 6), ([2, 2, 1, -2, 2, -1], 5), ([1, -4, 2], 5)]
)
def test_without_addresses_a_free_is_matched_by_its_size(tmp_path, sizes, peak):
    events = [memory_event(time, 0, size * MIB) for time, size in enumerate(sizes)]
    for event in events:
        del event["args"]["Addr"]
    assert replay_all(opened(tmp_path, events), Setup()).peak_live == peak * MIB


def test_one_that_was_cut_short_gives_what_it_has_only_when_asked(tmp_path, capsys):
    text = json.dumps({"traceEvents": [memory_event(n, n + 1, MIB) for n in range(3)]})
    (tmp_path / "t.json").write_text(text[:-20])
    assert main(["replay", str(tmp_path / "t.json")]) == 1
    assert "cut short" in capsys.readouterr().err
    assert main(["replay", str(tmp_path / "t.json"), "--json", "--partial"]) == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["peak_live"] == 2 * MIB
    assert "The true peak may be another" in output.err
