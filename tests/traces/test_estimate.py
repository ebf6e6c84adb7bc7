"""Replaying a trace's operators, to estimate how long it would take under a limit."""

import json
import subprocess
import sys

import pytest

from metalheap._traces.formats import open_trace
from metalheap._traces.replay import Setup, replay_all
from support import MIB

WEIGHTS, SIZE = 50, 32 * MIB


def write_trace(path, microseconds):
    """Six steps, in each of which every weight is used by an operator that takes that long."""
    rows = ["# metalheap trace version=2 device=cuda", "op,id,bytes,stream,microseconds"]
    for turn in range(7 * WEIGHTS):
        block, time = turn + 1, (turn + 1) * microseconds
        rows += [f"alloc,{block},{SIZE},0,{time}", f"operator,,{int(turn >= WEIGHTS)},,{time}"]
        rows += [f"write,{block},1,,{time}"]
        if turn >= WEIGHTS:
            rows += [f"read,{turn % WEIGHTS + 1},32,,{time}", f"free,{block},,,{time}"]
    path.write_text("\n".join([*rows, f"end,,,,{time}\n"]))
    return path


def estimate(path, **setup):
    return replay_all(open_trace(path), Setup("cuda", check=True, **setup)).foresight


def test_a_job_that_fits_takes_as_long_as_it_did(tmp_path):
    found = estimate(write_trace(tmp_path / "t.csv", 5000))
    assert (found.fetched, found.written) == (0, 0)
    assert found.estimated_seconds == pytest.approx(found.recorded_seconds, rel=0.01)


def test_slow_operators_hide_the_link(tmp_path):
    found = estimate(write_trace(tmp_path / "t.csv", 5000), memory_limit=30 * SIZE)
    assert found.recorded_step_seconds == pytest.approx(WEIGHTS * 0.005)
    assert found.estimated_step_seconds == pytest.approx(found.recorded_step_seconds, rel=0.02)
    assert found.fetched >= 6 * 20 * SIZE


def test_quick_operators_wait_for_it(tmp_path):
    found = estimate(write_trace(tmp_path / "t.csv", 10), memory_limit=30 * SIZE)
    floor = 20 * SIZE / 46e9
    assert floor < found.estimated_step_seconds < 1.5 * floor


@pytest.mark.parametrize("setup", [{"foresight": False}, {"paging": False}])
def test_there_is_none_without_foresight(tmp_path, setup):
    assert estimate(write_trace(tmp_path / "t.csv", 10), **setup) is None


def test_the_command_prints_it(tmp_path):
    def replay(*options):
        command = [sys.executable, "-m", "metalheap", "replay", trace, "--memory-limit", "1GiB"]
        return subprocess.check_output([*command, *options], text=True)

    trace = write_trace(tmp_path / "t.csv", 5000)
    assert "its last step" in replay()
    assert json.loads(replay("--json"))["foresight"]["recorded_step_seconds"] == 0.25
    assert json.loads(replay("--json", "--no-foresight"))["foresight"] is None
