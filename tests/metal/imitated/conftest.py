"""These tests steer the stand-ins, so they run only under test_on_stand_in.py."""

import ctypes
import gc
import os

import pytest
import torch  # noqa: F401

# Each test ends with a collection, which need not walk all of torch again.
gc.freeze()


@pytest.fixture
def stand_in():
    """The C entry points of the imitation of torch's MPS backend."""
    return ctypes.CDLL(os.environ["METAL_STAND_IN_BACKEND"])


@pytest.fixture
def gpu():
    """Sets how the imitation GPU behaves, until the next call or the end of the test."""

    def conduct(is_paused=False, microseconds_per_operation=0, microseconds_to_release=0, flaw=""):
        ctypes.CDLL(None).mh_stand_in_set_conduct(
            is_paused, microseconds_per_operation, microseconds_to_release, flaw.encode()
        )

    yield conduct
    conduct()
