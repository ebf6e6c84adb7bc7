import sys

import pytest
import torch

import metalheap


def test_off_a_mac_the_error_names_the_cause_and_the_cure(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(sys, "platform", "linux")
    with pytest.raises(metalheap.InstallError, match=r"needs a Mac.*linux.*Install on 'cpu'"):
        metalheap.install("mps")
