"""Seeded graphs of operators, with writes, addresses and backward passes at any point."""

import random

import torch
from harness import DEVICE, WIDTH, batch, crowd
from hazards import _fill_at
from torch.nn import functional


def _in_place(a, b, _):
    result = a * 0.5
    result[3:] += b[:-3]
    return result.relu_()


def _cast(a, b, weight):
    with torch.autocast(DEVICE, torch.bfloat16):
        return functional.linear(a, weight).softmax(-1).float() + b


OPERATORS = [
    lambda a, b, weight: functional.linear(a, weight, weight[0]),
    lambda a, b, weight: functional.gelu(a) * b.sigmoid(),
    lambda a, b, weight: functional.layer_norm(a + b, [WIDTH], weight[1].clone()),
    lambda a, b, weight: functional.dropout(a, 0.2),
    lambda a, b, weight: torch.cat([a[:, 100:], b[:, :100]], 1).sin(),
    lambda a, b, weight: torch.where(a > 0, a.tanh(), b.flip(0)),
    lambda a, b, weight: a.cumsum(1).cos() - b.mean(1, keepdim=True),
    _in_place,
    _cast,
]


def program(seed):
    choices, results, addresses = random.Random(seed), [], []
    weights = [(torch.randn(WIDTH, WIDTH, device=DEVICE) / 20).requires_grad_() for _ in range(3)]
    for _ in range(2):
        tensors = [batch(), batch() @ weights[0]]
        for _ in range(24):
            first, second = tensors[-1], choices.choice(tensors[-6:])
            tensors.append(choices.choice(OPERATORS)(first, second, choices.choice(weights)))
            other, event = choices.choice(tensors), choices.randrange(24)
            if event == 0:
                choices.choice([other, *weights]).data.mul_(0.9)
            elif event == 1:
                addresses.append((other, other.data_ptr()))
            elif event == 2 and addresses:
                _fill_at(choices.choice(addresses)[1])
            elif event == 3:
                results.append(other.detach().sum(0))
            elif event == 4:
                results += torch.autograd.grad(tensors[-1].sum(), weights[0], retain_graph=True)
            elif event == 5:
                crowd()
            elif event < 18 and len(tensors) > 2:
                del tensors[choices.randrange(len(tensors) - 1)]
        crowd()
        tensors[-1].square().mean().backward()
        with torch.no_grad():
            for weight in weights:
                weight -= 0.01 * (weight.sign() if weight.grad is None else weight.grad.sign())
        results += [each.detach().sum(1) for each in tensors]
    return [*results, *weights]
