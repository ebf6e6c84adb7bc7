"""Reads the `metalheap-cuda-bench` format, in which release 0.1.0 saved the CUDA benchmark."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from metalheap._bench.fields import expect, expect_figures

FORMAT = "metalheap-cuda-bench"


def convert(document: dict[str, Any]) -> dict[str, Any]:
    """Returns the same figures as a `metalheap-bench` document."""
    entries = list(_entries(document))
    peers = list(dict.fromkeys(entry["peer"] for entry in entries))
    return {
        "setup": {},
        "peers": peers,
        "missing_peers": {},
        "measurements": entries,
        "failures": [],
    }


def _entries(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for place, steps in _cells("speed", document.get("speed", {})):
        yield place | _timed(place["peer"], steps)
    if memory := expect(dict, "memory", document.get("memory") or {}):
        for place, run in _cells("memory", memory["unlimited"]):
            yield place | _run(place["peer"], run)
        for place, outcome in _cells("tight", memory["tight"]):
            yield {**place, "seconds": 0, "outcome": outcome}
    if paging := expect(dict, "paging", document.get("paging") or {}):
        place = {"part": "paging", "case": "bert_full", "peer": "metalheap"}
        for name in ("unlimited", "limited"):
            yield place | _run(name, paging[name])
        sizes = dict(expect(dict, "overflow", paging["overflow"]))
        outcome = "verified" if sizes.pop("is_right") else "WRONG"
        place |= {"part": "overflow", "case": "overflow"}
        yield {**place, "seconds": sizes.pop("seconds"), "outcome": outcome, "notes": sizes}


def _cells(part: str, table: object) -> Iterator[tuple[dict[str, Any], Any]]:
    for case, row in expect(dict, part, table).items():
        for peer, cell in expect(dict, case, row).items():
            yield {"part": part, "case": case, "peer": peer}, cell


def _run(name: str, run: object) -> dict[str, Any]:
    sizes = dict(expect(dict, name, run))
    return _timed("seconds", sizes.pop("seconds")) | {"digest": sizes.pop("digest"), "notes": sizes}


def _timed(name: str, steps: object) -> dict[str, Any]:
    seconds = expect_figures(name, steps)
    return {"seconds": fmean(seconds or [0]), "steps": seconds}
