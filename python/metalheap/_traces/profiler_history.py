"""Turns one device's memory events in a profiler trace into a trace's own."""

import array
from collections import defaultdict

import numpy as np

from metalheap._traces.events import EVENT, Events
from metalheap._traces.profiler_scopes import Scope
from metalheap._traces.schema import MISSING, Op, Owner

_CHANGE_FIELDS = ("event", "thread", "kind", "index", "is_failure", "address", "bytes")
CHANGE = np.dtype([(name, np.int64) for name in (*_CHANGE_FIELDS, "allocated", "reserved")])

OLDER = Owner("(made before the profile began)")


class History:
    """One device's events. Blocks older than the profile count as live from its start."""

    def __init__(self, start: float) -> None:
        self.owners: dict[Owner, int] = {}
        self.steps: list[str] = []
        self._start, self._time, self._event = start, 0, 0
        self._values, self._older = array.array("q"), array.array("q")
        self._live: dict[int, int] = {}
        self._live_by_size: dict[int, list[int]] = defaultdict(list)
        """Those that came with no address, as all do from older profilers."""
        self._blocks = 0
        self._unseen: int | None = None
        """The bytes of older blocks that no free has shown."""
        self._held = self._first_held = 0
        self._of_backward: dict[int, Scope] = {}
        self._of_optimiser: dict[int, Scope] = {}
        self._optimiser_end = 0.0

    def events(self) -> Events:
        self._adopt(self._of_optimiser, "optimiser state")
        if self._unseen:
            self._add_older(self._unseen)
        held = array.array("q", [0, Op.HELD, MISSING, self._first_held, 0, 0, MISSING, MISSING])
        return np.frombuffer(held * bool(self._first_held) + self._older + self._values, EVENT)

    def mark(self, name: str, time: float) -> None:
        self.steps.append(name)
        self._advance(time)
        self._add(Op.MARK, size=len(self.steps))

    def begin_optimiser_step(self, end: float) -> None:
        """What the backward pass has left for it are the gradients."""
        self._adopt(self._of_backward, "gradient")
        self._optimiser_end = end

    def change(self, change: np.void, time: float, scope: Scope) -> None:
        self._event, _, _, _, is_failure, address, size, allocated, reserved = change.item()
        self._advance(time)
        if time > self._optimiser_end:
            self._adopt(self._of_optimiser, "optimiser state")
        if self._unseen is None:
            self._unseen = max(allocated - (0 if is_failure else size), 0)
            self._held = self._first_held = max(reserved, 0)
        if reserved != self._held and reserved >= 0 and self._first_held:
            self._held = reserved
            self._add(Op.HELD, size=reserved)
        role = "activation" if scope.phase == "forward" and scope.module else ""
        if is_failure:
            self._add(Op.OOM, size=size, owner=self._number(scope.owner(role)))
        elif size > 0:
            self._blocks = block = self._blocks + 1
            if address:
                # A thread that is not profiled may have freed what was there.
                self._free(self._live.get(address))
                self._live[address] = block
            else:
                self._live_by_size[size].append(block)
            self._add(Op.ALLOC, block, size, self._number(scope.owner(role)))
            if scope.phase in ("backward", "optimiser"):
                waiting = self._of_backward if scope.phase == "backward" else self._of_optimiser
                waiting[block] = scope
        elif size < 0:
            freed = self._live.pop(address, None) if address else self._latest_of(-size)
            if not freed:
                self._unseen = max(self._unseen + size, 0)
            self._free(freed or self._add_older(-size))

    def _latest_of(self, size: int) -> int | None:
        """It may be another line's block than the one that was freed, but the total is the same."""
        blocks = self._live_by_size.get(size)
        return blocks.pop() if blocks else None

    def _free(self, block: int | None) -> None:
        if block:
            self._of_backward.pop(block, None)
            self._of_optimiser.pop(block, None)
            self._add(Op.FREE, block)

    def _adopt(self, blocks: dict[int, Scope], role: str) -> None:
        for block, scope in blocks.items():
            self._add(Op.OWNER, block, owner=self._number(scope.owner(role)))
        blocks.clear()

    def _add_older(self, size: int) -> int:
        self._blocks += 1
        self._older.extend((0, Op.ALLOC, self._blocks, size, 0, 0, self._number(OLDER), MISSING))
        return self._blocks

    def _number(self, owner: Owner) -> int:
        return self.owners.setdefault(owner, len(self.owners) + 1) if any(owner) else MISSING

    def _advance(self, time: float) -> None:
        self._time = max(self._time, int(time - self._start))

    def _add(self, op: Op, block: int = MISSING, size: int = MISSING, owner: int = MISSING) -> None:
        self._values.extend((self._event, op, block, size, 0, self._time, owner, MISSING))
