"""Programs whose libraries borrow. All must pin nothing, up to the first that begins `keeping`."""

import torch
from harness import DEVICE, ON_GPU, SIDE, ballast, churn, fill_at, lend, square, trust
from native_programs import through_kept_addresses
from programs import lambda_module, train
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

# Packed into four bits, a square of this side is still large enough to be watched.
WIDE = 3 * SIDE // 64 * 64


def rows(width=WIDE):
    return torch.randn(SIDE * SIDE // width + 1, width, device=DEVICE)


def four_bits_with_lora_and_checkpointing():
    import bitsandbytes as bnb

    def layer():
        frozen = bnb.nn.Linear4bit(WIDE, WIDE, bias=False, quant_type="nf4").to(DEVICE)
        frozen.support_avx512bf16_for_cpu = False
        adapter = nn.Sequential(nn.Linear(WIDE, 4), nn.Linear(4, WIDE)).to(DEVICE)
        trained.extend(adapter.parameters())
        return lambda each: frozen(each) + adapter(each)

    def forward(each):
        for block in blocks:
            each = checkpoint(block, each, use_reentrant=False)
        return each

    trained = []
    blocks = [layer() for _ in range(2)]
    train(lambda_module(forward), rows(), torch.optim.SGD(trained, 0.1), steps=2)
    return trained


def an_optimiser_of_eight_bits():
    import bitsandbytes as bnb

    model = nn.Linear(2 * SIDE, 2 * SIDE).to(DEVICE)
    return train(model, rows(2 * SIDE), bnb.optim.AdamW8bit(model.parameters()), steps=3)


def eight_bits_by_torchao():
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    model = nn.Sequential(*(nn.Linear(2 * SIDE, 2 * SIDE) for _ in range(2))).to(DEVICE)
    quantize_(model, Int8WeightOnlyConfig())
    results = [rows(2 * SIDE)]
    for _ in range(3):
        churn()
        results.append(model(results[-1]).detach())
    return results


def write_unannounced(tensor):
    """Its schema does not say that it writes the running mean."""
    flat = tensor.view(-1)
    ones = torch.ones(2, len(flat), device=DEVICE)
    torch.batch_norm_update_stats(ones, flat, ones[0].clone(), 0.5)


def a_subclass_and_a_mode_that_write():
    class Wrapper(torch.Tensor):
        @staticmethod
        def __new__(cls, inner):
            made = torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=inner.device)
            made.inner = inner
            return made

        @classmethod
        def __torch_dispatch__(cls, operator, _, arguments, options=None):
            write_unannounced(arguments[0])
            return operator(*tree_map_only(Wrapper, lambda each: each.inner, arguments))

    class Mode(TorchDispatchMode):
        def __torch_dispatch__(self, operator, _, arguments, options=None):
            write_unannounced(arguments[0])
            return operator(*arguments)

    first, second, wrapped, results = square(), square(), Wrapper(square()), []
    for _ in range(3):
        churn()
        results.append(first * wrapped)
        with Mode():
            results.append(second.sin())
    churn()
    return [first, second, *results]


def a_vouched_package():
    trust("borrowing")
    import borrowing

    tensor, results = square(), []
    for step in range(4):
        churn()
        results.append(borrowing.swap(tensor, step))
    churn()
    return [tensor, *(each.clone() for each in results)]


def a_vouched_namespace():
    @torch.library.custom_op("only_a_namespace::fill", mutates_args=())
    def fill(tensor: torch.Tensor, byte: int) -> None:
        fill_at(tensor.data_ptr(), byte)

    trust("only_a_namespace")
    tensor, results = square(), []
    for step in range(3):
        churn()
        fill(tensor, step)
        churn()
        results.append(tensor.sum())
    return results


def launcher(**options):
    trust("borrowing")
    import borrowing

    class Lending(borrowing.Kernel):
        run = lend(
            "borrowing::launch",
            borrowing.Kernel.run,
            lambda _: {1},
            lambda kernel, _: kernel.stores_address,
        )

    return Lending(**options)


