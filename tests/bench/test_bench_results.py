"""Tables, plots and saved results, from figures whose answers are known."""

import json
from pathlib import Path

import pytest

from benchmarks import idle_table, part_tables
from benchmarks.cuda.__main__ import main as cuda_main
from metalheap._bench import results, tables
from metalheap._bench.results import Failure, Measurement, Results
from metalheap._cli import main
from support import MIB

# Release 0.1.0 wrote both. The CUDA one is from a run on mock_gpu.py, so its figures are made up.
STORED = Path(__file__).with_name("stored")


def run(case, peer, seconds, mebibytes=100, digest="same"):
    return Measurement(case, peer, seconds, False, mebibytes * MIB, 1000, digest)


@pytest.fixture
def measured():
    return Results(
        {"Hardware": "a test"},
        ["stock", "floor", "metalheap"],
        {"tcmalloc": "it was not found"},
        [
            *(run("a", "stock", seconds, 300) for seconds in (7.0, 8.0, 70.0)),
            run("a", "floor", 16.0, 100),
            run("a", "metalheap", 1.0, 110),
            run("b", "stock", 4.0, 200),
            run("b", "floor", 1.0, 200),
            run("b", "metalheap", 2.0, 220),
            Measurement("call", "stock", 3e-6, per_call=True),
            Measurement("call", "metalheap", 12e-9, per_call=True),
        ],
    )


def rows(text, name):
    cells = ([cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines())
    return [row[1:] for row in cells if row[:1] == [name]]


def test_tables_hold_medians_and_ratios(measured):
    text = tables.render(measured)
    assert rows(text, "a") == [
        ["8.00 s", "16.0 s (0.50x)", "1.00 s (8.00x)"],
        ["0.125", "0.062", "0.125"],
        ["300 (3.00x)", "100", "110 (1.10x)"],
        ["1,000", "1,000", "1,000"],
    ]
    assert rows(text, "b")[1] == ["0.500", "2.000", "2.000"]
    assert rows(text, "geometric mean")[:3] == [
        ["1.00x", "1.41x", "4.00x"],
        ["0.250", "0.354", "0.500"],
        ["1.73x", "1.00x", "1.10x"],
    ]
    assert rows(text, "worst workload")[:2] == [
        ["0.500", "2.000", "2.000"],
        ["3.000", "1.000", "1.100"],
    ]
    assert rows(text, "call") == [["3.00 µs", "-", "12.0 ns (250.00x)"], ["0.004", "-", "0.004"]]
    assert "tcmalloc is missing: it was not found." in text
    assert "identical to stock's" in text
    assert "900% at most (a on stock)" in text


def test_the_baseline_has_a_column_but_is_never_the_fastest_peer(measured):
    measured.peers.append("baseline")
    measured.measurements.append(run("a", "baseline", 0.5))
    assert rows(tables.render(measured), "a")[1] == ["0.125", "0.062", "2.000", "0.125"]


def test_steps_are_compared_in_pairs():
    times = {"metalheap": [2, 4, 9], "default": [1, 3, 8], "slow": [9] * 3, "baseline": [1, 1, 4]}
    runs = [Measurement("a", peer, 1, part="speed", steps=steps) for peer, steps in times.items()]
    text = tables.render(Results({}, list(times), {}, runs), part_tables.render)
    row = [cell for part in rows(text, "a") for cell in part]
    assert row == ["5.00 s", "4.00 s", "9.00 s", "2.00 s", "1.250 ± 0.000", "2.500 ± 0.577"]


def test_idle_memory_is_set_beside_stocks():
    runs = [
        Measurement("a", peer, 1, peak_bytes=MIB, notes={idle_table.NOTE: idle * MIB})
        for peer, idle in (("stock", 10), ("metalheap", 90))
    ]
    text = tables.render(Results({}, ["stock", "metalheap"], {}, runs), idle_table.render)
    assert rows(text, "a")[-1] == ["10", "90"]
    assert "idle memory is at most 1.1 times stock's plus 64 MiB on 0 of 1" in text


def test_a_table_of_many_peers_goes_on_below_and_loses_no_cell():
    peers = ["stock", *(f"allocator number {number}" for number in range(8))]
    runs = [run(case, peer, 2.0) for case in ("a", "\x1b[2J" * 60) for peer in peers]
    text = tables.render(Results({"Run": "\x1b[2J"}, peers, {}, runs))
    assert max(len(line) for line in text.splitlines() if line.startswith("|")) <= 100
    assert [cell for row in rows(text, "a") for cell in row].count("2.00 s (1.00x)") == 8
    assert "\x1b" not in text


def test_stored_host_results_open_whole(capsys):
    stored = STORED / "host-v1.json"
    assert json.loads(results.load(stored).to_json()) == json.loads(stored.read_text())
    assert main(["bench", "--load", str(stored)]) == 0
    assert rows(capsys.readouterr().out, "growing-sizes")[0][2] == "107 ms (2.26x)"


def test_stored_cuda_results_open_whole(capsys):
    def leaves(tree):
        if isinstance(tree, dict | list):
            branches = tree.values() if isinstance(tree, dict) else tree
            return {leaf for branch in branches for leaf in leaves(branch)}
        return {tree}

    stored = STORED / "cuda-v1.json"
    kept = leaves(json.loads(results.load(stored).to_json()))
    assert leaves(json.loads(stored.read_text())) - kept == {"metalheap-cuda-bench"}
    assert main(["bench", "--load", str(stored)]) == 0
    listed = rows(capsys.readouterr().out, "bert")
    assert ["metalheap", "speed time", "99.0 µs"] in listed
    assert ["default", "memory held", "16,106,127,360"] in listed
    assert ["default", "tight outcome", "out of memory"] in listed

    assert cuda_main(["--load", str(stored)]) == 0
    text = capsys.readouterr().out
    assert max(map(len, text.splitlines())) <= 100
    assert rows(text, "bert") == [
        ["99.0 µs", "100 µs", "107 µs", "93.3 µs", "1.061 ± 0.034"],
        ["1.010 (1.010)", "1.500 (1.500)", "1.020 (1.020)", "1.250 (1.250)", "10,240"],
        ["finishes", "out of memory", "finishes", "exceeds it (1.250)"],
    ]
    assert "75.0 µs, 73.8 µs (0.98" in text
    assert "91,136 MiB on a card of 81,920, with 9,216 on the host, in 266 µs: verified" in text


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"is_right": true', '"is_right": false', "WRONG"),
        ('"digest": "', '"digest": "other', "bert gave a DIFFERENT RESULT on metalheap"),
        ('"finishes"', '"DIFFERENT"', "DIFFERENT"),
        ('"held"', '"other"', "it has no 'held' entry"),
        ('"speed": {', '"speed": {"a": 1, ', "'a' has 1, which is not an object"),
        ('"seconds": [', '"seconds": ["soon", ', "'seconds' has 'soon'"),
        ('"is_right"', '"other"', "it has no 'is_right' entry"),
    ],
)
def test_wrong_cuda_results_fail_the_command(old, new, said, tmp_path, capsys):
    (tmp_path / "saved.json").write_text((STORED / "cuda-v1.json").read_text().replace(old, new, 1))
    assert main(["bench", "--load", str(tmp_path / "saved.json")]) == 1
    assert said in "".join(capsys.readouterr())


