"""Programs that change something between an operator and its replay."""

import contextlib
import ctypes
import os

import torch
from harness import DEVICE, ON_GPU, ROWS, WIDTH, batch, crowd, gradients, layers


def _fill_at(address, size=4096):
    """As code that has kept the address would."""
    if not ON_GPU:
        return ctypes.memset(address, 0x3C, size)
    words = map(ctypes.c_uint64, (address, 0x3C, size, 0))
    assert ctypes.CDLL("libcuda.so.1").cuMemsetD8Async(*words) == 0


def _with_a_change(prepare):
    """`prepare(model, inputs)` returns what to do between the two passes."""
    model, inputs = layers(), batch()
    change = prepare(model, inputs)
    loss = model(inputs).square().sum()
    crowd()
    with torch.no_grad():
        change()
    return gradients(loss, model)


def a_result_written_through_its_address():
    model, hidden = layers(), batch()
    for layer in model:
        hidden = layer(hidden)
        if layer is model[2]:
            _fill_at(hidden.data_ptr())
    return gradients(hidden.sum(), model)


def results_written_through_dlpack_after_their_drop():
    model, results = layers(), [batch()]
    for layer in model:
        results.append(layer(results[-1]))
    crowd()
    aliases = [torch.from_dlpack(each.detach()) for each in results[1:12]]
    crowd()
    for alias in aliases:
        alias.mul_(3)
    return gradients(results[-1].sum(), model)


def a_result_written_by_an_operator_that_nobody_hears():
    model = layers()
    early = model[0](batch())
    loss = model[1:](early).sum()
    crowd()
    torch.autograd._enable_record_function(False)
    early.data.mul_(3)
    torch.autograd._enable_record_function(True)
    return gradients(loss, model)


def a_result_written_by_a_custom_operator():
    @torch.library.custom_op("hazards::scribble", mutates_args=())
    def scribble(tensor: torch.Tensor) -> None:
        _fill_at(tensor.data_ptr())

    model = layers()
    early = model[0](batch())
    scribble(early.detach())
    return gradients(model[1:](early).sum(), model)


def an_empty_tensor_that_is_filled():
    model, scale = layers(), torch.empty_like(batch())
    scale.copy_(batch())
    scale[::2].normal_()
    return gradients(model(model[0](batch()) * scale).sum(), model)


def a_saved_tensor_changed_in_place():
    model = layers()
    early = model[0](batch())
    loss = model[1:](early).sum()
    crowd()
    early.add_(1)
    try:
        gradients(loss, model)
    except RuntimeError as error:
        return [str(error), early]


def biases_that_change():
    return _with_a_change(lambda model, _: lambda: [each.bias.add_(1) for each in model[::2]])


def biases_written_through_their_addresses():
    def prepare(model, _):
        addresses = [each.bias.data_ptr() for each in model[::2]]
        return lambda: [_fill_at(address, 64) for address in addresses]

    return _with_a_change(prepare)


def a_large_input_that_nothing_saved():
    model, hidden, shift = layers(), batch(), batch()
    for layer in model:
        hidden = layer(hidden + shift)
    crowd()
    shift.zero_()
    return gradients(hidden.square().sum(), model)


def weights_written_through_data():
    return _with_a_change(
        lambda model, _: lambda: [each.data.mul_(2) for each in model.parameters()]
    )


def weights_whose_addresses_are_taken_again_and_written():
    def prepare(model, _):
        for each in model.parameters():
            each.data_ptr()
        return lambda: [_fill_at(each.weight.data_ptr()) for each in model[::2]]

    return _with_a_change(prepare)


def an_input_written_through_an_old_address():
    def prepare(_, inputs):
        address = inputs.data_ptr()
        return lambda: _fill_at(address)

    return _with_a_change(prepare)


def weights_that_are_replaced():
    def prepare(model, _):
        return lambda: [setattr(each, "data", each / 2) for each in model.parameters()]

    return _with_a_change(prepare)