def launches():
    kernel, source, target, results = launcher(), square(), square(), []
    for step in range(4):
        churn()
        results += [kernel.run(source, targets=(target,), byte=step), target.sum()]
    churn()
    return [target, *results]


def what_a_compiled_graph_does_between_kernels():
    from torch._inductor.utils import copy_misaligned_inputs

    guards, tensor = torch._C._dynamo.guards, square()
    copy_misaligned_inputs([tensor], [0])
    guards.assert_alignment(tensor, 16)
    getattr(guards, "copy_if_misaligned", id)(tensor)
    view = guards._reinterpret_tensor(tensor, (SIDE,), (SIDE,), 0)
    churn()
    return [view + 1]


def saving_with_safetensors():
    from safetensors.torch import _find_shared_tensors

    first, second = square(), square()
    assert len(_find_shared_tensors({"first": first, "second": second})) == 2
    churn()
    return first, second


def settle(weights):
    """Long enough for a job that fits to be left alone."""
    small = torch.zeros(4, device=DEVICE)
    for turn in range(10000):
        small.add_(1)
        if turn % 1000 == 0:
            weights[0].add_(weights[1])


def many_small_operators_while_it_pages():
    weights = [square() for _ in range(4)]
    churn()
    settle([torch.zeros(1), torch.zeros(1)])
    churn()
    return [each + 1 for each in weights]


def settled_weights():
    ballast.clear()
    weights = [square() for _ in range(5 if ON_GPU else 8)]
    settle(weights)
    del weights[2:]
    return weights


def grow():
    ballast[:] = [square() for _ in range(24)]
    churn()


def a_job_that_settles_and_then_grows():
    """Until it passes its old peak, only its operators' names are heard."""
    weights = settled_weights()
    grow()
    return [each + 1 for each in weights]


def keeping_addresses_while_settled():
    weights = settled_weights()
    pairs = [(weights[0], weights[0].data_ptr())]
    grow()
    return through_kept_addresses(pairs)


def keeping_by_a_hook_inside_a_loan():
    import borrowing

    pairs = []

    def pack(tensor):
        pairs.append((tensor.detach(), tensor.data_ptr()))

    for names in (["borrowing"], ["borrowing", "only_a_namespace"]):
        trust(*names)
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda _: None):
            borrowing.swap(square().requires_grad_(), 1)
    assert len(pairs) == 2
    return through_kept_addresses(pairs)


def keeping_by_a_kernel_or_its_callback():
    kernel, source, target, pairs = launcher(stores_address=True), square(), square(), []
    kernel.run(square(), [target], 1)
    launcher().run(source, [square()], 2, lambda: pairs.append((source, source.data_ptr())))
    return through_kept_addresses([*pairs, (target, kernel.address)])


def keeping_by_a_package_that_is_no_longer_trusted():
    import borrowing

    trust()
    tensors = [square() for _ in range(6)]
    for tensor in tensors:
        borrowing.swap(tensor, 1)
    churn()
    return tensors


def keeping_by_a_version_that_is_not_checked():
    import bitsandbytes as bnb

    version, bnb.__version__ = bnb.__version__, "0.1.0"
    trust()
    try:
        tensors = [square() for _ in range(12)]
        churn()
        return [bnb.functional.quantize_blockwise(each)[0] for each in tensors]
    finally:
        bnb.__version__ = version
        trust()


def keeping_by_an_operator_while_settled():
    """It comes last, as a summary names only the largest set of pins, which this one may be."""
    weights, pairs = settled_weights(), []

    @torch.library.custom_op("settled::keep", mutates_args=())
    def keep(tensor: torch.Tensor) -> None:
        pairs.append((tensor, tensor.data_ptr()))

    keep(weights[0])
    grow()
    results = through_kept_addresses(pairs)
    # What was made before it was watched again cannot move, and may leave no room for what can.
    ballast.clear()
    grow()
    return results