def test_a_peer_that_failed_a_workload_has_no_mean(measured):
    measured.measurements.remove(run("a", "floor", 16.0))
    measured.failures.append(Failure("a", "floor", "Killed."))
    text = tables.render(measured)
    assert rows(text, "geometric mean")[0][1] == "-"
    assert "a failed on floor: Killed." in text


def test_one_differing_run_is_named_and_fails_the_command(measured, tmp_path, capsys):
    measured.measurements.append(run("b", "metalheap", 2.0, digest="other"))
    (tmp_path / "saved.json").write_text(measured.to_json())
    assert main(["bench", "--load", str(tmp_path / "saved.json")]) == 1
    text = capsys.readouterr().out
    assert "b gave a DIFFERENT RESULT on metalheap" in text
    assert "identical" not in text


def test_nothing_is_claimed_when_stock_disagrees_with_itself(measured):
    measured.measurements.append(run("b", "stock", 4.0, digest="other"))
    assert measured.differing_from_stock() == []
    assert "b was not compared" in tables.render(measured)
    assert "identical" not in tables.render(measured)


def test_saved_results_load_and_plot_with_names_kept_as_text(measured, tmp_path, capsys):
    measured.measurements.append(run(r"<b>$\x$|", "stock", 1.0))
    saved, plot = tmp_path / "saved.json", tmp_path / "plot.svg"
    saved.write_text(measured.to_json())
    assert results.load(saved) == measured
    assert main(["bench", "--load", str(saved), "--plot", str(plot)]) == 0
    assert r"| <b>$\x$\|" in capsys.readouterr().out
    assert "metalheap" in plot.read_text()
    assert "<b>" not in plot.read_text()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "version 2"),
        ({"format": "other"}, "does not hold benchmark results"),
        ({"peers": [1]}, "'peers' has 1, which is not text"),
        ({"measurements": [{"case": "a", "peer": "stock", "seconds": "1"}]}, "'seconds' has '1'"),
        ({"measurements": [{"case": "a", "peer": "stock", "seconds": -1}]}, "'seconds' has -1"),
        ({"measurements": [{"case": "a", "peer": "stock"}]}, "no 'seconds' entry"),
        ({"measurements": [{"colour": "red"}]}, "unknown field 'colour'"),
        ({"measurements": [{"case": "a", "peer": "b", "seconds": 1, "notes": 2}]}, "'notes' has 2"),
        ({"measurements": 3}, "'measurements' has 3, which is not a list"),
        ({"failures": [None]}, "'failures' has None, which is not an object"),
        ({"setup": []}, r"'setup' has [], which is not an object"),
    ],
)
def test_a_malformed_file_is_named_with_the_cause(measured, tmp_path, capsys, change, cause):
    saved = tmp_path / "saved.json"
    saved.write_text(json.dumps({**json.loads(measured.to_json()), **change}))
    assert main(["bench", "--load", str(saved)]) == 1
    message = capsys.readouterr().err
    assert str(saved) in message
    assert cause in message
