import ctypes
import gc
import os
import sys
from pathlib import Path

import pytest

from metalheap import InstallError
from metalheap._native import NativeAllocator
from metalheap._torch.compiler import LIBRARY
from metalheap._torch.cuda_adapter import header_flags
from support import WERROR, build_once

STANDIN = Path(__file__).parent / "standin"


@pytest.fixture(scope="session")
def compile_cpp():
    """Compiles against NVIDIA's headers, and returns the file."""
    if sys.platform != "linux":
        pytest.skip("CUDA needs Linux")
    try:
        headers = header_flags("13")
    except InstallError as error:
        pytest.skip(str(error))

    def run(name, *arguments, link):
        options = ["-std=c++20", "-Wall", "-Wextra", *WERROR, *headers]
        return build_once(name, ["c++", *options, *arguments], link)

    return run


@pytest.fixture(scope="session")
def standin(compile_cpp):
    """The environment in which a process finds the stand-in driver."""
    sources, link = sorted(STANDIN.glob("*.cpp")), ["-shared", "-Wl,-soname,libcuda.so.1"]
    library = compile_cpp("libcuda.so.1", "-fPIC", *sources, link=link)
    return {"LD_LIBRARY_PATH": str(library.parent)}


class Driver:
    """Queues work on GPU 0, as a program that uses the allocator would."""

    def __init__(self, heap):
        self.heap = heap
        self.library = ctypes.CDLL("libcuda.so.1")
        self.is_standin = hasattr(self.library, "standin_calls")
        self.context = self.make("cuDevicePrimaryCtxRetain", 0)
        self.call("cuCtxPushCurrent_v2", self.context)
        self.declare(0)

    def declare(self, stream):
        """As the adapter does, if the run is to be like torch's."""
        if os.environ.get("METALHEAP_TEST_DECLARES_STREAMS"):
            words = map(ctypes.c_uint64, (self.heap.handle, stream))
            assert ctypes.CDLL(LIBRARY).mh_declare_stream(*words) == 0
        return stream

    def call(self, name, *arguments):
        words = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
        assert getattr(self.library, name)(*words) == 0, name

    def make(self, name, *arguments):
        result = ctypes.c_uint64()
        self.call(name, ctypes.byref(result), *arguments)
        return result.value

    def stream(self):
        return self.declare(self.make("cuStreamCreate", 1))

    def stall(self, stream, seconds=0.3):
        self.call("cuLaunchHostFunc", stream, ctypes.CDLL(None).usleep, int(seconds * 1e6))

    def fill(self, address, size, byte, stream=0):
        self.call("cuMemsetD8Async", address, byte, size, stream)

    def copy(self, target, source, size, stream=0):
        self.call("cuMemcpyDtoDAsync_v2", target, source, size, stream)

    def wait(self):
        self.call("cuCtxSynchronize")

    def holds(self, address, size, byte):
        self.wait()
        contents = ctypes.create_string_buffer(size)
        self.call("cuMemcpyDtoH_v2", contents, address, size)
        return contents.raw.count(byte) == size

    def free_bytes(self):
        return self.make("cuMemGetInfo_v2", ctypes.byref(ctypes.c_size_t()))

    def count(self, what, name=""):
        if not self.is_standin:
            pytest.skip("only the stand-in driver counts calls and makes them fail")
        return getattr(self.library, f"standin_{what}")(name.encode())


@pytest.fixture
def heap():
    """A heap on GPU 0, which the background thread leaves alone."""
    made = NativeAllocator("cuda")
    made.configure(idle_milliseconds=-1)
    yield made
    made.validate()


@pytest.fixture
def gpu(heap):
    gc.collect()  # Or an earlier test's heap could go while this one counts.
    driver = Driver(heap)
    yield driver
    driver.wait()
    driver.make("cuCtxPopCurrent_v2")
