"""`metalheap report`: what the page says, and that a browser draws it."""

import html
import os
import pickle
import re
import shutil
import subprocess

import numpy as np
import pytest

from metalheap._cli import main
from metalheap._explain.module_names import largest_part
from metalheap._report import charts
from metalheap._report.analysis import analyse
from metalheap._report.heap_map import map_heaps
from metalheap._report.holders import Share
from metalheap._traces.formats import open_trace
from metalheap._traces.replay import Setup
from support import GIB, MIB, run_python

pytest.importorskip("plotly")
from metalheap._report.page import render

MARKUP = "<img src=x>&$name</script><!--"
BROWSER = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)

RECORDING = f"""# metalheap trace version=1 device=cuda
op,id,bytes,stream,microseconds
held,,{8 * MIB},,0
alloc,1,{4 * MIB},0,0
alloc,2,{MIB},0,1000000
alloc,3,{MIB},0,1500000
free,1,,,2000000
in_flight,,{4 * MIB},,2000000
flush,,{4 * MIB},,3000000
in_flight,,0,,3000000
purge,,{6 * MIB},,4000000
held,,{2 * MIB},,4000000
mode,,1,,5000000
spilled,,{MIB},,5000000
end,,,,6000000
"""


@pytest.fixture
def recording(tmp_path):
    (tmp_path / "run.csv").write_text(RECORDING)
    return tmp_path / "run.csv"


def report(trace, *options):
    page = trace.with_name("page.html")
    assert main(["report", str(trace), "-o", str(page), *options]) == 0
    return page


def body_of(page):
    return re.sub(r"<script.*?</script>", "", page, flags=re.DOTALL).partition("<body>")[2]


def test_a_recording_is_drawn_as_it_happened(recording):
    analysis = analyse(open_trace(recording), Setup("cuda"))
    series = {each["name"]: each for each in charts.memory_over_time(analysis)["data"]}

    def at(seconds, name):
        values = series[name].get("customdata", series[name]["y"])
        return values[np.searchsorted(series[name]["x"], seconds) - 1]

    assert [at(1.7, name) for name in ("live", "in flight", "cached")] == [6, 0, 2]
    assert [at(2.5, name) for name in ("live", "in flight", "cached")] == [2, 4, 2]
    assert [at(5.5, name) for name in ("live", "cached", "spilled")] == [2, 0, 1]
    assert [series[name]["x"] for name in ("flush", "purge", "paging began")] == [[3], [4], [5]]
    assert analysis.sizes == {4 * MIB: Share(1, 4 * MIB), MIB: Share(2, 2 * MIB)}
    assert sum(bar.size for heap in analysis.heaps for bar in heap.bars["live"]) == 6 * MIB

    text = re.sub(r"(\s*<[^>]*>)+", "|", body_of(report(recording).read_text()))
    assert "|metalheap, as recorded|8.00 MiB|1.333|1.00 MiB|" in text
    assert "|mps|40.00 MiB|6.667|" in text


def test_a_long_trace_keeps_its_one_spike_in_a_few_points(tmp_path):
    rows = ["alloc,a,1000\nfree,a,"] * 100_000
    rows[61_803] = f"alloc,a,{GIB}\nfree,a,"
    (tmp_path / "long.csv").write_text("\n".join(["op,id,bytes", *rows]))
    analysis = analyse(open_trace(tmp_path / "long.csv"), Setup())
    points = analysis.timeline.points
    assert len(points) < 5000
    assert points["event"][points["live"] == GIB].tolist() == [2 * 61_803]
    assert points["event"][[0, -1]].tolist() == [0, 199_999]
    assert analysis.sizes == {GIB: Share(1, GIB)}


def test_the_answer_names_a_size_that_piles_up(tmp_path):
    rows = [f"alloc,t,{MIB}\nalloc,{step},32768\nfree,t," for step in range(40)]
    (tmp_path / "t.csv").write_text("\n".join(["op,id,bytes", *rows]))
    page = report(tmp_path / "t.csv").read_text()
    assert "Blocks of 32.00 KiB keep piling up: 1.25 MiB in 40 blocks by the end.</p>" in page
    assert "does not show where steps end" in page


def test_a_crowded_heap_is_drawn_in_few_bars_with_true_areas():
    states = ["live", "cached", "live", "in_flight"] * 10_000
    ranges = [
        {"heap": 0, "offset": 64 * n, "size": 64, "state": state, "is_spilled": False}
        for n, state in enumerate(states)
    ]
    (heap,) = map_heaps(ranges)
    areas = {state: sum(bar.size for bar in bars) for state, bars in heap.bars.items()}
    assert areas == {"live": 1_280_000, "in flight": 640_000, "cached": 640_000}
    assert sum(map(len, heap.bars.values())) <= 1200


@pytest.fixture
def page_with_markup_in_names(tmp_path):
    frames = [{"filename": f"{MARKUP}.py", "line": 1, "name": MARKUP}]
    entries = [{"action": "alloc", "addr": 0, "size": MIB, "frames": frames}]
    trace = tmp_path / "<img src=y>.pickle"
    trace.write_bytes(pickle.dumps({"segments": [], "device_traces": [entries]}))
    return report(trace)


