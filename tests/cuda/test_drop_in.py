"""Programs written for torch's own allocator, on a real GPU.

Each is a process that takes a few GiB and reads nothing of the others', so they can run at once.
"""

import importlib.util
import textwrap
from pathlib import Path

import pytest
import torch

from support import build_once, card_lock, run_python

if torch.cuda.device_count() == 0:
    pytest.skip("needs an NVIDIA GPU and a CUDA build of torch", allow_module_level=True)

HERE = Path(__file__).parent

PRELUDE = """
import ctypes, sys, pytest, torch, metalheap

MIB = 1 << 20

def block(mebibytes, value=1):
    return torch.full((mebibytes * MIB,), value, dtype=torch.uint8, device="cuda")

def pool_on(library, take, give):
    global allocator, bytes_out
    own, source = ctypes.CDLL(sys.argv[1]), ctypes.CDLL(library)
    for name, function in {"take": source[take], "give": source[give]}.items():
        ctypes.c_void_p.in_dll(own, name).value = ctypes.cast(function, ctypes.c_void_p).value
    bytes_out = ctypes.c_size_t.in_dll(own, "bytes_out")
    allocator = torch.cuda.memory.CUDAPluggableAllocator(sys.argv[1], "pool_allocate", "pool_free")
    return torch.cuda.MemPool(allocator.allocator())
"""


def run(program, *arguments, env=None):
    return run_python(PRELUDE + textwrap.dedent(program), *arguments, env=env, timeout=120).stdout


@pytest.fixture
def pool_allocator():
    return build_once("pool.so", ["cc", "-fPIC", HERE / "pool_allocator.c"], link=["-shared"])


@pytest.mark.parametrize("case", ["native receiver", "metalheap receiver", "native and paged"])
def test_tensors_cross_to_another_process(case):
    program = """
        import os
        sys.path.insert(0, sys.argv[1])
        import receiver

        os.environ["METALHEAP"] = str("metalheap" in sys.argv[2])
        context = torch.multiprocessing.get_context("spawn")
        inbox, outbox = context.Queue(), context.Queue()
        child = context.Process(target=receiver.check_and_double, args=(inbox, outbox), daemon=True)
        child.start()
        metalheap.install("cuda", memory_limit="32MiB" if "paged" in sys.argv[2] else None)
        sizes = [3, 1000, 700_001, 5_000_000, 2_000_000]
        tensors = [torch.arange(size, device="cuda")[1:] for size in sizes]
        assert (metalheap.stats().spilled > 0) == ("paged" in sys.argv[2])
        inbox.put(tensors)
        sums = [size * (size - 1) // 2 for size in sizes]
        child.join(100)
        assert outbox.get(timeout=1) == (sums, sys.argv[2].split()[0])
        assert [tensor.sum().item() for tensor in tensors] == [2 * each for each in sums]
        del tensors
        torch.cuda.ipc_collect()
        assert child.exitcode == 0 and torch.cuda.memory_allocated() == 0
    """
    run(program, HERE, case)


def test_a_pool_is_served_by_its_own_allocator(pool_allocator):
    program = """
        metalheap.install("cuda")
        ours = block(8)
        pool = pool_on("libcuda.so.1", "cuMemAlloc_v2", "cuMemFree_v2")
        with torch.cuda.use_mem_pool(pool):
            theirs = block(64, 2)
        assert bytes_out.value == 64 * MIB and metalheap.stats().live == 8 * MIB
        assert torch.cuda.memory_allocated() == 72 * MIB
        assert [segment["address"] for segment in pool.snapshot()] == [theirs.data_ptr()]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            total = theirs[: 8 * MIB] + ours
        graph.replay()
        assert total.min() == total.max() == 3
        del graph, theirs, pool
        torch.cuda.empty_cache()
        assert bytes_out.value == 0
    """
    run(program, pool_allocator)


@pytest.mark.parametrize("registers_everything", ["0", "1"])
def test_nccl_on_registered_memory(pool_allocator, tmp_path, registers_everything):
    program = """
        import torch.distributed as dist

        metalheap.install("cuda")
        ours, gpu, store = block(24, 3), torch.device("cuda:0"), f"file://{sys.argv[2]}"
        dist.init_process_group("nccl", store, rank=0, world_size=1, device_id=gpu)
        backend = dist.group.WORLD._get_backend(gpu)
        pool = pool_on("libnccl.so.2", "ncclMemAlloc", "ncclMemFree")
        with torch.cuda.use_mem_pool(pool):
            source = block(24, 5)
        if sys.argv[3] == "0":
            backend.register_mem_pool(pool)
        with torch.cuda.use_mem_pool(pool):
            target = block(24, 0)
        assert bytes_out.value == 48 * MIB
        for each, value in [(source, 5), (ours, 3)]:
            dist.all_gather_into_tensor(target, each)
            assert target.min() == target.max() == value
        if sys.argv[3] == "0":
            backend.deregister_mem_pool(pool)
        # torch's hook deregisters the pool as it goes, which needs the communicator.
        del source, target, each, pool
        dist.destroy_process_group()
    """
    env = {"TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK": registers_everything}
    arguments = pool_allocator, tmp_path / "store", registers_everything
    run(program, *arguments, env=env | {"NCCL_SOCKET_IFNAME": "lo"})


