"""One name for the modules that differ only in their numbers: `layers.*.self_attn`."""

from collections import Counter, defaultdict
from collections.abc import Iterable


def patterns_of(names: Iterable[str]) -> dict[str, str]:
    """Return each name's pattern. A number that all of its kind share stays."""
    kinds: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for name in names:
        kinds[tuple("*" if part.isdecimal() else part for part in name.split("."))].add(name)
    patterns: dict[str, str] = {}
    for kind in kinds.values():
        columns = zip(*(name.split(".") for name in kind), strict=True)
        pattern = ".".join(parts[0] if len(set(parts)) == 1 else "*" for parts in columns)
        patterns |= dict.fromkeys(kind, pattern)
    return patterns


def largest_part(parts: Iterable[tuple[str, str, str, int]]) -> tuple[str, str, str]:
    """Take roles, operators and modules with their bytes, and return the three that hold most."""
    parts = list(parts)
    patterns = patterns_of(module for _, _, module, _ in parts)
    sizes: Counter[tuple[str, str, str]] = Counter()
    for role, operator, module, size in parts:
        sizes[role, operator, patterns[module]] += size
    role, operator, pattern = max(sizes, key=sizes.__getitem__, default=("", "", ""))
    # The pattern may cover modules that have no share in this part.
    own = [each[2] for each in parts if (*each[:2], patterns[each[2]]) == (role, operator, pattern)]
    return role, operator, patterns_of(own)[own[0]] if own else ""
