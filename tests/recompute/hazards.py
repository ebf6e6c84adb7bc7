"""Programs that change something between an operator and its replay."""

import contextlib
import ctypes
import os
import threading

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


def a_result_written_through_dlpack_after_its_drop():
    model = layers()
    early = model[0](batch())
    loss = model[1:](early).sum()
    crowd()
    alias = torch.from_dlpack(early.detach())
    crowd()
    alias.mul_(3)
    return gradients(loss, model)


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


def a_bias_that_changes():
    return _with_a_change(lambda model, _: lambda: model[2].bias.add_(1))


def a_bias_written_through_its_address():
    def prepare(model, _):
        address = model[2].bias.data_ptr()
        return lambda: _fill_at(address, 64)

    return _with_a_change(prepare)


def a_large_input_that_nothing_saved():
    model, shift = layers(), batch()
    loss = model(model[0](batch()) + shift).square().sum()
    crowd()
    shift.zero_()
    return gradients(loss, model)


def a_weight_written_through_data():
    return _with_a_change(lambda model, _: lambda: model[2].weight.data.mul_(2))


def a_weight_whose_address_is_taken_and_written():
    def prepare(model, _):
        for each in model.parameters():
            each.data_ptr()
        return lambda: _fill_at(model[2].weight.data_ptr())

    return _with_a_change(prepare)


def an_input_written_through_an_old_address():
    def prepare(_, inputs):
        address = inputs.data_ptr()
        return lambda: _fill_at(address)

    return _with_a_change(prepare)


def a_weight_that_is_replaced():
    def prepare(model, _):
        return lambda: setattr(model[2].weight, "data", torch.ones_like(model[2].weight))

    return _with_a_change(prepare)


def a_storage_that_is_freed_and_filled_again():
    def prepare(model, _):
        weight = model[2].weight
        storage, size = weight.untyped_storage(), weight.nbytes
        return lambda: (storage.resize_(0), crowd(), storage.resize_(size), weight.data.fill_(0.01))

    return _with_a_change(prepare)


@contextlib.contextmanager
def _restoring(get, put):
    before = get()
    yield put
    put(before)


def the_number_of_threads_changes():
    model, inputs = layers(), batch()
    wide = torch.randn(16, 1 << 16, device=DEVICE, requires_grad=True)
    # Threads share out the sums, of which there are few.
    product = torch.mm(wide, wide.T).sum() * inputs
    loss = model(product.tanh() + inputs.sum() * 1e-3).square().sum()
    crowd()
    with _restoring(torch.get_num_threads, torch.set_num_threads) as put:
        put(1)
        return gradients(loss, model)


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


def on_cpu_arrays_under_an_input_and_a_weight():
    def prepare(model, inputs):
        arrays = [
            inputs.numpy(),
            model[2].weight.detach().numpy(),
            model[4].weight.detach().numpy().copy(),
        ]
        model[4].weight.data = torch.from_numpy(arrays[2])
        return lambda: [array.fill(0.01) for array in arrays]

    return _with_a_change(prepare)


def on_cpu_another_thread_draws_random_numbers():
    """Which masks it gets is a race, so it checks the gradients against those that it got."""
    stop, state = threading.Event(), torch.get_rng_state()

    def draw():
        while not stop.is_set():
            torch.rand(1)

    inputs = [batch().requires_grad_() for _ in range(3)]
    drawer = threading.Thread(target=draw)
    drawer.start()
    outputs = [torch.dropout(each.sin().sin(), 0.5, True) for each in 4 * inputs]
    masks = [each != 0 for each in outputs]
    crowd()
    slopes = [
        torch.autograd.grad(each.sum(), leaf)[0] != 0
        for each, leaf in zip(outputs, 4 * inputs, strict=True)
    ]
    stop.set()
    drawer.join()
    torch.set_rng_state(state)
    return [str(list(map(torch.equal, masks, slopes)))]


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
