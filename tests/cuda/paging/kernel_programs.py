"""Programs that launch kernels. All pin nothing, up to the first that begins `keeping`."""

import torch
import triton
import triton.language as tl
from harness import SIDE, churn, square
from native_programs import through_kept_addresses
from programs import lambda_module, layers, train
from torch import nn

GRID = (SIDE * SIDE // 1024,)


@triton.jit
def add_to(target, source):
    places = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(target + places, tl.load(target + places) + tl.load(source + places))


@triton.jit
def add_one_through(table):
    places = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    target = tl.load(table).to(tl.pointer_type(tl.float32))
    tl.store(target + places, tl.load(target + places) + 1)


@triton.jit
def note_address(table, tensor):
    tl.store(table, tensor.to(tl.int64))


def a_triton_kernel():
    total, weights = square(), [square() for _ in range(20)]
    for weight in 3 * weights:
        add_to[GRID](total, source=weight)
    churn()
    return [total]


def ligers_kernels():
    from liger_kernel.ops.swiglu import LigerSiLUMulFunction
    from liger_kernel.transformers import LigerRMSNorm

    parts = nn.ModuleList([layers(2), layers(2), LigerRMSNorm(SIDE).cuda()])
    gated = lambda_module(
        lambda each: parts[2](LigerSiLUMulFunction.apply(parts[0](each), parts[1](each)))
    )
    gated.parts = parts
    return train(gated, square(), torch.optim.SGD(parts.parameters(), 0.1))


def a_compiled_model():
    model = nn.Sequential(layers(4), nn.LayerNorm(SIDE).cuda())
    return train(torch.compile(model), square(), torch.optim.SGD(model.parameters(), 0.1))


def a_compiled_function_that_writes_and_launches():
    @torch.compile
    def update(total, weight):
        add_to[GRID](total, weight.sin())
        weight.mul_(0.5)

    total, weights = square(), [square() for _ in range(12)]
    for weight in 2 * weights:
        update(total, weight)
    churn()
    return [total, *weights]


def eight_bits_by_bitsandbytes():
    import bitsandbytes as bnb

    model = nn.Sequential(
        *(bnb.nn.Linear8bitLt(SIDE, SIDE, has_fp16_weights=False, threshold=6) for _ in range(3))
    ).cuda()
    results = [square().half()]
    for _ in range(3):
        churn()
        results.append(model(results[-1]).detach())
    return results


def keeping_in_a_table_of_pointers():
    first, second = square(), square()
    tables = torch.tensor([[first.data_ptr(), 0], [0, 0]], device="cuda")
    note_address[(1,)](tables[1], second)
    for _ in range(3):
        churn()
        for table in tables:
            add_one_through[GRID](table)
    churn()
    return first, second


def keeping_by_the_grids_function():
    total, pairs = square(), []

    def grid(arguments):
        pairs.append((total, arguments["target"].data_ptr()))
        return GRID

    add_to[grid](total, square())
    return through_kept_addresses(pairs)


def keeping_by_a_paged_optimiser():
    """It takes a little managed memory, so never run it on a card that is full."""
    import bitsandbytes as bnb

    model = layers(2)
    return train(model, square(), bnb.optim.PagedAdamW8bit(model.parameters()))


def keeping_by_graphs_that_reduce_overhead():
    model, results = layers(3), [square()]
    compiled = torch.compile(model, mode="reduce-overhead")
    with torch.no_grad():
        for _ in range(5):
            results.append(compiled(results[-1]).clone())
            churn()
    return results
