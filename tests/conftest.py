import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

import metalheap
from support import ROOT, present

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

KEPT = ("METALHEAP_CACHE_DIR", "METALHEAP_TEST", "METALHEAP_WERROR")
for variable in [name for name in os.environ if name.startswith("METALHEAP")]:
    if not variable.startswith(KEPT):
        del os.environ[variable]

os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests/startup")])
)
# Or torch's and NumPy's idle threads spin on the core that the other worker needs.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
# A shell starts a background job with Ctrl-C ignored, and programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold the time, as gzip's do, and every worker must find the same names."""
    return argname if isinstance(val, bytes) else None


def pytest_collection_finish():
    """Or every gc.collect() in a test walks all of torch."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Tests on a real GPU count its free memory, so there they run one at a time."""
    return 0 if present("metal", "cuda") else 2


@pytest.fixture(
    params=[*present("host", "metal", "cuda"), "virtual-host", "virtual-metal", "virtual-cuda"]
)
def device(request):
    """The name of each device that is present. Pick some with `-k`."""
    return request.param


@pytest.fixture
def make(device):
    """Makes allocators on that device, and checks their invariants when the test ends."""
    made = []

    def make_allocator(**options):
        kind, _, like = device.partition("-")
        made.append(metalheap.Allocator(kind, like=like or None, **options))
        return made[-1]

    yield make_allocator
    for allocator in made:
        allocator.validate()
