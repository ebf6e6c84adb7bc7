"""Makes a program from a seed. It is plain data, and the same on every allocator."""

import math
import random
from dataclasses import dataclass
from typing import Literal

KIB, MIB = 1 << 10, 1 << 20
# What a program may have reserved at once, and its largest block, at scale 1.
MOST_RESERVED = 1024 * MIB
LARGEST = 256 * MIB
STEPS = 60

Library = Literal["torch", "numpy"]
Fill = Literal["dense", "zeros", "untouched", "rows", "prefix"]
_SPARSE: tuple[Fill, ...] = ("zeros", "untouched", "rows", "prefix")


@dataclass(frozen=True)
class Make:
    """`count` blocks of one size, as the group `name`."""

    name: int
    library: Library
    fill: Fill
    size: int
    count: int
    # Of each row, or of the block, one part in this many is written.
    parts: int
    row: int
    # Whether all are made before any is written.
    is_written_late: bool


@dataclass(frozen=True)
class Compute:
    """Operators on a dense group, with their temporaries, whose results replace it."""

    name: int
    rounds: int


@dataclass(frozen=True)
class Grow:
    """Doubles each block of a dense group in steps: an array in place, a tensor by joining."""

    name: int
    steps: int


@dataclass(frozen=True)
class Thin:
    """Keeps one block in every so many."""

    name: int
    every: int


@dataclass(frozen=True)
class Free:
    name: int


@dataclass(frozen=True)
class Text:
    """A string that no allocator of tensors sees, made and dropped."""

    size: int


@dataclass(frozen=True)
class Idle:
    pass


@dataclass(frozen=True)
class Fork:
    """A child reads everything, overwrites a group, and allocates."""

    name: int


Step = Make | Compute | Grow | Thin | Free | Text | Idle | Fork


@dataclass(frozen=True)
class Program:
    serves_numpy: bool
    steps: list[Step]


@dataclass
class _Group:
    size: int
    count: int
    is_dense: bool


def generate(seed: int, scale: float = 1) -> Program:
    """`scale` multiplies the bounds on sizes."""
    rng = random.Random(seed)
    serves_numpy = rng.random() < 0.5
    sparse_share, numpy_share = rng.choice([0, 0.1, 0.3, 0.6]), rng.choice([0, 0.3, 0.7])
    budget, largest = int(MOST_RESERVED * scale), max(int(LARGEST * scale), 2 * MIB)
    groups: dict[int, _Group] = {}
    steps: list[Step] = []

    def between(low: int, high: int) -> int:
        """As many in each power of two, in whole elements."""
        return int(math.exp(rng.uniform(math.log(low), math.log(high)))) // 8 * 8

    def make_room(size: int, keep: int | None = None) -> None:
        while sum(each.size * each.count for each in groups.values()) + size > budget:
            if not (others := [name for name in groups if name != keep]):
                return
            steps.append(Free(victim := rng.choice(others)))
            del groups[victim]

    def make(name: int) -> Make:
        total = between(largest // 64, largest)
        size = rng.choice([total, total, between(MIB, largest), between(4 * KIB, MIB)])
        count = max(1, min(total // size, 10_000))
        fill = rng.choice(_SPARSE) if rng.random() < sparse_share else "dense"
        make_room(size * count)
        groups[name] = _Group(size, count, fill == "dense")
        library: Library = "numpy" if rng.random() < numpy_share else "torch"
        parts, row = rng.choice([4, 16, 128]), between(16 * KIB, 8 * MIB)
        return Make(name, library, fill, size, count, parts, row, rng.random() < 0.3)

    kinds = {Make: 45, Free: 20, Compute: 15, Thin: 6, Grow: 4, Text: 5, Idle: 2, Fork: 3}
    for number in range(STEPS):
        (kind,) = rng.choices(list(kinds), list(kinds.values()))
        names = [
            name
            for name, group in groups.items()
            if (group.is_dense or kind not in (Compute, Grow)) and (group.count > 1 or kind != Thin)
        ]
        step: Step
        if kind is Text:
            make_room(size := between(largest // 64, largest))
            step = Text(size)
        elif kind is Idle:
            step = Idle()
        elif kind is Make or not names:
            step = make(number)
        else:
            group = groups[name := rng.choice(names)]
            if kind is Free:
                del groups[name]
                step = Free(name)
            elif kind is Thin:
                step = Thin(name, every := rng.choice([2, 10, 100]))
                group.count = -(-group.count // every)
            elif kind is Fork:
                step = Fork(name)
            elif kind is Grow and group.size * group.count <= largest // 2:
                make_room(group.size * (group.count + 2), keep=name)
                group.size *= 2
                step = Grow(name, rng.choice([1, 4, 16]))
            else:
                make_room(2 * group.size, keep=name)
                step = Compute(name, rng.randint(1, 3))
        steps.append(step)
    return Program(serves_numpy, steps)