def storages_that_are_freed_and_filled_again():
    def shard(weights):
        for weight in weights:
            weight.untyped_storage().resize_(0)
        crowd()
        for weight in weights:
            weight.untyped_storage().resize_(weight.nbytes)
            weight.data.fill_(0.01)

    return _with_a_change(lambda model, _: lambda: shard([each.weight for each in model[::2]]))


@contextlib.contextmanager
def _restoring(get, put):
    before = get()
    yield put
    put(before)


def the_number_of_threads_changes():
    """Each thread sums its own rows for the mean."""
    inputs = batch()
    results = [torch.nn.functional.batch_norm(inputs, None, None, training=True) for _ in range(16)]
    crowd()
    with _restoring(torch.get_num_threads, torch.set_num_threads) as put:
        put(3)
        return [each.clone() for each in results]


def the_precision_of_products_changes():
    with _restoring(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision) as put:
        return _with_a_change(lambda *_: lambda: put("medium"))


def the_default_type_changes():
    model, counts = layers(), torch.randint(9, (ROWS, WIDTH), device=DEVICE)
    loss = model(counts / 7).square().sum()
    crowd()
    with _restoring(torch.get_default_dtype, torch.set_default_dtype) as put:
        put(torch.float64)
        return gradients(loss, model)


def inputs_with_odd_strides_and_offsets():
    model, hidden = layers(), batch()
    scale = torch.randn(2 * WIDTH + 3, device=DEVICE)[3::2]
    for layer in model:
        hidden = layer(hidden.flatten()[1 : 1 - WIDTH].view(-1, WIDTH).T.contiguous().T * scale)
    return gradients(hidden.sum(), model)


def a_mode_in_the_backward_pass():
    class Counting(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            names.append(str(operator))
            return operator(*arguments, **keywords or {})

    model, names = layers(), []
    loss = model(batch()).sum()
    crowd()
    with Counting():
        loss.backward()
    return [" ".join(names), *(each.grad for each in model.parameters())]


def on_gpu_a_dropped_tensor_read_on_another_stream():
    model, side = layers(), torch.cuda.Stream()
    early = model[:3](batch())
    loss = model[3:](early).sum()
    crowd()
    side.wait_stream(torch.cuda.current_stream())
    torch.cuda._sleep(200_000_000)
    with torch.cuda.stream(side):
        doubled = early.detach() * 2
    torch.cuda.synchronize()
    return [doubled, *gradients(loss, model)]


def on_gpu_a_dropped_tensor_in_a_graph():
    model, graph = layers(), torch.cuda.CUDAGraph()
    early = model[:3](batch())
    loss = model[3:](early).sum()
    crowd()
    with torch.cuda.graph(graph):
        doubled = early.detach() * 2
    crowd()
    graph.replay()
    return [doubled, *gradients(loss, model)]


def on_cpu_a_result_written_by_numpy():
    model = layers()
    early = model[0](batch())
    array = early.detach().numpy()
    loss = model[1:](early).sum()
    crowd()
    array *= 3
    return gradients(loss, model)


def on_cpu_arrays_under_an_input_and_weights():
    def prepare(model, inputs):
        arrays = [inputs.numpy(), *(each.weight.detach().numpy() for each in model[::4])]
        for layer in model[2::4]:
            arrays.append(layer.weight.detach().numpy().copy())
            layer.weight.data = torch.from_numpy(arrays[-1])
        return lambda: [array.fill(0.01) for array in arrays]

    return _with_a_change(prepare)


def on_cpu_a_number_is_drawn_just_as_dropout_begins():
    """As another thread could, though here it happens every time."""

    def draw_first(tensor, chance=0.5, *, generator=None):
        torch.rand(1)
        with torch._C._AutoDispatchBelowAutograd():
            return tensor.bernoulli_(chance, generator=generator)

    model = layers(8, torch.nn.Dropout)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("bernoulli_.float", draw_first, "AutogradCPU")
        return gradients(model(batch()).square().sum(), model)


def on_cpu_a_fork_while_tensors_are_dropped():
    model = layers()
    early = model[:3](batch())
    loss = model[3:](early).sum()
    crowd()
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writing, early.detach().numpy()[7].tobytes().hex().encode())
        os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    with open(reading) as pipe:
        return [pipe.read(), *gradients(loss, model)]
