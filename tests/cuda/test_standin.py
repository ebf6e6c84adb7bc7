"""Runs the device, the contract suite and the adapter on a strict stand-in for the driver."""

import re
import subprocess
from pathlib import Path

import pytest

from metalheap._torch.compiler import PACKAGE
from support import ROOT, checked, run_pytest, run_python

HERE = Path(__file__).parent


def test_device(standin):
    run_pytest("tests/cuda/test_device.py", env=standin, at_least=35)


def test_device_as_a_drop_in(standin):
    run_pytest("tests/cuda/test_device_drop_in.py", env=standin, at_least=9)


def test_contract(standin):
    run_pytest("tests/contract", "-k", "cuda and not virtual", env=standin, at_least=36)


@pytest.fixture
def older_driver(standin, tmp_path):
    """One that cannot fence all streams at once."""
    library = Path(standin["LD_LIBRARY_PATH"], "libcuda.so.1").read_bytes()
    (tmp_path / "libcuda.so.1").write_bytes(library.replace(b"cuCtxRecordEvent", b"x" * 16))
    return {"LD_LIBRARY_PATH": str(tmp_path)}


def test_declared_streams_need_no_call_on_the_whole_context(older_driver):
    declaring = {**older_driver, "METALHEAP_TEST_DECLARES_STREAMS": "1"}
    others = "not (outlives or failed_call)"
    run_pytest("tests/cuda/test_device.py", "-k", others, env=declaring, at_least=25)


def test_on_an_older_driver_unknown_streams_are_awaited_by_a_flush(older_driver):
    program = """
        from ctypes import CDLL, byref, c_uint64 as word
        from metalheap._native import NativeAllocator

        heap, driver, handle = NativeAllocator("cuda"), CDLL("libcuda.so.1"), word()
        driver.cuDevicePrimaryCtxRetain(byref(handle), 0)
        driver.cuCtxPushCurrent_v2(handle)
        driver.cuStreamCreate(byref(handle), 1)
        block = heap.allocate(8 << 20)
        driver.cuMemsetD8Async(word(block), 1, word(8), handle)
        heap.free(block)
        heap.empty_cache()
        assert heap.stats()["in_flight"] == 8 << 20
        heap.flush()
        heap.empty_cache()
        assert heap.stats()["held"] == 0
    """
    run_python(program, env=older_driver)


def test_adapter(standin, compile_cpp):
    import torch

    folder = Path(torch.__file__).parent
    paths = [standin["LD_LIBRARY_PATH"], folder / "lib", PACKAGE]
    search = [flag for path in paths for flag in (f"-L{path}", f"-Wl,-rpath,{path}")]
    program = compile_cpp(
        *("cases", HERE / "adapter_cases.cpp", "-DNDEBUG", "-isystem", folder / "include"),
        *(f"-I{ROOT}/cpp/torch", f"-I{ROOT}/cpp/include"),
        link=[*search, "-ltorch_cpu", "-lc10", "-lmetalheap", "-l:libcuda.so.1"],
    )
    done = checked(subprocess.run([program], env=standin, capture_output=True, text=True))
    statuses = dict(map(str.split, done.stdout.splitlines()))
    assert statuses
    assert [case for case, status in statuses.items() if status != "0"] == [], done.stderr


@pytest.mark.parametrize(
    "mistake, complaint",
    [
        ("fill(); heap.free(block); heap.empty_cache(); unmap()", "queued work uses"),
        ("heap.free(block); heap.empty_cache(); fill(); heap.flush()", "illegal address"),
    ],
)
def test_the_standin_is_strict(standin, mistake, complaint):
    program = f"""
        from ctypes import CDLL, byref, c_uint64 as word
        from metalheap._native import NativeAllocator

        heap, driver, context = NativeAllocator("cuda"), CDLL("libcuda.so.1"), word()
        driver.cuDevicePrimaryCtxRetain(byref(context), 0)
        driver.cuCtxPushCurrent_v2(context)
        block = heap.allocate(2 << 20)
        fill = lambda: driver.cuMemsetD8Async(word(block), 1, word(8), None)
        unmap = lambda: driver.cuMemUnmap(word(block), word(4 << 20))
        {mistake}
    """
    assert complaint in run_python(program, env=standin, check=False).stderr


def test_a_gpu_is_left_alone_until_it_is_used(standin):
    program = """
        from ctypes import CDLL
        import metalheap

        first, second = metalheap.Allocator("cuda:0"), metalheap.Allocator("cuda:1")
        first.stats(), first.empty_cache()
        assert CDLL("libcuda.so.1").standin_calls(b"cuDevicePrimaryCtxRetain") == 0
        buffer = second.allocate(4 << 20)
        assert (first.stats().held, second.stats().held) == (0, 4 << 20)
    """
    run_python(program, env=standin)


@pytest.mark.parametrize("maps_host", [True, False])
def test_more_than_the_gpu_holds(standin, maps_host):
    program = """
        import metalheap

        heap = metalheap.Allocator("cuda")
        buffers = [heap.allocate(16 << 20) for _ in range(12)]
        print(heap.stats().spilled >> 20)
    """
    env = {**standin, "STANDIN_MEBIBYTES": "128", "STANDIN_HOST_PAGES": str(int(maps_host))}
    result = run_python(program, env=env, check=maps_host)
    if maps_host:
        assert result.stdout == "80\n"
        assert result.stderr.count("paging to host memory") == 1
    else:
        assert re.search("OutOfMemoryError.*CUDA 12.2", result.stderr, re.DOTALL)


def test_install_names_the_cure_and_torch_keeps_working(standin):
    """The stand-in reads its variables on each call, so one process can meet every case."""
    program = """
        import os, pytest, torch, metalheap

        cases = {"STANDIN_GPUS": "no GPU.*nvidia-smi", "STANDIN_VIRTUAL_MEMORY": "virtual memory"}
        if torch.version.cuda is None:
            cases["STANDIN_NOTHING_WRONG"] = "install a CUDA build of torch"
        for variable, words in cases.items():
            os.environ[variable] = "0"
            with pytest.raises(metalheap.InstallError, match=words):
                metalheap.install("cuda")
            del os.environ[variable]
        with pytest.raises(RuntimeError, match="no GPU 2 among its 2"):
            metalheap.Allocator("cuda:2")
        assert torch.ones(3).sum() == 3
    """
    run_python(program, env=standin)


def test_no_driver(tmp_path):
    (tmp_path / "libcuda.so.1").write_text("not a library")
    program = "import metalheap; metalheap.install('cuda')"
    result = run_python(program, env={"LD_LIBRARY_PATH": str(tmp_path)}, check=False)
    assert re.search("InstallError.*NVIDIA driver.*install it", result.stderr)
