import pytest

import metalheap
from metalheap._install import allocator_for


@pytest.fixture
def explaining():
    metalheap.install("cpu", explain=True)
    metalheap.reset_peak_stats()
    yield
    allocator_for("cpu").validate()
    metalheap.uninstall()
