"""Every Python that the tests start runs this first."""

import gc

# At the usual threshold, the collector takes a quarter of the time that importing torch does.
gc.set_threshold(100_000)
