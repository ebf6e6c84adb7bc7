"""The recomputing benchmark's plan, arithmetic and picture. Every figure is made up."""

from benchmarks.recomputing.__main__ import PARTS, measure, row
from benchmarks.recomputing.picture import draw
from benchmarks.recomputing.runs import Run
from support import GIB


def made_up(plan):
    seconds = [9] * plan.warm_up + [1.5 if plan.limit else 1] * (plan.steps - plan.warm_up)
    totals = [GIB * step for step in range(plan.steps)]
    peak = 3 * GIB if plan.way == "checkpointing" else 10 * GIB
    return Run(
        plan,
        seconds,
        totals,
        totals,
        [0] * plan.steps,
        peak,
        digest=int(plan.way == "paging alone"),
    )


def test_each_limit_is_a_share_of_stocks_peak_and_the_warm_up_is_left_out(tmp_path):
    points = list(measure("llama", PARTS, made_up))
    limited = [
        (each.run.plan.way, each.run.plan.limit / GIB) for each in points if each.run.plan.limit
    ]
    assert limited == [
        ("metalheap", 7.5),
        ("metalheap", 5),
        ("metalheap", 3),
        ("metalheap", 5),
        ("paging alone", 7.5),
    ]
    rows = {(cells[0], cells[1], cells[2]): cells[5:] for cells in map(row, points)}
    assert rows["llama", "metalheap", "50%"] == ["1.500", "1,024", "1,024", "0, 0", "same"]
    assert rows["llama", "paging alone", "75%"][-1] == "DIFFER"
    draw(points, {"llama": "Llama"}, tmp_path / "picture.png")
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")
