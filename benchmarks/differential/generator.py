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
# Each block that is mapped or shared takes a file.
MOST_FILES = 64
# The blocks that a thread writes during a fork.
BUSY_BLOCKS = 4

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
class Update:
    """Writes to a group in place."""

    name: int


@dataclass(frozen=True)
class Map:
    """Saves a dense group, replaces it with private mappings of those files, and updates them."""

    name: int


@dataclass(frozen=True)
class Share:
    """Moves a dense group to shared memory."""

    name: int


@dataclass(frozen=True)
class Fork:
    """The parent updates a group. Only then a child reads everything, writes, and allocates."""

    name: int
    # Of each block that a thread keeps writing meanwhile, or 0 for no thread.
    busy_size: int


Step = Make | Compute | Grow | Thin | Free | Text | Idle | Update | Map | Share | Fork


@dataclass(frozen=True)
class Program:
    serves_numpy: bool
    steps: list[Step]


@dataclass
class _Group:
    size: int
    count: int
    is_dense: bool
    is_in_files: bool = False

    def suits(self, kind: type) -> bool:
        if kind in (Map, Share):
            return self.is_dense and self.count <= MOST_FILES
        if kind is Grow:
            return self.is_dense and not self.is_in_files
        return (self.is_dense or kind is not Compute) and (self.count > 1 or kind is not Thin)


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

    kinds = {Make: 45, Free: 20, Compute: 15, Thin: 6, Grow: 4, Text: 5, Idle: 2}
    kinds |= {Fork: 5, Update: 4, Map: 4, Share: 3}
    for number in range(STEPS):
        (kind,) = rng.choices(list(kinds), list(kinds.values()))
        names = [name for name, group in groups.items() if group.suits(kind)]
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
                busy_size = rng.choice([0, between(largest // 256, largest // 16)])
                make_room(BUSY_BLOCKS * busy_size, keep=name)
                step = Fork(name, busy_size)
            elif kind is Update:
                step = Update(name)
            elif kind in (Map, Share):
                make_room(group.size, keep=name)
                group.is_in_files = True
                step = Map(name) if kind is Map else Share(name)
            elif kind is Grow and group.size * group.count <= largest // 2:
                make_room(group.size * (group.count + 2), keep=name)
                group.size *= 2
                step = Grow(name, rng.choice([1, 4, 16]))
            else:
                make_room(2 * group.size, keep=name)
                step = Compute(name, rng.randint(1, 3))
        steps.append(step)
    return Program(serves_numpy, steps)
