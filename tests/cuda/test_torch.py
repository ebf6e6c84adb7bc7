"""torch on a real GPU, with metalheap in place of its allocator."""

import gc
import time

import pytest
import torch

import metalheap
from metalheap._install import allocator_for
from support import MIB, run_python

if torch.cuda.device_count() == 0:
    pytest.skip("needs an NVIDIA GPU and a CUDA build of torch", allow_module_level=True)

SLOW = 500_000_000  # GPU cycles: about a quarter of a second.


@pytest.fixture(scope="module", autouse=True)
def installed():
    metalheap.install("cuda")
    yield
    metalheap.uninstall("cuda")


@pytest.fixture(autouse=True)
def clean_slate():
    gc.collect()
    torch.cuda.init()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    yield
    torch.cuda.synchronize()
    torch.cuda.set_per_process_memory_fraction(1.0)
    metalheap.set_memory_limit(None, "cuda")
    allocator_for("cuda").validate()


def block(mebibytes, value=0):
    return torch.full((mebibytes * MIB,), value, dtype=torch.uint8, device="cuda")


def network():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(512, 2048), torch.nn.GELU(), torch.nn.Linear(2048, 512)]
    return torch.nn.Sequential(*layers).cuda()


def test_statistics():
    base, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    one = torch.ones(1, device="cuda")
    block(64)
    assert torch.cuda.get_allocator_backend() == "metalheap"
    assert torch.cuda.memory_allocated() == base + 512
    assert torch.accelerator.memory_allocated() == base + 512
    assert torch.cuda.max_memory_allocated() == base + 512 + 64 * MIB
    assert torch.cuda.memory_reserved() == metalheap.stats("cuda").held >= 64 * MIB
    assert torch.cuda.memory_stats()["requested_bytes.all.current"] == metalheap.stats("cuda").live
    assert "Allocated memory" in torch.cuda.memory_summary()
    segments = torch.cuda.memory_snapshot()
    assert sum(segment["total_size"] for segment in segments) == torch.cuda.memory_reserved()
    del one
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == base
    assert torch.cuda.max_memory_reserved() <= reserved


def test_the_memory_fraction_is_a_hard_cap():
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 256 * MIB) / total)
    metalheap.set_memory_limit("90%", "cuda")
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\..*Tensors"):
        block(300)
    assert block(200, 1).min() == 1
    assert torch.cuda.get_per_process_memory_fraction() < 1
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 50, device="cuda")


def test_record_stream():
    side, source, target = torch.cuda.Stream(), block(64, 1), block(64)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(SLOW)
        target.copy_(source)
    source.record_stream(side)
    del source
    block(64, 2)
    torch.cuda.synchronize()
    assert target.max() == 1


def test_a_block_that_another_stream_uses_unannounced_stays_put():
    side, target = torch.cuda.Stream(), block(64)
    with torch.cuda.stream(side):
        source = block(64, 1)
    torch.cuda.current_stream().wait_stream(side)
    torch.cuda._sleep(SLOW)
    target.copy_(source)
    del source
    with torch.cuda.stream(torch.cuda.Stream()):
        block(64, 2)
    metalheap.empty_cache("cuda")
    assert target.min() == target.max() == 1


def test_the_source_of_a_non_blocking_copy_may_go_at_once():
    target = torch.empty(64 * MIB, dtype=torch.uint8, pin_memory=True)
    torch.cuda._sleep(SLOW)
    target.copy_(block(64, 7), non_blocking=True)
    metalheap.empty_cache("cuda")
    block(96, 8)
    torch.cuda.synchronize()
    assert target.min() == target.max() == 7


def test_a_hundred_queued_operations_on_two_streams_stay_under_the_limit():
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    results = torch.zeros(100, dtype=torch.uint8, device="cuda")
    results[0] = block(64).min()  # Loading a kernel would wait for the slow one.
    torch.cuda.synchronize()
    before = metalheap.stats("cuda")
    limit = before.held + 1024 * MIB
    metalheap.set_memory_limit(limit, "cuda")
    for stream in streams:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(SLOW)
    for number in range(100):
        maker, user = streams[number % 2], streams[1 - number % 2]
        with torch.cuda.stream(maker):
            data = block(64, number)
        user.wait_stream(maker)
        with torch.cuda.stream(user):
            results[number] = data.min()
        data.record_stream(user)
    torch.cuda.synchronize()
    after = metalheap.stats("cuda")
    print(f"{after.flushes - before.flushes} flushes, peak {after.peak_held} of {limit}")
    assert results.tolist() == list(range(100))
    assert after.flushes > before.flushes
    assert after.peak_held <= limit


