"""Programs that need a GPU's streams and graphs."""

import contextlib
import ctypes
import threading

import torch
import torch.distributed as dist
from harness import SIDE, churn, driver, read_at, square, stable_call


@contextlib.contextmanager
def foreign_capture(stream):
    """As CuPy or Warp would make one. It gives a function that launches the graph afterwards."""
    graph, runnable = ctypes.c_uint64(), ctypes.c_uint64()
    driver("cuStreamBeginCapture_v2", stream.cuda_stream, 0)
    yield lambda: driver("cuGraphLaunch", runnable, torch.cuda.current_stream().cuda_stream)
    driver("cuStreamEndCapture", stream.cuda_stream, ctypes.byref(graph))
    driver("cuGraphInstantiateWithFlags", ctypes.byref(runnable), graph, 0)


@contextlib.contextmanager
def closed_gate():
    """The stream stands still until the block ends, or a timer shows that it would hang."""
    word = torch.zeros(1, dtype=torch.int32).pin_memory()
    is_open = word.numpy()
    timer = threading.Timer(10, is_open.fill, [1])
    timer.start()
    driver("cuStreamWaitValue32_v2", 0, word.data_ptr(), 1, 0)
    yield
    timer.cancel()
    assert not is_open[0], "the host waited for the gate"
    is_open[0] = 1
    torch.cuda.synchronize()


def work_behind_a_gate():
    tensors = [square().mul_(2) for _ in range(3)]
    churn()
    read_at(tensors[2].data_ptr())  # Loading a kernel waits for the GPU.
    with closed_gate():
        tensors[0].mul_(2)
        churn()
        copy = read_at(tensors[1].data_ptr())
    return [copy, *tensors]


def an_address_behind_a_python_callback():
    callback, tensor = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None), square()
    churn()
    torch.cuda._sleep(200_000_000)
    driver("cuLaunchHostFunc", 0, callback, 0)
    copy = read_at(tensor.data_ptr())
    torch.cuda.synchronize()
    return [copy]


def an_address_is_used_on_another_stream_at_once():
    side, tensors = torch.cuda.Stream(), [square(), square()]
    torch.cuda.synchronize()
    torch.cuda._sleep(200_000_000)
    churn()
    address = tensors[0].data_ptr()
    with torch.cuda.stream(side):
        results = [read_at(address), tensors[1] + 1]
    torch.cuda.synchronize()
    return results


def another_librarys_graph():
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        total, update = square(), square()
        total.add_(update)
        with foreign_capture(stream) as launch:
            total.add_(update)
        for _ in range(2):
            crowd = [square() for _ in range(24)]
            launch()
    torch.cuda.synchronize()
    return total, update, crowd[0]


def a_graph_of_kernels_behind_the_dispatcher():
    left, right, output, graph = square(), square(), square(), torch.cuda.CUDAGraph()
    left @ right
    with torch.cuda.graph(graph):
        stable_call("aoti_torch_cuda_mm_out", output, left, right)
    churn()
    graph.replay()
    return output, left, right


def a_jiterator_kernel():
    code = "template <typename T> T blend(T a, T b) { return a * 2 + b; }"
    blend, total = torch.cuda.jiterator._create_jit_fn(code), square()
    for each in [square() for _ in range(6)]:
        churn()
        total = blend(total, each)
    return [total]


def a_triton_kernel():
    import triton
    import triton.language as tl

    globals()["tl"] = tl

    @triton.jit
    def double(pointer):
        places = pointer + tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(places, tl.load(places) * 2)

    tensors = [square() for _ in range(4)]
    for _ in range(3):
        for tensor in tensors:
            churn()
            tensor.sum()
            double[(tensor.numel() // 1024,)](tensor)
    return tensors


def a_graph():
    weights, inputs, graph = [square() for _ in range(3)], square(), torch.cuda.CUDAGraph()
    inputs @ inputs
    churn()
    with torch.cuda.graph(graph):
        output = inputs @ weights[0] + weights[1]
        weights[2].add_(output)
    for _ in range(4):
        churn()
        inputs.normal_()
        graph.replay()
    return output, weights[2]


def streams():
    side, main, totals = torch.cuda.Stream(), torch.cuda.current_stream(), []
    for step in range(6):
        shared = square()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            torch.cuda._sleep(50_000_000)
            own = shared.mul_(2) + 1
            if step % 2:
                shared.record_stream(side)
        churn()
        main.wait_stream(side)
        totals += [shared.sum(), own.sum()]
        side.wait_stream(main)
    return totals


def an_asynchronous_collective():
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    outputs = []
    for _ in range(4):
        source, target = square(), torch.zeros(SIDE, SIDE, device="cuda")
        churn()
        work = dist.all_gather_into_tensor(target, source, async_op=True)
        churn()
        work.wait()
        outputs.append(target)
    dist.destroy_process_group()
    return outputs
