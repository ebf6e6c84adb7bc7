"""An out-of-memory error names the earlier error whose traceback holds the memory."""

import gc
import re
import sys

import pytest
import torch

import metalheap
from metalheap._torch.patches import module_copies, out_of_memory
from support import MIB


@pytest.fixture(autouse=True)
def limit(monkeypatch):
    metalheap.install("cpu")
    for name in ("last_value", "last_traceback"):
        monkeypatch.setattr(sys, name, None, raising=False)
    gc.collect()
    metalheap.set_memory_limit(metalheap.stats().live + 64 * MIB)
    with metalheap.paging(False):
        yield
    metalheap.set_memory_limit(None)
    metalheap.uninstall()


def fill_a_list():
    kept = []
    while True:
        kept.append(torch.ones(MIB))


def fill_a_graph():
    value = torch.ones(MIB, requires_grad=True)
    while True:
        value = value.tanh()


def run_cell(cell):
    """As a notebook does. Returns the error's text."""
    try:
        cell()
    except Exception as error:
        sys.last_value, sys.last_traceback = error, error.__traceback__
        return str(error)
    return ""


def half():
    return torch.ones(8 * MIB)


@pytest.mark.parametrize("fill", [fill_a_list, fill_a_graph])
def test_the_last_traceback_is_named_and_the_advice_frees_it(fill):
    assert "traceback" not in run_cell(fill)
    assert "sys.last_traceback" in str(metalheap.explain())
    message = run_cell(half)
    assert 48 <= float(re.search(r"last_traceback\) holds ([\d.]+) MiB", message)[1]) <= 64
    assert "smaller" not in message and "can't allocate memory" in message
    run_cell(lambda: 1 / 0)
    gc.collect()
    assert run_cell(half) == ""


def test_a_second_try_inside_except_is_told_to_leave_it():
    try:
        fill_a_graph()
    except torch.OutOfMemoryError:
        message = run_cell(half)
    assert "Leave the `except` block" in message


def test_a_traceback_is_not_blamed_for_what_the_program_holds_anyway(monkeypatch):
    def fail(tensor):
        raise ValueError

    monkeypatch.setitem(globals(), "weights", {"all": torch.ones(12 * MIB)})
    run_cell(lambda: fail(globals()["weights"]["all"]))
    message = run_cell(half)
    assert "metalheap" in message and "traceback" not in message


def test_a_patch_that_finds_no_target_says_what_is_off(monkeypatch):
    monkeypatch.setattr(torch, "OutOfMemoryError", MemoryError)
    with pytest.warns(RuntimeWarning, match="will not name a traceback"):
        out_of_memory.apply.__wrapped__()
    monkeypatch.delattr(torch.nn.Module, "__setstate__")
    with pytest.warns(RuntimeWarning, match="cannot name the modules of a copied model"):
        module_copies.listeners.__wrapped__()
