"""What keeps growing is found, and nothing else is."""

import contextlib

import pytest

import metalheap
from explain import leaking, sound
from explain.places import blamed_line

STEPS = 40


@pytest.fixture(autouse=True, params=["with marks", "without"])
def end_step(request):
    """Each program starts with no history."""
    metalheap.install("cpu", explain=True, numpy=True)
    yield lambda: metalheap.mark("step") if request.param == "with marks" else None
    metalheap.uninstall()


def verdicts(program, end_step):
    """The lines that keep growing, after each of the last few steps."""
    with contextlib.closing(program()) as steps:
        for step in range(STEPS):
            next(steps)
            end_step()
            if step >= STEPS - 4:
                yield [row["place"] for row in metalheap.explain().by("place") if row["growth"]]


@pytest.mark.parametrize("program", leaking.PROGRAMS)
def test_the_line_that_made_the_leaked_blocks_comes_first(program, end_step):
    assert [places[:1] for places in verdicts(program, end_step)] == [[blamed_line(program)]] * 4


@pytest.mark.parametrize("program", sound.PROGRAMS)
def test_a_sound_program_is_not_called_a_leak(program, end_step):
    assert list(verdicts(program, end_step)) == [[]] * 4
