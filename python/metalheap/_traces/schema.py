"""The vocabulary of metalheap's own trace format."""

import enum
from typing import NamedTuple

FORMAT_VERSION = 2
COLUMNS = ("op", "id", "bytes", "stream", "microseconds", "owner", "name")
COLUMNS_BY_VERSION = {"1": COLUMNS[:5], "2": COLUMNS}
MISSING = -1


class Op(enum.IntEnum):
    """The values up to READ are the C interface's MH_EVENT_*. cpp/python/trace.h has the next."""

    ALLOC = 0
    FREE = 1
    PURGE = 2
    FLUSH = 3
    MODE = 4
    HELD = 5
    IN_FLIGHT = 6
    SPILLED = 7
    OOM = 8
    LIMIT = 9
    OWNER = 10
    MARK = 11
    OPERATOR = 12
    READ = 13
    WRITE = 14
    OUTSIDE = 15
    END = 16
    # These give names to numbers, and may come before or after the rows that use them.
    LABEL = 17
    PLACE = 18
    MODULE = 19
    MADE_BY = 20
    ROLE = 21


OP_NAMES = [op.name.lower() for op in Op]

# By MH_LIMIT_*.
LIMIT_NAMES = ["device", "memory_limit", "hard_limit", "spill_limit", "max_buffer_length"]

# The number of a mark that only ends a step.
STEP_END = 0

# Names of `outside` rows that are no kind of their own, but tell more about one.
MAPPED_WEIGHTS, SHARED_GROWTH = "mapped weights", "shared growth"
# And of one for the most that the process has had dropped, to be recomputed.
DROPPED = "dropped"


class Owner(NamedTuple):
    """What a trace knows of a block's maker. An empty field is unknown."""

    place: str = ""
    module: str = ""
    operator: str = ""
    role: str = ""


OWNER_FIELDS = {Op.PLACE: "place", Op.MODULE: "module", Op.MADE_BY: "operator", Op.ROLE: "role"}
