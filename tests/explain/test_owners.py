"""Each block has its line, module, operator and role."""

import copy
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import metalheap
from explain.places import here
from metalheap._explain import owners
from metalheap._install import allocator_for

pytestmark = pytest.mark.usefixtures("explaining")


def owner_at(address):
    (number,) = (n for start, _, n in owners.live_blocks(allocator_for("cpu")) if start == address)
    return owners.describe(number)


def owner_of(tensor):
    metalheap.explain()  # Roles are brought up to date only now and then.
    owner = owner_at(tensor.untyped_storage().data_ptr())
    return owner.place, owner.module, owner.operator, owner.role


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.made_at = nn.Sequential(nn.Linear(8, 16), nn.Tanh()), here()
        self.register_buffer("scale", torch.ones(16))

    def forward(self, x):
        self.hidden, self.called_at = self.body(x), here()
        return self.hidden * self.scale


def test_a_plain_tensor_has_its_line_and_the_outermost_operator():
    tensor, line = torch.randn(4, 4).softmax(1), here()
    assert owner_of(tensor) == (line, "", "aten::softmax", "other")


def test_the_four_roles():
    net = Net()
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.randn(4, 8)).sum().backward()
    _, step = optimizer.step(), here()
    weight, linear = net.body[0].weight, "Net.body.0"
    average = optimizer.state[weight]["exp_avg"]
    assert owner_of(weight) == (net.made_at, linear, "aten::empty", "weight")
    assert owner_of(net.hidden) == (net.called_at, "Net.body.1", "aten::tanh", "activation")
    assert owner_of(weight.grad) == (net.called_at, linear, "AddmmBackward0", "gradient")
    assert owner_of(average) == (step, linear, "aten::zeros_like", "optimiser state")
    assert owner_of(net.scale)[1::2] == ("Net", "weight")


def test_a_copied_or_converted_model_keeps_its_names_and_roles():
    net, line = copy.deepcopy(Net()).double(), here()
    net(torch.randn(4, 8).double())
    assert owner_of(net.body[0].bias) == (line, "Net.body.0", "aten::to", "weight")
    assert owner_of(net.hidden)[1] == "Net.body.1"


def test_a_model_from_before_has_roles_but_no_lines():
    metalheap.install("cpu", explain=False)
    net = Net()
    metalheap.install("cpu", explain=True)
    assert owner_of(net.body[0].weight) == ("", "Net.body.0", "", "weight")


class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return 2 * x

    @staticmethod
    def backward(context, gradient):
        result, Double.line = 2 * gradient, here()
        return result


def in_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


@pytest.mark.parametrize("call", [lambda f, *a: f(*a), in_another_thread], ids=["here", "thread"])
def test_the_backward_pass_is_charged_to_the_forward_line(call):
    x = torch.randn(8, requires_grad=True)
    y, line = x.sin(), here()
    (gradient,) = call(torch.autograd.grad, y.exp().sum(), x)
    assert owner_of(gradient)[::2] == (line, "SinBackward0")


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_so_is_one_that_is_checkpointed(use_reentrant):
    net, x = Net(), torch.randn(4, 8, requires_grad=True)
    checkpoint(net, x, use_reentrant=use_reentrant).sum().backward()
    assert owner_of(net.body[0].weight.grad)[::3] == (net.called_at, "gradient")


def test_a_backward_function_of_the_users_has_its_own_line():
    x = torch.randn(8, requires_grad=True)
    Double.apply(x).sum().backward()
    assert owner_of(x.grad)[::3] == (Double.line, "gradient")


def test_an_array_has_its_line():
    metalheap.install("cpu", numpy=True)
    array, line = np.ones(100), here()
    assert owner_at(array.ctypes.data).place == line


def test_code_that_takes_the_address_of_freed_code_has_its_own_lines():
    for number in range(1, 30):
        names, file = {"torch": torch}, f"/somewhere/cell{number % 3}é😀.py"
        exec(compile("\n" * (number - 1) + "x = torch.ones(1)", file, "exec"), names)
        assert owner_at(names["x"].data_ptr()).place == f"cell{number % 3}é😀.py:{number}"


def test_without_a_line_of_the_users_a_packages_serves():
    code = compile("kept.append(torch.ones(1))", "/lib/site-packages/tool/main.py", "exec")
    names = {"torch": torch, "kept": []}
    thread = threading.Thread(target=exec, args=(code, names))
    thread.start()
    thread.join()
    _, line = exec(code, names), here()
    assert [owner_of(tensor)[0] for tensor in names["kept"]] == ["main.py:1", line]


def test_a_compiled_kernels_blocks_go_to_its_caller_wherever_its_cache_is(tmp_path, monkeypatch):
    from torch._inductor.codecache import PyCodeCache

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    kernel = PyCodeCache.load("import torch\ndef call(): return torch.ones(4)")
    assert kernel.__file__.startswith(str(tmp_path))
    tensor, line = kernel.call(), here()
    assert owner_of(tensor)[0] == line


def test_an_operator_that_raises_leaves_nothing_behind():
    x = torch.ones(3, requires_grad=True)
    x.register_hook(lambda _: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError):
        x.sum().backward()
    tensor, line = torch.zeros(1), here()
    assert owner_of(tensor) == (line, "", "aten::zeros", "other")


def test_it_can_be_switched_and_forked_while_threads_train():
    done = threading.Event()

    def train():
        net = Net()
        optimizer = torch.optim.SGD(net.parameters(), 0.01, momentum=0.9)
        while not done.is_set():
            net(torch.randn(4, 8)).sum().backward()
            optimizer.step()

    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(train) for _ in range(2)]
        try:
            for _ in range(5):
                metalheap.install("cpu", explain=False)
                metalheap.install("cpu", explain=True)
                metalheap.mark("again")
                if (child := os.fork()) == 0:
                    try:
                        tensor, line = torch.ones(4), here()
                        os._exit(owner_of(tensor)[0] != line)
                    finally:
                        os._exit(2)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
    assert [job.exception() for job in jobs] == [None, None]
