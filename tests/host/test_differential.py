"""Seeded random programs give stock's results while they page, and live where stock does."""

import pytest

from benchmarks import cgroups
from torch_forks import run_after_torch


def test_paging_changes_no_result(spill_dir):
    program = """
        import sys, torch, metalheap
        from benchmarks.differential.generator import generate
        from benchmarks.differential.interpreter import Interpreter

        torch.set_num_threads(1)
        programs = [generate(seed, scale=1 / 8) for seed in range(2)]
        expected = [Interpreter(idle_seconds=0).run(program) for program in programs]
        metalheap.install("cpu", memory_limit="8MiB", spill_dir=sys.argv[1], numpy=True)
        assert [Interpreter(idle_seconds=0).run(program) for program in programs] == expected
        assert metalheap.stats().peak_spilled > 64 << 20
    """
    run_after_torch(program, spill_dir)


def test_none_is_killed_in_a_cgroup_that_stock_lives_in():
    if reason := cgroups.why_absent():
        pytest.skip(reason)
    program = "import runpy; runpy.run_module('benchmarks.differential.capped', None, '__main__')"
    result = run_after_torch(program, "--first-seed=0", "--programs=1", "--scale=0.125")
    assert "MiB | identical |" in result.stdout
