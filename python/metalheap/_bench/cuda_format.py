"""Reads the `metalheap-cuda-bench` format, in which release 0.1.0 saved the CUDA benchmark."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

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
        yield {**place, "seconds": fmean(steps), "steps": steps}
    if memory := document.get("memory"):
        for place, run in _cells("memory", memory["unlimited"]):
            yield place | _run(**run)
        for place, outcome in _cells("tight", memory["tight"]):
            yield {**place, "seconds": 0, "outcome": outcome}
    if paging := document.get("paging"):
        for run in (paging["unlimited"], paging["limited"]):
            yield {"part": "paging", "case": "bert_full", "peer": "metalheap", **_run(**run)}
        place = {"part": "overflow", "case": "overflow", "peer": "metalheap"}
        yield place | _overflow(**paging["overflow"])


def _cells(part: str, table: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    for case, row in dict(table).items():
        for peer, cell in dict(row).items():
            yield {"part": part, "case": case, "peer": peer}, cell


def _run(seconds: list[float], digest: str, **sizes: int) -> dict[str, Any]:
    return {"seconds": fmean(seconds), "steps": seconds, "digest": digest, "notes": sizes}


def _overflow(seconds: float, is_right: bool, **sizes: int) -> dict[str, Any]:
    return {"seconds": seconds, "outcome": "verified" if is_right else "WRONG", "notes": sizes}
