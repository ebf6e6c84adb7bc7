"""Ordinary training, with each of torch's features that a replay could disturb."""

import io
import tempfile
import threading

import torch
from harness import DEVICE, ON_GPU, ROWS, WIDTH, batch, crowd, gradients, layers
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


def _train(model, forward=None, steps=2):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        (forward or model)(batch()).float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return list(model.state_dict().values())


def dropout():
    return _train(layers(6, lambda: nn.Sequential(nn.SiLU(), nn.Dropout(0.3))))


def a_generator_of_its_own():
    model, generator = layers(), torch.Generator(DEVICE).manual_seed(5)
    hidden = batch()
    for layer in model:
        hidden = layer(hidden) * torch.empty_like(hidden).bernoulli_(0.9, generator=generator)
    return [*gradients(hidden.sum(), model), generator.get_state()]


def autocast_in_the_forward_pass():
    model = layers(16, lambda: nn.Sequential(nn.LayerNorm(WIDTH), nn.Softmax(-1)))
    return _train(model, torch.autocast(DEVICE, torch.bfloat16)(model), steps=1)


def autocast_in_the_backward_pass():
    model = layers()
    loss = model(batch()).square().sum()
    with torch.autocast(DEVICE, torch.bfloat16):
        return gradients(loss, model)


def convolutions_and_batch_norm():
    def block():
        return nn.Conv2d(20, 20, 3, padding=1), nn.BatchNorm2d(20), nn.ReLU(inplace=True)

    model = nn.Sequential(*(part for _ in range(9) for part in block())).to(DEVICE)
    side = 8 * 32 * 20
    return _train(
        model, lambda each: model(each.flatten()[: ROWS * WIDTH // side * side].view(-1, 20, 8, 32))
    )


def running_statistics_too_large_to_copy():
    count = ROWS * WIDTH // 4
    model = nn.Sequential(*(part for _ in range(4) for part in (nn.BatchNorm1d(count), nn.GELU())))
    loss = model.to(DEVICE)(batch().view(4, count)).square().sum()
    return [*gradients(loss, model), *model.buffers()]


def operators_in_place():
    model, hidden = layers(), batch()
    for layer in model[::2]:
        residual, hidden = hidden, layer(hidden)
        hidden[5:].mul_(0.5)
        hidden += residual
        hidden = hidden.relu_()
    return gradients(hidden.sum(), model)


def attention():
    layer = nn.TransformerEncoderLayer(WIDTH, 4, WIDTH, 0.1, "gelu", batch_first=True)
    model = nn.TransformerEncoder(layer, 3).to(DEVICE)
    model.layers[1].self_attn.dropout = 0
    return _train(model, lambda each: model(each.view(4, -1, WIDTH)), steps=1)


def accumulation_evaluation_and_lengths_that_vary():
    model, results = layers(), []
    for rows in (ROWS, ROWS // 2, 2 * ROWS):
        model.train()(torch.randn(rows, WIDTH, device=DEVICE)).sum().backward()
        with torch.inference_mode():
            results.append(model.eval()(batch()).sum())
    return [*results, *(each.grad for each in model.parameters())]


def custom_functions():
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, value):
            context.save_for_backward(value)
            context.aside = value
            return value**3

        @staticmethod
        def backward(context, gradient):
            return 3 * gradient * context.saved_tensors[0] * context.aside

    model, hidden = layers(), batch()
    for layer in model:
        hidden = Cube.apply(layer(hidden).tanh())
    return gradients(hidden.sum(), model)


def hooks_on_modules_and_tensors():
    model, seen, calls = layers(), [], []
    for layer in model:
        layer.register_forward_hook(lambda _, inputs, output: seen.append(output))
        layer.register_full_backward_hook(lambda *_: calls.append("backward"))
    loss = model(batch().requires_grad_()).sum()
    with seen[4].register_hook(lambda gradient: gradient * seen[9].detach()):
        results = [*gradients(loss, model), *seen, " ".join(calls)]
    seen.clear()
    return results


def hooks_on_saved_tensors():
    model = layers(12)
    hidden = model[:8](batch())
    hidden.grad_fn._raw_saved_self.register_hooks(lambda saved: saved * 2, lambda kept: kept / 4)
    with torch.autograd.graph.save_on_cpu():
        hidden = model[8:16](hidden)
    return gradients(model[16:](hidden).sum(), model)


def checkpointing_by_hand():
    model = layers(12)
    hidden = checkpoint(model[8:12], model[:8](batch()), use_reentrant=False)
    hidden = checkpoint(model[12:], hidden, use_reentrant=True)
    return gradients(hidden.square().sum(), model)


def a_compiled_part():
    model = layers(12)
    middle = torch.compile(model[10:14], backend="inductor" if ON_GPU else "aot_eager")
    hidden = model[:10](batch())
    crowd()
    return gradients(model[14:](middle(hidden)).sum(), model)


def torchscript():
    unit = torch.jit.CompilationUnit("def blend(a, b):\n    return b - (a * b).add_(a).tanh()\n")
    model, hidden = layers(), batch()
    for layer in model[::2]:
        hidden = unit.blend(layer(hidden), hidden)
    return gradients(hidden.sum(), model)


def torch_func():
    model = layers()
    hidden = model(batch())
    crowd()
    slope = torch.func.grad(lambda each: (model[:4](each) * hidden.detach()).sum())(batch())
    return [slope, torch.vmap(torch.sin)(hidden), *gradients(hidden.sum(), model)]


def distributed_data_parallel():
    with tempfile.NamedTemporaryFile(delete=False) as file:
        store = torch.distributed.FileStore(file.name, 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        return _train(nn.parallel.DistributedDataParallel(layers()), steps=3)
    finally:
        torch.distributed.destroy_process_group()


def double_backward():
    model, inputs = layers(5, nn.Softplus), batch().requires_grad_()
    (slope,) = torch.autograd.grad(model(inputs).sum(), inputs, create_graph=True)
    return gradients(slope.square().sum(), model)


def a_graph_that_is_retained():
    model = layers()
    loss = model(batch()).square().sum()
    loss.backward(retain_graph=True)
    return gradients(loss, model)


def several_backward_threads():
    model, results = layers(), [None] * 3
    loss = model(batch()).square().sum()
    crowd()

    def work(place):
        results[place] = torch.autograd.grad(loss, model[2 * place].weight, retain_graph=True)[0]

    workers = [threading.Thread(target=work, args=[place]) for place in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return results


def interrupted_steps():
    model = layers()

    def interrupt(*_):
        raise KeyboardInterrupt

    for register in (model[18].register_forward_hook, model[8].weight.register_hook):
        with register(interrupt):
            try:
                _train(model)
            except KeyboardInterrupt:
                model.zero_grad()
    return _train(model)


def a_forward_pass_without_a_backward_one():
    model = layers()
    model(batch())
    return _train(model, steps=1)


def activations_that_outlive_their_weights():
    model = layers()
    results = [batch()]
    for layer in model:
        results.append(layer(results[-1]))
    gradients(functional.mse_loss(results[-1], batch()), model)
    crowd()
    torch.optim.SGD(model.parameters(), 10).step()
    return results


def saving_and_copying_an_activation():
    model, file = layers(), io.BytesIO()
    first = model[0](batch())
    storage = first.untyped_storage()
    second = model[2:4](first.mul_(2))
    loss = model[4:](second).sum()
    crowd()
    torch.save([storage, second], file)
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    loaded = torch.empty(0, dtype=saved[0].dtype, device=DEVICE).set_(saved[0])
    return [loaded, saved[1], str(first[0, :3].tolist()), *gradients(loss, model)]
