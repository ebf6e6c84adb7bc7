"""`metalheap.explain()`: who holds a device's memory."""

from __future__ import annotations

import dataclasses
import linecache
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from metalheap import _native
from metalheap._explain import advice, watching
from metalheap._explain.module_names import largest_part
from metalheap._explain.owners import describe
from metalheap._explain.tables import Table, as_html, as_text
from metalheap._explain.tracebacks import describe_kept_traceback
from metalheap._install import allocator_for, device_of
from metalheap._sizes import format_size
from metalheap._stats import Stats, read_stats
from metalheap._text import shortened
from metalheap._torch import Device
from metalheap._torch.recompute import replays_of

Row: TypeAlias = dict[str, Any]

_HOW_TO_TURN_ON = (
    "To see the lines that hold it, call metalheap.install(explain=True) before the model is "
    "built, set METALHEAP_EXPLAIN=1, or start the program with `metalheap run --explain`."
)
_FIGURES = ("bytes", "blocks", "peak_bytes", "peak_blocks", "growth", "since_mark")
_DETAILS = ("role", "operator", "module")
_LINES_SHOWN = 8
_WIDEST_MARK = 12


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """Prints as tables, and draws them in a notebook."""

    stats: Stats
    rows: list[Row]
    """One for each owner, from the likeliest cause. Empty while `explain` is off."""
    is_on: bool
    mark: str | None
    """The latest, which `since_mark` counts from."""
    kept_traceback: str = ""
    """Says so if an earlier error holds much of the memory."""
    peak_dropped: int = 0
    """The most that has been dropped to be recomputed, which no other figure counts."""

    def by(self, field: str) -> list[Row]:
        """Add up the rows by place, module, operator or role."""
        if field not in ("place", *_DETAILS):
            raise ValueError(f"rows add up by place, module, operator or role, not by {field!r}")
        key = "full_place" if field == "place" else field
        totals = [{field: group[0][field], **_total(group)} for group in _grouped(self.rows, key)]
        return sorted(totals, key=_likeliest_first)

    def __repr__(self) -> str:
        return as_text(self._lead(), self._tables())

    def _repr_html_(self) -> str:
        return as_html(self._lead(), self._tables())

    def _lead(self) -> list[str]:
        figures = ", ".join(
            f"{name.replace('_', ' ')} {format_size(getattr(self.stats, name))}"
            for name in ("live", "peak_live", "held", "limit")
        )
        totals = [f"Memory: {figures}.", *filter(None, [self.kept_traceback])]
        if self.peak_dropped:
            totals.append(
                f"Up to {format_size(self.peak_dropped)} more was dropped at the limit, to be "
                "recomputed. It is not counted here."
            )
        if not self.is_on:
            return [*totals, _HOW_TO_TURN_ON]
        growing = [line for line in self.by("place") if line["growth"]]
        if not growing:
            return ["Nothing keeps growing.", *totals]
        place, size = growing[0]["place"] or "an unknown line", format_size(growing[0]["growth"])
        role, operator, _ = _largest(_grouped(self.rows, "full_place")[0], "growth")
        where = " in shared memory" * (role == advice.SHARED)
        headline = f"What {place} makes keeps growing{where}: {size} so far."
        return [headline, advice.for_growth(role, operator), *totals]

    def _tables(self) -> list[Table]:
        growth = {"Growth": _size("growth"), "Blocks": _count("blocks")}
        now = {"Size": _size("bytes"), "Blocks": _count("blocks")}
        peak = {"Size": _size("peak_bytes"), "Blocks": _count("peak_blocks")}
        roles = {"Now": _size("bytes"), "At the peak": _size("peak_bytes")}
        if self.mark is not None:
            since = {f"Since {shortened(self.mark, _WIDEST_MARK)}": _change}
            growth, now, roles = growth | since, now | since, roles | since
        by_role = sorted(self.by("role"), key=lambda row: -row["peak_bytes"])
        role_rows = [[row["role"], *(cell(row) for cell in roles.values())] for row in by_role]
        tables = [
            self._by_line("What keeps growing", "growth", growth),
            self._by_line("The largest holders now", "bytes", now),
            self._by_line("The largest holders at the peak", "peak_bytes", peak),
            Table("By role", ["Role", *roles], role_rows, len(roles)),
        ]
        return [table for table in tables if table.rows]

    def _by_line(self, title: str, figure: str, columns: dict[str, Callable[[Row], str]]) -> Table:
        groups = _grouped((row for row in self.rows if row[figure]), "full_place")
        groups.sort(key=lambda group: -_total(group)[figure])
        rows = [
            [
                group[0]["place"] or "unknown",
                *(cell(_total(group)) for cell in columns.values()),
                *_largest(group, figure),
            ]
            for group in groups[:_LINES_SHOWN]
        ]
        if rest := [row for group in groups[_LINES_SHOWN:] for row in group]:
            figures = [cell(_total(rest)) for cell in columns.values()]
            rows.append([f"{len(groups) - _LINES_SHOWN} more", *figures, "", "", ""])
        header = ["Line", *columns, "Role", "Operator", "Module"]
        code = [_code_at(group[0]["full_place"]) for group in groups[:_LINES_SHOWN]]
        return Table(title, header, rows, len(columns), code)