def test_names_stay_text(page_with_markup_in_names):
    body = body_of(page_with_markup_in_names.read_text())
    assert "<img" not in body
    assert f"{MARKUP}.py:1 in {MARKUP}" in html.unescape(body)
    assert "<h1>&lt;img src=y&gt;.pickle</h1>" in body


def test_a_snapshots_line_is_read_from_its_file_unless_that_has_changed(tmp_path):
    (source := tmp_path / "train.py").write_text(f"import torch\nx = {MARKUP}\n")
    frames = [{"filename": str(source), "line": 2, "name": "main"}]
    entries = [{"action": "alloc", "addr": 0, "size": MIB, "frames": frames}]
    trace = tmp_path / "run.pickle"
    trace.write_bytes(pickle.dumps({"segments": [], "device_traces": [entries]}))
    body = body_of(report(trace).read_text())
    assert "<img" not in body and f"x = {MARKUP}" in html.unescape(body)
    os.utime(source, (0, trace.stat().st_mtime + 1))
    assert "x = " not in body_of(report(trace).read_text())


def test_modules_that_differ_only_in_their_numbers_get_one_name():
    parts = [("activation", "mm", f"net.0.layers.{n}.attention", 10) for n in range(60)]
    parts += [
        ("activation", "mm", "net.0.head", 500),
        ("weight", "", "net.1.layers.0.attention", 1),
    ]
    assert largest_part(parts) == ("activation", "mm", "net.0.layers.*.attention")


def test_notes_and_errors_stay_text(tmp_path):
    path = tmp_path / "<img src=y>.csv"
    path.write_text(f"op,id,bytes\nalloc,1,{MIB}\nalloc,2,{129 * MIB}\n")
    trace = open_trace(path)
    trace.notes.append(MARKUP + "{{ 6 * 7 }}")
    body = body_of(render(analyse(trace, Setup(memory_limit="132MiB", paging=False))))
    assert "<img" not in body
    assert MARKUP + "{{ 6 * 7 }}" in html.unescape(body)
    assert f"Stopped: {path}, line 3" in html.unescape(body)


def test_the_smallest_shares_of_the_peak_are_summed_in_one_row(tmp_path):
    rows = [f"alloc,{size},{size}" for size in range(1, 19)]
    (tmp_path / "t.csv").write_text("\n".join(["op,id,bytes", *rows]))
    text = re.sub(r"(\s*<[^>]*>)+", "|", body_of(report(tmp_path / "t.csv").read_text()))
    assert "|Share of the peak|18 B (18)|1|18 B|10.5%|" in text
    assert "|4 B (4)|1|4 B|2.3%|3 more|3|6 B|3.5%|" in text


@pytest.mark.skipif(BROWSER is None, reason="neither chromium nor google-chrome is installed")
def test_a_browser_draws_every_chart_from_the_one_file(page_with_markup_in_names, tmp_path):
    flags = "--headless --no-sandbox --disable-gpu --dump-dom --enable-logging=stderr"
    flags += " --virtual-time-budget=10000"
    offline = "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"
    profile = f"--user-data-dir={tmp_path / 'profile'}"
    command = [BROWSER, *flags.split(), *offline, profile, page_with_markup_in_names.as_uri()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    body = body_of(result.stdout)
    assert body.count('class="cartesianlayer"') == 4
    assert {"live", "cached", "adaptive", "mps"} <= set(re.findall(r">(\w+)</text>", body))
    assert "CONSOLE" not in result.stderr


def test_a_policy_that_runs_out_is_reported_beside_the_one_that_fits(tmp_path):
    (tmp_path / "t.csv").write_text(f"op,id,bytes\nalloc,1,{MIB}\nalloc,2,{129 * MIB}\n")
    page = report(tmp_path / "t.csv", "--memory-limit", "132MiB", "--no-paging").read_text()
    assert re.search(r"<td>mps</td><td [^>]*>Stopped: .*t\.csv, line 3", body_of(page))
    assert "<td>adaptive</td><td>132.00 MiB</td>" in page


def test_a_failure_leaves_the_existing_page_whole(recording, tmp_path, capsys):
    page = tmp_path / "page.html"
    page.write_text("earlier")
    program = """
        import resource, sys
        from metalheap._cli import main
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        sys.exit(main(["report", sys.argv[1], "-o", sys.argv[2]]))
    """
    result = run_python(program, recording, page, check=False)
    assert (result.returncode, result.stderr) == (1, f"metalheap report: {page}: File too large\n")

    assert main(["report", str(recording), "-o", str(recording)]) == 1
    assert recording.read_text() == RECORDING
    recording.write_text("op,id,bytes\n")
    assert main(["report", str(recording), "-o", str(page)]) == 1
    assert "no allocations" in capsys.readouterr().err
    assert page.read_text() == "earlier"
    assert set(tmp_path.iterdir()) == {page, recording}
