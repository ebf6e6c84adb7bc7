"""Seeded random programs give the same results on stock and on metalheap."""

import pytest

import metalheap
from benchmarks.differential.generator import generate
from benchmarks.differential.interpreter import Interpreter
from metalheap._install import allocator_for


@pytest.mark.parametrize("seed", range(8))
def test_a_random_program_gives_stocks_results(seed):
    program = generate(seed, scale=1 / 16)
    expected = Interpreter(idle_seconds=0).run(program)
    metalheap.install("cpu", numpy=program.serves_numpy)
    try:
        before = metalheap.stats().allocations
        assert Interpreter(idle_seconds=0.01).run(program) == expected
        assert metalheap.stats().allocations > before
        allocator_for("cpu").validate()
    finally:
        metalheap.uninstall()