def explain(device: Device | None = None) -> Explanation:
    """Say what keeps growing, and which lines hold the most memory now and at the peak.

    The default device is the accelerator, or else the CPU. Lines are known only with
    `install(explain=True)`.
    """
    return explain_allocator(allocator_for(device))


def explain_allocator(allocator: _native.NativeAllocator, *, at_exit: bool = False) -> Explanation:
    """At exit, the peak is that of the whole run, and growth counts even if it has been freed."""
    watching.assign_roles()
    is_on = watching.is_on(allocator)
    mark = watching.latest_mark() if is_on else None
    rows = []
    for holder in _native.holders(allocator) + _shared_holders(allocator, is_on):
        peak = "highest_peak" if at_exit else "peak"
        recent = holder["recent_growth"] if at_exit and not holder["growth"] else 0
        owner = describe(holder["owner"])
        row = {
            **{name: getattr(owner, name) for name in ("place", "stack", *_DETAILS)},
            **{name: holder[name] for name in ("full_place", "bytes", "blocks")},
            "peak_bytes": holder[f"{peak}_bytes"],
            "peak_blocks": holder[f"{peak}_blocks"],
            "growth": max(recent, holder["highest_peak_bytes"]) if recent else holder["growth"],
            "since_mark": 0 if mark is None else holder["bytes"] - holder["mark_bytes"],
        }
        if any(row[figure] for figure in _FIGURES):
            rows.append(row)
    lines = {group[0]["full_place"]: _total(group) for group in _grouped(rows, "full_place")}
    rows.sort(key=lambda row: (_likeliest_first(lines[row["full_place"]]), _likeliest_first(row)))
    traceback = "" if at_exit else describe_kept_traceback()
    dropped = replays_of(allocator).peak_dropped_bytes
    return Explanation(read_stats(allocator), rows, is_on, mark, traceback, dropped)


def _shared_holders(allocator: _native.NativeAllocator, is_on: bool) -> list[Row]:
    """They are no part of the allocator's peak. A GPU's rows have them only if they grow."""
    is_host = is_on and device_of(allocator) == "host"
    no_peak = {
        f"{peak}_{unit}": 0 for peak in ("peak", "highest_peak") for unit in ("bytes", "blocks")
    }
    return [
        holder | no_peak
        for holder in watching.shared_holders()
        if is_host or (is_on and (holder["growth"] or holder["recent_growth"]))
    ]


def _likeliest_first(row: Row) -> tuple[int, ...]:
    return -row["growth"], -row["bytes"], -row["peak_bytes"]


def _grouped(rows: Iterable[Row], field: str) -> list[list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[field], []).append(row)
    return list(groups.values())


def _total(rows: list[Row]) -> Row:
    return {figure: sum(row[figure] for row in rows) for figure in _FIGURES}


def _largest(rows: list[Row], figure: str) -> tuple[str, str, str]:
    return largest_part((row["role"], row["operator"], row["module"], row[figure]) for row in rows)


def _code_at(full_place: str) -> str:
    file, _, line = full_place.rpartition(":")
    return linecache.getline(file, int(line)).strip() if file else ""


def _size(figure: str) -> Callable[[Row], str]:
    return lambda row: format_size(row[figure])


def _count(figure: str) -> Callable[[Row], str]:
    return lambda row: f"{row[figure]:,}"


def _change(row: Row) -> str:
    return ("+" if row["since_mark"] > 0 else "") + format_size(row["since_mark"])
