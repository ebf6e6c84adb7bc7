"""Programs whose results must not change under heavy paging. It prints a digest for each.

Its arguments are a limit, or 0 for torch's own allocator, and the programs to run.
"""

import ctypes
import gc
import hashlib
import io
import json
import os
import random
import sys
import threading
import traceback

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:2"

import torch
import torch.distributed as dist
from torch import nn

import metalheap

PROGRAMS = {}
SIDE = 2048  # A square of floats is 16 MiB.
ballast = []


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def square():
    return torch.randn(SIDE, SIDE, device="cuda")


def churn():
    """Uses more than the limit, so that whatever can leave does."""
    for each in ballast:
        each.add_(1)


def train(model, inputs, optimizer, steps=5):
    for _ in range(steps):
        model(inputs).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        churn()
    return list(model.state_dict().values())


def layers(count=8):
    parts = (part for _ in range(count) for part in (nn.Linear(SIDE, SIDE), nn.GELU()))
    return nn.Sequential(*parts).cuda()


def fill_at(address, byte):
    word = ctypes.c_uint64
    status = ctypes.CDLL("libcuda.so.1").cuMemsetD8Async(word(address), byte, word(1 << 20), None)
    assert status == 0


@program
def views_and_writes_in_place():
    base, other = square(), square()
    row, turned = base[5:1500], base.t()
    for step in range(5):
        row.mul_(1.5)
        churn()
        turned[::2].add_(other[::2])
        churn()
        torch.add(base, step, out=other)
        other.data[7] = base.detach().view(-1)[:SIDE]
    return base, other, turned.contiguous()


@program
def convolutions_and_batch_norm():
    blocks = [(nn.Conv2d(256, 256, 3, padding=1), nn.BatchNorm2d(256), nn.ReLU()) for _ in range(6)]
    model = nn.Sequential(*(part for block in blocks for part in block)).cuda()
    images = torch.randn(16, 256, 32, 32, device="cuda")
    return train(model, images, torch.optim.SGD(model.parameters(), 0.1, 0.9))


@program
def large_running_statistics():
    norm, inputs = nn.BatchNorm1d(1 << 20).cuda(), torch.randn(4, 1 << 20, device="cuda")
    for step in range(5):
        norm(inputs + step)
        churn()
    return list(norm.buffers())


@program
def fused_optimiser():
    model = layers()
    return train(model, square(), torch.optim.AdamW(model.parameters(), fused=True))


@program
def foreach_optimiser():
    model = layers()
    return train(model, square(), torch.optim.AdamW(model.parameters(), foreach=True))


@program
def recurrent():
    model = nn.LSTM(1024, 1024, 2, dropout=0.2).cuda()
    inputs, optimizer = (
        torch.randn(32, 64, 1024, device="cuda"),
        torch.optim.Adam(model.parameters()),
    )
    train(lambda_module(lambda each: model(each)[0]), inputs, optimizer)
    return list(model.parameters())


def lambda_module(forward):
    module = nn.Module()
    module.forward = forward
    return module


@program
def saved_on_the_cpu_and_recomputed():
    model, inputs = layers(), square().requires_grad_()

    def forward(each):
        with torch.autograd.graph.save_on_cpu(pin_memory=True):
            each = model[:8](each)
        return torch.utils.checkpoint.checkpoint(model[8:], each, use_reentrant=False)

    train(lambda_module(forward), inputs, torch.optim.SGD(model.parameters(), 0.1))
    return [inputs.grad, *model.parameters()]


@program
def kept_addresses():
    takers = [
        torch.Tensor.data_ptr,
        getattr(torch.Tensor, "const_data_ptr", torch.Tensor.data_ptr),
        lambda tensor: tensor.untyped_storage().data_ptr(),
        lambda tensor: tensor.__cuda_array_interface__["data"][0],
    ]
    tensors = [square() for _ in takers]
    addresses = [take(tensor) for take, tensor in zip(takers, tensors, strict=True)]
    for step in range(4):
        churn()
        for address in addresses:
            fill_at(address, step)
    return tensors


@program
def a_write_between_a_fetch_and_its_use():
    weights, total = [square() for _ in range(24)], square()
    for step in range(9):
        for index, weight in enumerate(weights):
            if step >= 5 and index % 8 == step - 5:
                fill_at(weights[(index + 1) % 24].data_ptr(), step)
            total += weight
    return [total, *weights]


