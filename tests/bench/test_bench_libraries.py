"""What `benchmarks.libraries` asks of each run, and makes of its answer."""

import pytest

from benchmarks.libraries.__main__ import WAYS, measure, row
from benchmarks.libraries.runs import ACCELERATE, METALHEAP, STOCK, Plan, Run

MIB = 1 << 20


def test_limits_come_from_stocks_peak():
    def run(plan):
        return Run(plan, peak=1000, weights=800)

    plans = [found.plan for found, _ in measure("chat", WAYS, "models", run)]
    assert [(plan.way, plan.limit, plan.room_for_weights) for plan in plans] == [
        (STOCK, 0, 0),
        (METALHEAP, 700, 500),
        (ACCELERATE, 700, 500),
    ]


@pytest.mark.parametrize(("digest", "bits"), [("a", "same"), ("b", "DIFFER")])
def test_a_row_compares_with_stock(digest, bits):
    # The first pass hides its excess, and the second takes 3 s to fetch it.
    passes = [(1.5, 80 * MIB), (0.5, 100 * MIB)]
    stock = Run(Plan("chat", STOCK, "", 3, 1), [9, 2, 2], ["a"], peak=100 * MIB, passes=passes)
    ours = Run(Plan("chat", METALHEAP, "", 3, 1), [9, 4, 6], [digest], peak=70 * MIB)
    cells = row(ours, stock, rate=10 * MIB)
    assert (cells[2], cells[5], cells[6], cells[7], cells[-1]) == (
        "70%",
        "2.500",
        "2.250",
        "30",
        bits,
    )