def test_training_past_the_limit_gives_the_same_loss():
    def losses():
        model = torch.nn.Sequential(*(network() for _ in range(8)))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(5):
            loss = model(torch.randn(4096, 512, device="cuda")).square().mean()
            loss.backward()
            optimizer.step()
            yield loss.item()

    expected = list(losses())
    metalheap.set_memory_limit(torch.cuda.max_memory_allocated() // 2, "cuda")
    assert list(losses()) == expected
    assert metalheap.stats("cuda").spilled > 0


def test_the_cache_goes_back_when_idle():
    block(1)  # The first launch of a kernel takes memory that is not the allocator's.
    torch.cuda.empty_cache()
    free = torch.cuda.mem_get_info()[0]
    block(1024)
    time.sleep(5)
    assert torch.cuda.mem_get_info()[0] > free - 64 * MIB


def test_cudnn_benchmark():
    images, weights = torch.randn(16, 32, 56, 56), torch.randn(32, 32, 3, 3)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        result = torch.conv2d(images.cuda(), weights.cuda())
    torch.testing.assert_close(result.cpu(), torch.conv2d(images, weights), atol=1e-2, rtol=1e-3)


@torch.no_grad()
def test_a_graph_keeps_its_memory_until_it_goes():
    model, inputs = network(), torch.randn(16384, 512, device="cuda")
    model(inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = model(inputs)
        time.sleep(0.5)  # The background thread looks several times.
    for _ in range(3):
        torch.cuda.empty_cache()
        bystander = block(256, 3)
        inputs.normal_()
        graph.replay()
        assert torch.equal(outputs, model(inputs))
        assert bystander.min() == bystander.max() == 3
    torch.cuda.empty_cache()
    with_graph = torch.cuda.memory_reserved()
    del graph, outputs
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= with_graph - 248 * MIB  # Less two part pages.


def test_graphed_training():
    plain, graphed, inputs = network(), network(), torch.randn(256, 512, device="cuda")
    torch.cuda.make_graphed_callables(graphed, (inputs.clone(),))
    for model in (plain, graphed):
        model(inputs).square().sum().backward()
    assert torch.equal(plain[0].weight.grad, graphed[0].weight.grad)


def test_a_mem_pool():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        inside = block(8)
    assert [segment["address"] for segment in pool.snapshot()] == [inside.data_ptr()]
    assert pool.use_count() == 1


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_torch_compile(mode):
    """The branch makes torch restore a checkpoint of its graphs' pool, to record the other arm."""

    def function(x):
        y = (x @ x).sin()
        return y.cos() * 2 if x.sum() > 0 else y.tanh() + y

    torch.compiler.reset()
    compiled = torch.compile(function, mode=mode)
    for sign in [1, 1, 1, 1, -1, -1, -1, 1, -1]:
        torch.compiler.cudagraph_mark_step_begin()
        x = (sign * torch.rand(64, 64, device="cuda") / 8).requires_grad_()
        results = [each(x) for each in (compiled, function)]
        gradients = [torch.autograd.grad(result.sum(), x)[0] for result in results]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)
        del results, gradients
    if mode == "reduce-overhead":
        assert torch._inductor.cudagraph_trees.get_manager(0).debug_checkpointing_counter > 0
    torch.compiler.reset()


def test_the_profiler_sees_memory():
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        block(8)
    assert max(event.device_memory_usage for event in profile.events()) == 8 * MIB


def test_torch_records_a_history_with_stacks():
    torch.cuda.memory._record_memory_history(stacks="python")
    try:
        block = torch.empty(3 * MIB, dtype=torch.uint8, device="cuda")
        entries = torch.cuda.memory._snapshot()["device_traces"][block.device.index]
    finally:
        torch.cuda.memory._record_memory_history(None)
    (made,) = (entry for entry in entries if entry["action"] == "alloc")
    assert (made["addr"], made["size"]) == (block.data_ptr(), 3 * MIB)
    assert made["frames"][0]["name"] == "test_torch_records_a_history_with_stacks"


def test_a_buffer_goes_to_torch():
    buffer = metalheap.Allocator("cuda").allocate(MIB)
    assert torch.from_dlpack(buffer).fill_(2).sum() == 2 * MIB


def test_installing_too_late_leaves_torch_working():
    run_python("""
        import pytest, torch, metalheap

        early = torch.ones(8, device="cuda")
        with pytest.raises(metalheap.InstallError, match="before the first CUDA tensor"):
            metalheap.install("cuda")
        assert (early + early).sum() == 16
        assert torch.cuda.get_allocator_backend() == "native"
    """)


def test_tensors_and_graphs_outlive_uninstall():
    run_python("""
        import torch, metalheap

        torch.cuda.set_per_process_memory_fraction(0.5)
        metalheap.install()
        assert torch.cuda.get_per_process_memory_fraction() < 0.51
        ours, graphs = torch.ones(8, device="cuda"), [torch.cuda.CUDAGraph() for _ in range(2)]
        with torch.cuda.graph(graphs[0]):
            doubled = ours * 2
        metalheap.uninstall()
        count = metalheap.stats().allocations
        with torch.cuda.graph(graphs[1]):
            tripled = doubled + ours
        for graph in graphs:
            graph.replay()
        assert tripled.sum() == 24 and metalheap.stats().allocations == count
        assert torch.cuda.get_allocator_backend() == "native"
        del graphs, graph
        torch.cuda.empty_cache()
    """)


def test_the_switch_leaves_the_choice_of_gpus_to_the_program():
    program = """
        import os, sys, torch

        os.environ["CUDA_VISIBLE_DEVICES"] = sys.argv[1]
        print(torch.cuda.is_available() and torch.ones(1, device="cuda").is_cuda)
        print(torch.cuda.get_allocator_backend())
    """
    outputs = [run_python(program, gpus, env={"METALHEAP": "1"}).stdout for gpus in ("0", "")]
    assert outputs == ["True\nmetalheap\n", "False\nnative\n"]


def test_nccl_and_forked_loaders(tmp_path):
    program = """
        import sys, torch, metalheap

        metalheap.install()
        torch.distributed.init_process_group("nccl", f"file://{sys.argv[1]}", rank=0, world_size=1)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1).cuda())
        options = {"num_workers": 2, "pin_memory": True, "multiprocessing_context": "fork"}
        for batch in torch.utils.data.DataLoader(torch.ones(32, 4), batch_size=8, **options):
            model(batch.cuda(non_blocking=True)).sum().backward()
        assert model.module.bias.grad == 32 and metalheap.stats().allocations > 0
        torch.distributed.destroy_process_group()
    """
    run_python(program, tmp_path / "store", env={"NCCL_SOCKET_IFNAME": "lo"})