@program
def a_custom_operator_keeps_a_pointer():
    kept = []

    @torch.library.custom_op("foresight::keep", mutates_args=())
    def keep(tensor: torch.Tensor) -> None:
        kept.append(tensor.data_ptr())

    tensor = square()
    keep(tensor)
    churn()
    fill_at(kept[0], 3)
    churn()
    return [tensor]


@program
def dlpack():
    first, second = square(), square()
    aliases = [torch.from_dlpack(first), torch.from_dlpack(torch.to_dlpack(second))]
    for _ in range(3):
        churn()
        for alias in aliases:
            alias.add_(1)
    return first, second


@program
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


@program
def compiled():
    model = layers(4)
    return train(torch.compile(model), square(), torch.optim.SGD(model.parameters(), 0.1))


@program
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


@program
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


@program
def threads():
    weights, results = [square() for _ in range(12)], [square() for _ in range(3)]

    def work(result):
        for weight in 4 * weights:
            result.copy_((result + weight).tanh())

    workers = [threading.Thread(target=work, args=(each,)) for each in results]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return results


@program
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


@program
def resizes():
    grown, output, sharded, replaced = square(), square(), square(), square()
    churn()
    grown.resize_(2 * SIDE, SIDE)[SIDE:].fill_(1)
    torch.cat([grown, grown], out=output.resize_(0))
    saved = sharded.clone()
    for _ in range(3):
        sharded.untyped_storage().resize_(0)
        churn()
        sharded.untyped_storage().resize_(saved.nbytes)
        sharded.copy_(saved)
        churn()
    saved.untyped_storage().resize_(2 * saved.nbytes)
    replaced.set_(grown.untyped_storage(), 0, (SIDE, SIDE)).add_(1)
    lazy = output._lazy_clone()
    churn()
    lazy.add_(1)
    return grown, output, sharded, saved, replaced, lazy


@program
def saving():
    tensors = [square() for _ in range(16)]
    tensors.append(tensors[0][3:])
    results = []
    for is_zipped in (True, False):
        file = io.BytesIO()
        torch.save(tensors, file, _use_new_zipfile_serialization=is_zipped)
        churn()
        results += torch.load(io.BytesIO(file.getvalue()), "cpu")
    return results


@program
def always_mispredicted():
    order, weights, total = random.Random(0), [square() for _ in range(24)], square()
    for _ in range(8):
        for weight in 2 * order.sample(weights, 24):
            total.lerp_(weight, 0.5) if order.random() < 0.5 else weight.lerp_(total, 0.5)
    return [total, *weights]


@program
def interrupted_steps():
    model, inputs = layers(), square()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def interrupt(*_):
        raise KeyboardInterrupt

    for register in (model[8].register_forward_hook, model[8].weight.register_hook):
        train(model, inputs, optimizer, steps=3)
        with register(interrupt):
            try:
                train(model, inputs, optimizer)
            except KeyboardInterrupt:
                optimizer.zero_grad()
    return train(model, inputs, optimizer, steps=2)


@program
def inputs_beyond_the_limit():
    large = torch.randn(24 * SIDE, SIDE, device="cuda")
    return [large.mul_(2).sum(0), large[::64] @ square()]


def digest(tensors):
    contents = hashlib.sha256()
    for tensor in tensors:
        contents.update(tensor.detach().cpu().contiguous().numpy())
    return contents.hexdigest()


def main(limit, *names):
    if int(limit):
        metalheap.install("cuda", memory_limit=int(limit))
    from metalheap._torch.cuda import moves

    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    for name in names:
        torch.manual_seed(0)
        ballast[:] = [square() for _ in range(24)]
        before = moves(0).fetched if int(limit) else 0
        try:
            found = {"digest": digest([*PROGRAMS[name](), ballast[0], ballast[-1]])}
        except Exception:
            found = {"error": traceback.format_exc()}
        found["fetched"] = moves(0).fetched - before if int(limit) else 0
        print(json.dumps([name, found]), flush=True)
        ballast.clear()
        gc.collect()


if __name__ == "__main__":
    main(*sys.argv[1:])
