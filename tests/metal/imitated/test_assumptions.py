"""Each of the doctor's checks of Metal fails on a GPU that breaks its assumption."""

import gc
import re

import pytest
import torch

import metalheap
from metalheap._doctor import assumptions
from support import ROOT, eventually

BREAKS = {
    "separate_placements": ("ignoresOffsets", "lost their bytes"),
    "ordered_reuse": ("reordersOperations", "an earlier or a later use"),
    "retained_in_flight": ("retainsNothing", "looked idle"),
    "released_when_done": ("releasesLate", "still retained"),
    "heaps_come_back": ("keepsHeaps", "lowered Metal's count by 0"),
    "completion_handlers": ("hidesStatus", "no completion handler"),
    "early_commits": ("runsOnlyWhenAwaited", "brought no memory back"),
    "failure_at_synchronize": ("", "did not raise"),
    "paging_by_operator": ("wiresEverything", "did not run"),
    "loud_failure": ("hidesFailures", "wrong bytes, with no error"),
}
CHECKS = [*assumptions.CHECKS, *assumptions.BEYOND_RAM]


def is_clean():
    gc.collect()
    try:
        torch.mps.empty_cache()
    except RuntimeError:
        return False
    return metalheap.stats("mps").held == 0


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_a_broken_assumption_is_found(check, gpu, monkeypatch):
    flaw, complaint = BREAKS[check.__name__]
    install = metalheap.install
    if check is assumptions.failure_at_synchronize:
        monkeypatch.setenv("METAL_STAND_IN_DROPS_FAILURES", "1")

    def install_then_break(*arguments, **settings):
        """Some flaws would fail install()'s own trial, and one matters only to that."""
        gpu(flaw=flaw * (flaw == "hidesStatus"))
        install(*arguments, **settings)
        torch.mps.synchronize()
        gpu(flaw=flaw)
        torch.mps.synchronize()

    monkeypatch.setattr(metalheap, "install", install_then_break)
    with pytest.raises((AssertionError, RuntimeError), match=complaint):
        check("metal")
    gpu()
    install("mps")
    assert eventually(is_clean)
    metalheap.uninstall("mps")


def test_the_manual_lists_every_check():
    listed = re.findall(
        r"^\| `([a-z ]+)` \|", (ROOT / "docs/internals/metal.md").read_text(), re.MULTILINE
    )
    assert {check.__name__.replace("_", " ") for check in CHECKS} <= set(listed)
