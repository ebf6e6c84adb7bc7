"""Batches from a DataLoader's workers are in shared memory, which no allocator hears of."""

import pytest
import torch
from torch.utils.data import DataLoader

import metalheap
from explain.places import here
from metalheap._report.analysis import analyse
from metalheap._report.answer import answer
from metalheap._traces.formats import open_trace
from metalheap._traces.replay import Setup
from support import KIB

pytestmark = pytest.mark.usefixtures("explaining")

BATCHES, BATCH = 30, 64 * KIB


@pytest.fixture(params=sorted(torch.multiprocessing.get_all_sharing_strategies()))
def loader(request):
    usual = torch.multiprocessing.get_sharing_strategy()
    torch.multiprocessing.set_sharing_strategy(request.param)
    yield DataLoader(
        torch.ones(4 * BATCHES, 4096), 4, num_workers=1, multiprocessing_context="fork"
    )
    torch.multiprocessing.set_sharing_strategy(usual)


def shared_rows():
    return [row for row in metalheap.explain().rows if row["role"] == "shared memory"]


def test_kept_batches_are_found_at_the_line_that_took_them(loader, tmp_path):
    with metalheap.record(tmp_path / "run.csv"):
        kept, line = [batch[0, 0] for batch in loader if batch.mean()], here()
    (row,) = shared_rows()
    assert (row["place"], row["growth"], row["peak_bytes"]) == (line, BATCHES * BATCH, 0)
    headline = f"What {line} makes keeps growing in shared memory"
    assert str(metalheap.explain()).startswith(headline)
    assert answer(analyse(open_trace(tmp_path / "run.csv"), Setup()))[0].startswith(headline)
    kept.clear()
    assert shared_rows() == []


def test_batches_that_are_let_go_do_not_grow(loader):
    for batch in loader:
        batch.mean()
    assert [(row["bytes"], row["growth"]) for row in shared_rows()] == [(BATCH, 0)]


def test_nor_do_those_that_were_loaded_before_the_work(loader):
    for batch in 3 * list(loader):
        batch.mean()
        growth = shared_rows()[0]["growth"]
    assert growth == 0