@pytest.mark.parametrize("switch", ["0", "1"])
def test_active_bytes_and_retries_are_as_on_stock(switch):
    program = """
        def read(*names):
            return [torch.cuda.memory_stats()[name] for name in names]

        def free_behind_a_slow_stream():
            first, side = block(64), torch.cuda.Stream()
            with torch.cuda.stream(side):
                torch.cuda._sleep(2_000_000_000)
            first.record_stream(side)

        free_behind_a_slow_stream()
        kept = torch.empty(32 * MIB, dtype=torch.uint8, device="cuda")
        now = "active_bytes.all.current", "allocated_bytes.all.current", "active.all.current"
        assert read(*now) == [96 * MIB, 32 * MIB, 2]
        torch.cuda.synchronize()
        block(16)
        assert read(*now) == [32 * MIB, 32 * MIB, 1]
        assert read("active_bytes.all.peak", "num_alloc_retries") == [96 * MIB, 0]
        torch.cuda.set_per_process_memory_fraction(120 * MIB / torch.cuda.mem_get_info()[1])
        free_behind_a_slow_stream()
        block(64)
        assert read("num_alloc_retries", "num_ooms") == [1, 0]
        print(torch.cuda.get_allocator_backend())
    """
    assert run(program, env={"METALHEAP": switch}).strip() == ("native", "metalheap")[int(switch)]


def test_accelerate_finds_the_batch_that_fits():
    pytest.importorskip("accelerate")
    program = """
        from accelerate.utils import find_executable_batch_size

        class Hungry(torch.autograd.Function):  # It allocates on torch's own thread.
            forward = staticmethod(lambda context, x, size: setattr(context, "size", size) or x + 1)
            backward = staticmethod(lambda context, x: (x * block(context.size)[0], None))

        @find_executable_batch_size(starting_batch_size=32)
        def train(batch_size):
            x = torch.ones(1, device="cuda", requires_grad=True)
            Hungry.apply(x, 100 * batch_size).sum().backward()
            return batch_size

        metalheap.install("cuda", memory_limit=2050 * MIB)
        assert train() == 19  # After 32, 28, 25 and 22.
        with metalheap.paging(False), pytest.raises(torch.OutOfMemoryError):
            block(2100)
        assert metalheap.stats().peak_spilled == 0
        assert block(2100).min() == 1 and 0 < metalheap.stats().peak_spilled < 100 * MIB
    """
    run(program)


def test_lightning_finds_the_batch_that_fits(tmp_path):
    if not importlib.util.find_spec("lightning"):
        pytest.skip("needs lightning")
    program = """
        import lightning
        from lightning.pytorch.tuner import Tuner

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer, self.batch_size = torch.nn.Linear(1, 1), 2

            def training_step(self, batch, index):
                return self.layer(batch).sum() * block(100 * len(batch))[0]

            def train_dataloader(self):
                return torch.utils.data.DataLoader(torch.ones(64, 1), self.batch_size)

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())

        metalheap.install("cuda", memory_limit=2050 * MIB)
        trainer = lightning.Trainer(
            accelerator="gpu", devices=1, logger=False, default_root_dir=sys.argv[1], max_epochs=1
        )
        assert 8 < Tuner(trainer).scale_batch_size(Model(), steps_per_trial=1) <= 20
        assert metalheap.stats().peak_spilled == 0
    """
    run(program, tmp_path)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_cudnn_falls_back_from_a_workspace_that_does_not_fit(direction):
    """Half precision with channels first takes a workspace for a transposed copy of each side."""
    program = """
        metalheap.install("cuda")
        images = torch.ones(256, 64, 128, 128, dtype=torch.half, device="cuda", requires_grad=True)
        weights = torch.ones(64, 64, 3, 3, dtype=torch.half, device="cuda")
        step = lambda: torch.conv2d(images, weights, padding=1)
        if sys.argv[1] == "backward":
            outputs = step()
            step = lambda: torch.autograd.grad(outputs, images, images, retain_graph=True)[0]
        metalheap.reset_peak_stats()
        assert step()[7, 7, 7, 7] == 64 * 9
        needed = metalheap.stats().live + images.nbytes
        if metalheap.stats().peak_live < needed + 384 * MIB:
            sys.exit(print("small"))
        torch.cuda.empty_cache()
        spare = metalheap.stats().limit - needed - 300 * MIB
        ballast = torch.empty(spare, dtype=torch.uint8, device="cuda")
        assert step()[7, 7, 7, 7] == 64 * 9
        assert metalheap.stats().peak_spilled == 0 < torch.cuda.memory_stats()["num_ooms"]
    """
    with card_lock(fills=True):
        said = run(program, direction)
    if said == "small\n":
        pytest.skip("this cuDNN's first choice needs no large workspace")
