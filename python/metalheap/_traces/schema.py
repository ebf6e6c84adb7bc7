"""The vocabulary of metalheap's own trace format."""

import enum

FORMAT_VERSION = 1
COLUMNS = ("op", "id", "bytes", "stream", "microseconds")
MISSING = -1


class Op(enum.IntEnum):
    """The values up to SPILLED are the C interface's MH_EVENT_*."""

    ALLOC = 0
    FREE = 1
    PURGE = 2
    FLUSH = 3
    MODE = 4
    HELD = 5
    IN_FLIGHT = 6
    SPILLED = 7
    OOM = 8
    END = 9


OP_NAMES = [op.name.lower() for op in Op]
