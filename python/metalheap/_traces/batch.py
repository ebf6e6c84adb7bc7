"""Tells the blocks whose size depends on the batch from those that the model fixes."""

import numpy as np
from numpy.typing import NDArray

from metalheap._sizes import format_size
from metalheap._traces.blocks import BLOCK, Blocks, Handovers, Integers, Tracker
from metalheap._traces.events import Events, Trace, TraceError
from metalheap._traces.schema import Op

_MODEL_ROLES = ("weight", "gradient", "optimiser state")

# As shares of the trace's requests. With three steps or more, the model's blocks live longer than
# the first, and a step's blocks less than the second.
_LASTING, _PASSING = 1 / 2, 1 / 3
# Lifetimes tell nothing if more bytes than this, over those that last, fall between the two.
_MOST_IN_DOUBT = 0.1


class BatchSizes:
    """Reads the trace once. `method` says what it went by."""

    def __init__(self, trace: Trace) -> None:
        self._handovers = Handovers()
        lasting, sizes_by_owner = self._survey(trace)
        self._lasting = lasting["number"]
        self._model = _owners_in(trace, *_MODEL_ROLES)
        self._activations = _owners_in(trace, "activation")
        of_model = [size for owner, size in sizes_by_owner if owner in self._model]
        self._sizes = np.union1d(np.array(of_model, np.int64), lasting["bytes"])

        signs = ["the blocks recorded as weights, gradients or optimiser state"] * bool(of_model)
        if len(lasting):
            total = format_size(float(lasting["bytes"].sum(dtype=float)))
            signs.append(f"the {total} that lives for half of the trace or more")
        if not signs:
            cause = (
                "--batch-scale cannot tell the weights from what depends on the batch here. Record "
                "three steps or more, or use `metalheap run --explain --record`; --scale scales all"
            )
            raise TraceError(trace.path, cause)
        doubt = "unless it is an activation" if self._activations else "even an activation"
        self.method = (
            f"Left alone are {', '.join(signs)}, and any block of the same size as one of those, "
            f"{doubt}. The rest is taken to be in proportion to the batch."
        )

    def are_fixed(self, events: Events, blocks: Blocks) -> NDArray[np.bool_]:
        """For each request, granted or failed. The rows of other events mean nothing."""
        is_granted = events["op"] == Op.ALLOC
        owners = np.where(is_granted, self._handovers.last_owners(blocks), events["owner"])
        is_lookalike = np.isin(events["bytes"], self._sizes)
        is_lookalike &= ~np.isin(owners, list(self._activations))
        is_known = np.isin(owners, list(self._model)) | np.isin(blocks["number"], self._lasting)
        return np.logical_or(is_known, is_lookalike)

    def _survey(self, trace: Trace) -> tuple[Blocks, set[tuple[int, int]]]:
        """Returns the blocks that last, if that is a clear class, and each owner's sizes."""
        tracker, requests = Tracker(), 0
        old, lives = np.empty(0, BLOCK), np.empty(0, np.int64)
        sizes_by_owner: set[tuple[int, int]] = set()
        for events in trace.batches():
            blocks = tracker.follow(events)
            self._handovers.add(events, blocks)
            is_owned = (events["owner"] > 0) & (blocks["number"] >= 0)
            sizes_by_owner.update(
                zip(
                    events["owner"][is_owned].tolist(),
                    blocks["bytes"][is_owned].tolist(),
                    strict=True,
                )
            )
            clock = requests + np.cumsum(events["op"] == Op.ALLOC)
            requests += int((events["op"] == Op.ALLOC).sum())
            is_free = (events["op"] == Op.FREE) & (blocks["number"] >= 0)
            old = np.concatenate([old, blocks[is_free]])
            lives = np.concatenate([lives, (clock - blocks["number"])[is_free]])
            is_old = lives >= _PASSING * requests
            old, lives = old[is_old], lives[is_old]
        live = tracker.live()
        old, lives = np.concatenate([old, live]), np.concatenate([lives, requests - live["number"]])
        return _clearly_lasting(old, lives, requests), sizes_by_owner


def _clearly_lasting(blocks: Blocks, lives: Integers, requests: int) -> Blocks:
    lasting = blocks[lives >= _LASTING * requests]
    in_doubt = blocks[(lives >= _PASSING * requests) & (lives < _LASTING * requests)]
    bound = _MOST_IN_DOUBT * lasting["bytes"].sum(dtype=float)
    return lasting if in_doubt["bytes"].sum(dtype=float) <= bound else lasting[:0]


def _owners_in(trace: Trace, *roles: str) -> set[int]:
    return {number for number, owner in trace.owners.items() if owner.role in roles}
