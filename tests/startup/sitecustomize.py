"""Every Python that the tests start runs this first."""

import gc
import sys

# At the usual threshold, the collector takes a quarter of the time that importing torch does.
gc.set_threshold(100_000)


def _set_torch_aside(phase, _, modules=sys.modules, freeze=gc.freeze):
    """Or each later collection would walk all of it, and there are several at exit."""
    if phase == "start" and getattr(
        getattr(modules.get("torch"), "__spec__", None), "_initializing", False
    ):
        freeze()


gc.callbacks.append(_set_torch_aside)
