"""What a process says of its memory as it ends."""

import time
from pathlib import Path

from metalheap._install import installed_allocators
from metalheap._native import NativeAllocator
from metalheap._outside import by_kind
from metalheap._sizes import format_size
from metalheap._torch.foresight import moves_of, pins_of
from metalheap._torch.recompute import replays_of


class Summary:
    """Its times and its figures for the disk count from when it is made."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._earlier_traffic = _disk_traffic()

    def lines(self) -> list[str]:
        """Return none if no tensor was allocated."""
        lines = []
        for kind, allocators in installed_allocators().items():
            for index, allocator in enumerate(allocators):
                if allocator.stats()["allocations"]:
                    device = f"{kind}:{index}" if len(allocators) > 1 else kind
                    lines.append(f"{device}: {_peaks(allocator)}")
                    details = [
                        *_recomputing(kind, allocator),
                        *self._paging(kind, allocator),
                        _outside(allocator),
                    ]
                    lines += [f"  {line}" for line in details]
        return lines

    def _paging(self, kind: str, allocator: NativeAllocator) -> list[str]:
        stats, moves = allocator.stats(), moves_of(allocator)
        lines = []
        if spilled := stats["lifetime_peak_spilled"]:
            lines.append(f"paged up to {_size(spilled)} past the limit of {_size(stats['limit'])}")
        if moves.adopted:
            lines.append(f"paged {_size(moves.adopted)} of mapped files that the job wrote to")
        if moves.fetched or moves.written:
            waited = moves.waited_nanoseconds / 1e9
            share = waited / (time.monotonic() - self._began)
            lines.append(
                f"foresight moved {_size(moves.written)} out and {_size(moves.fetched)} in; the "
                f"job waited {waited:.1f} s for it ({share:.0%})"
            )
        if spilled and (pins := sorted(pins_of(allocator).items(), key=lambda pin: -pin[1])):
            lines += [f"could not move: {_size(size)} {reason}" for reason, size in pins]
        if lines and kind == "cpu":
            lines += self._disk()
            lines.append("top counts paged memory too, since it stays in RAM while there is room")
        return lines

    def _disk(self) -> list[str]:
        if not (self._earlier_traffic and (now := _disk_traffic())):
            return []
        read, written = (max(0, b - a) for a, b in zip(self._earlier_traffic, now, strict=True))
        return [f"the kernel counts {_size(read)} read from disk and {_size(written)} written"]


def _peaks(allocator: NativeAllocator) -> str:
    stats = allocator.stats()
    return (
        f"tensors peaked at {_size(stats['lifetime_peak_live'])}, in "
        f"{_size(stats['lifetime_peak_held'])} held ({stats['allocations']:,} allocations)"
    )


def _recomputing(kind: str, allocator: NativeAllocator) -> list[str]:
    replays = replays_of(allocator)
    if not replays.count:
        return []
    # A GPU is never timed, as that would make it wait.
    share = f"{'' if kind == 'cpu' else 'about '}{replays.share_of_time:.0%}"
    return [
        f"recomputed {_size(replays.bytes_per_step)} a step ({share} of the time) to stay within "
        f"the limit of {_size(allocator.stats()['limit'])}"
    ]


def _outside(allocator: NativeAllocator) -> str:
    kinds = by_kind(allocator)
    parts = [f"{kind} {_size(size)}" for kind, size in kinds.items() if size]
    detail = f" ({', '.join(parts)})" if len(parts) > 1 else ""
    return f"other memory: {_size(sum(kinds.values()))}{detail}"


def _disk_traffic() -> tuple[int, int] | None:
    """The bytes read and written, on Linux. A write counts from when its page is changed, unless
    the page is then discarded in time."""
    try:
        rows = (line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
        counts = {name: int(count) for name, count in rows}
        return counts["read_bytes"], counts["write_bytes"] - counts["cancelled_write_bytes"]
    except (OSError, KeyError, ValueError):
        return None


def _size(count: int) -> str:
    return format_size(count).replace(".00 ", " ")
