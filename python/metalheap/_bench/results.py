"""What a benchmark measured, and its versioned JSON form."""

import json
import math
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from metalheap._bench import cuda_format
from metalheap._bench.fields import expect, expect_figures, from_fields
from metalheap._bench.peers import CUDA_STOCK, STOCK

FORMAT = "metalheap-bench"
VERSION = 1
_MAX_FILE_BYTES = 64 << 20

Metric = Literal["seconds", "peak_bytes", "page_faults"]

# What a measurement of each part must hold: its own fields, and notes.
_PARTS = {
    "": (),
    "speed": ("steps",),
    "memory": ("steps", "live", "held", "driver"),
    "tight": ("outcome",),
    "paging": ("steps", "live"),
    "overflow": ("outcome", "written", "card", "spilled"),
    "scaling": ("steps",),
}
_ONLY_FOR_PARTS = ("part", "steps", "outcome")


@dataclass(frozen=True)
class Measurement:
    """One run of one case. With `per_call`, `seconds` is for one call and nothing else is set."""

    case: str
    peer: str
    seconds: float
    per_call: bool = False
    peak_bytes: int | None = None
    page_faults: int | None = None
    digest: str | None = None
    notes: dict[str, float] = field(default_factory=dict)
    part: str = ""  # Which table it is for, unless it is a whole run's or one call's time.
    steps: list[float] = field(default_factory=list)
    outcome: str = ""

    def __post_init__(self) -> None:
        for name in ("case", "peer", "part", "outcome"):
            expect(str, name, getattr(self, name))
        expect(str, "digest", self.digest or "")
        expect(bool, "per_call", self.per_call)
        if self.part not in _PARTS:
            raise ValueError(f"'part' is {self.part!r}, which is no part of a benchmark")
        expect_figures("seconds", [self.seconds])
        expect_figures("peak_bytes", [self.peak_bytes or 0])
        expect_figures("page_faults", [self.page_faults or 0])
        expect_figures("steps", self.steps)
        for name, note in expect(dict, "notes", self.notes).items():
            expect_figures(name, [note], least=-math.inf)
        for name in _PARTS[self.part]:
            if not (getattr(self, name) if name in _ONLY_FOR_PARTS else name in self.notes):
                raise KeyError(name)


@dataclass(frozen=True)
class Failure:
    workload: str
    peer: str
    reason: str


@dataclass
class Results:
    setup: dict[str, str]
    peers: list[str]
    missing_peers: dict[str, str] = field(default_factory=dict)
    measurements: list[Measurement] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    @property
    def stock(self) -> str:
        return CUDA_STOCK if CUDA_STOCK in self.peers else STOCK

    def cases(self, *, per_call: bool) -> list[str]:
        runs = (m for m in self.measurements if m.per_call == per_call and not m.part)
        return list(dict.fromkeys(m.case for m in runs))

    def hashed_cases(self) -> list[str]:
        return [*self.cases(per_call=False), *self.part("memory")]

    def part(self, name: str) -> dict[str, dict[str, list[Measurement]]]:
        """Its runs, by case and then by peer."""
        rows: dict[str, dict[str, list[Measurement]]] = {}
        for run in self.measurements:
            if run.part == name:
                rows.setdefault(run.case, {}).setdefault(run.peer, []).append(run)
        return rows

    def values(self, case: str, peer: str, metric: Metric) -> list[float]:
        values = (getattr(m, metric) for m in self._runs(case, peer))
        return [value for value in values if value is not None]

    def median(self, case: str, peer: str, metric: Metric) -> float | None:
        values = self.values(case, peer, metric)
        return statistics.median(values) if values else None

    def ratio(self, case: str, peer: str, reference: str, metric: Metric) -> float | None:
        own, other = self.median(case, peer, metric), self.median(case, reference, metric)
        return own / other if own and other else None

    def digests(self, case: str, peer: str) -> set[str]:
        return {m.digest for m in self._runs(case, peer) if m.digest}

    def differing_from_stock(self) -> list[tuple[str, str]]:
        """Each case and peer with another result, where stock always gives the same one."""
        return [
            (case, peer)
            for case in self.hashed_cases()
            if len(expected := self.digests(case, self.stock)) == 1
            for peer in self.peers
            if self.digests(case, peer) - expected
        ]

    def is_sound(self) -> bool:
        is_wrong = any(m.outcome in ("DIFFERENT", "WRONG") for m in self.measurements)
        return not (is_wrong or self.failures or self.differing_from_stock())

    def to_json(self) -> str:
        def fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {name: value for name, value in pairs if value or name not in _ONLY_FOR_PARTS}

        document = {"format": FORMAT, "version": VERSION, **asdict(self, dict_factory=fields)}
        return json.dumps(document, indent=1) + "\n"

    def _runs(self, case: str, peer: str) -> Iterable[Measurement]:
        return (m for m in self.measurements if m.case == case and m.peer == peer)


def geometric_mean(ratios: Iterable[float | None]) -> float | None:
    """None when any is missing, since a mean over fewer cases would not compare."""
    logarithms = [math.log(ratio) if ratio else math.nan for ratio in ratios]
    mean = statistics.fmean(logarithms or [math.nan])
    return None if math.isnan(mean) else math.exp(mean)


def load(path: Path) -> Results:
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
        if len(text) > _MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {_MAX_FILE_BYTES >> 20} MiB")
        return _from_document(json.loads(text))
    except KeyError as error:
        raise ValueError(f"cannot load {path}: it has no {error} entry") from error
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"cannot load {path}: {error}") from error


def _from_document(document: Any) -> Results:
    if not isinstance(document, dict) or document.get("format") not in (FORMAT, cuda_format.FORMAT):
        raise ValueError(f"it does not hold benchmark results, as its 'format' is not {FORMAT!r}")
    if document["version"] != VERSION:
        raise ValueError(
            f"it has version {document['version']!r}, and this reads version {VERSION}"
        )
    if document["format"] == cuda_format.FORMAT:
        document = cuda_format.convert(document)
    setup, missing = (expect(dict, name, document[name]) for name in ("setup", "missing_peers"))
    peers, runs, failures = (
        expect(list, name, document[name]) for name in ("peers", "measurements", "failures")
    )
    return Results(
        setup,
        [expect(str, "peers", peer) for peer in peers],
        missing,
        [from_fields(Measurement, "measurements", entry) for entry in runs],
        [from_fields(Failure, "failures", entry) for entry in failures],
    )
