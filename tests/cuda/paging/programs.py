"""Programs that use torch alone."""

import copy
import io
import random
import threading

import torch
from harness import DEVICE, ON_GPU, SIDE, churn, fill_at, square
from torch import nn


def train(model, inputs, optimizer, steps=4):
    for _ in range(steps):
        model(inputs).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        churn()
    return list(model.state_dict().values())


def layers(count=8):
    parts = (part for _ in range(count) for part in (nn.Linear(SIDE, SIDE), nn.GELU()))
    return nn.Sequential(*parts).to(DEVICE)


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


def convolutions_and_batch_norm():
    wide = SIDE // 8
    blocks = [
        (nn.Conv2d(wide, wide, 3, padding=1), nn.BatchNorm2d(wide), nn.ReLU()) for _ in range(6)
    ]
    model = nn.Sequential(*(part for block in blocks for part in block)).to(DEVICE)
    images = torch.randn(SIDE // 128, wide, 32, 32, device=DEVICE)
    return train(model, images, torch.optim.SGD(model.parameters(), 0.1, 0.9))


def large_running_statistics():
    norm, inputs = nn.BatchNorm1d(1 << 20).to(DEVICE), torch.randn(4, 1 << 20, device=DEVICE)
    for step in range(5):
        norm(inputs + step)
        churn()
    return list(norm.buffers())


def fused_optimiser():
    model = layers()
    return train(model, square(), torch.optim.AdamW(model.parameters(), fused=True))


def foreach_optimiser():
    model = layers()
    return train(model, square(), torch.optim.AdamW(model.parameters(), foreach=True))


def recurrent():
    model = nn.LSTM(SIDE // 2, SIDE // 2, 2, dropout=0.2).to(DEVICE)
    inputs, optimizer = (
        torch.randn(SIDE // 64, SIDE // 32, SIDE // 2, device=DEVICE),
        torch.optim.Adam(model.parameters()),
    )
    train(lambda_module(lambda each: model(each)[0]), inputs, optimizer)
    return list(model.parameters())


def lambda_module(forward):
    module = nn.Module()
    module.forward = forward
    return module


def saved_on_the_cpu_and_recomputed():
    model, inputs = layers(), square().requires_grad_()

    def forward(each):
        with torch.autograd.graph.save_on_cpu(pin_memory=ON_GPU):
            each = model[:8](each)
        return torch.utils.checkpoint.checkpoint(model[8:], each, use_reentrant=False)

    train(lambda_module(forward), inputs, torch.optim.SGD(model.parameters(), 0.1))
    return [inputs.grad, *model.parameters()]


def a_write_between_a_fetch_and_its_use():
    weights, total = [square() for _ in range(24)], square()
    for step in range(9):
        for index, weight in enumerate(weights):
            if step >= 5 and index % 8 == step - 5:
                fill_at(weights[(index + 1) % 24].data_ptr(), step)
            total += weight
    return [total, *weights]


def dlpack():
    first, second = square(), square()
    aliases = [torch.from_dlpack(first), torch.from_dlpack(torch.to_dlpack(second))]
    for _ in range(3):
        churn()
        for alias in aliases:
            alias.add_(1)
    return first, second


def compiled():
    model = layers(4)
    return train(
        torch.compile(model, backend="inductor" if ON_GPU else "aot_eager"),
        square(),
        torch.optim.SGD(model.parameters(), 0.1),
    )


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


def saving():
    tensors = [square() for _ in range(16)]
    tensors.append(tensors[0][3:])
    results = []
    for is_zipped in (True, False):
        file = io.BytesIO()
        torch.save(tensors, file, _use_new_zipfile_serialization=is_zipped)
        churn()
        results += torch.load(io.BytesIO(file.getvalue()), "cpu", weights_only=is_zipped)
    return results


def always_mispredicted():
    order, weights, total = random.Random(0), [square() for _ in range(24)], square()
    for _ in range(8):
        for weight in 2 * order.sample(weights, 24):
            total.lerp_(weight, 0.5) if order.random() < 0.5 else weight.lerp_(total, 0.5)
    return [total, *weights]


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


def inputs_beyond_the_limit():
    large = torch.randn(24 * SIDE, SIDE, device=DEVICE)
    return [large.mul_(2).sum(0), large[::64] @ square()]


def torchscript_writes_inside_an_expression():
    unit = torch.jit.CompilationUnit("def blend(a, b, c):\n    return a - b.mul_(c)\n")
    first, second, third = square(), square(), square()
    for _ in range(3):
        churn()
        first = unit.blend(first, second, third)
    churn()
    return first, second


def torch_func_writes_in_place():
    def crowd():
        return [square() for _ in range(24)]

    def loss(weight):
        hidden = weight.sin()
        crowd()
        hidden.add_(weight)
        crowd()
        return hidden.square().sum()

    return [torch.func.grad(loss)(square())]


def operators_that_nobody_observes():
    weights = [square() for _ in range(4)]
    churn()
    torch._foreach_norm(weights)
    torch.autograd._enable_record_function(False)
    torch._foreach_mul_(weights, 3.0)
    torch.autograd._enable_record_function(True)
    churn()
    return weights


def looking_at_storages():
    """Training, saving and copying look at them, and take no address."""
    model = layers(4)
    inputs = square()
    residual = lambda_module(lambda each: model[2:](hidden := model[:2](each)) + hidden)
    train(residual, inputs, torch.optim.AdamW(model.parameters()), steps=2)
    torch.save(model.state_dict(), io.BytesIO())
    return list(copy.deepcopy(model).parameters())
