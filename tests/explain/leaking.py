"""Programs that leak. Each yields after a step, and a comment marks the line to be blamed."""

import copy
import functools
import gc
import itertools
import random
import threading

import numpy as np
import torch
from torch import nn


def network():
    return nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 8))


def train(model, optimizer):
    optimizer.zero_grad()
    model(torch.randn(32, 64)).square().mean().backward()
    optimizer.step()


def kept_loss():
    model, total = network(), 0
    optimizer = torch.optim.Adam(model.parameters())
    while True:
        train(model, optimizer)
        batch = torch.randn(32, 64)
        output = model(batch)  # Leaks.
        total += output.square().mean()
        yield


def forward_hook():
    model, seen = network(), []
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    model[0].register_forward_hook(lambda *call: seen.append(call[2].detach().clone()))  # Leaks.
    while True:
        train(model, optimizer)
        yield


def gradient_hook():
    model, history = network(), []
    optimizer = torch.optim.AdamW(model.parameters())
    model[0].weight.register_hook(lambda gradient: history.append(gradient.abs()))  # Leaks.
    while True:
        train(model, optimizer)
        yield


def cache_without_bound():
    model, lengths = network(), random.Random(0)

    @functools.cache
    def noise(length):
        return torch.randn(length, 64)  # Leaks.

    while True:
        with torch.no_grad():
            model(noise(lengths.randint(100, 200)))
        yield


def reference_cycle():
    class Request:
        def __init__(self):
            self.features = torch.ones(128, 64)  # Leaks.
            self.on_done = self.finish

        def finish(self):
            pass

    model = network().eval()
    gc.disable()
    try:
        while True:
            model(Request().features).argmax(1)
            yield
    finally:
        gc.enable()


def view_of_a_large_tensor():
    table, firsts = torch.randn(512, 512), []
    while True:
        scores = table @ torch.randn(512, 64)  # Leaks.
        firsts.append(scores[0, :2])
        scores.softmax(1).sum()
        yield


def growing_concatenation():
    model, features = network(), torch.empty(0, 8)
    while True:
        with torch.inference_mode():
            batch = model(torch.randn(128, 64))
            features = torch.cat([features, batch])  # Leaks.
        yield


def state_that_is_never_detached():
    cell, inputs = nn.GRUCell(32, 128), torch.randn(16, 32)
    state = torch.zeros(16, 128)
    while True:
        state = cell(inputs, state)  # Leaks.
        state.norm().item()
        yield


def a_checkpoint_every_third_step():
    model, checkpoints = network(), []
    optimizer = torch.optim.Adam(model.parameters())
    for step in itertools.count():
        train(model, optimizer)
        if step % 3 == 0:
            checkpoints.append(copy.deepcopy(model))  # Leaks.
        yield


def a_queue_that_nobody_reads():
    waiting = []

    def produce():
        waiting.append(np.ones((100, 100)))  # Leaks.

    model = network()
    while True:
        worker = threading.Thread(target=produce)
        worker.start()
        model(torch.randn(32, 64))
        worker.join()
        yield


def small_and_late_beside_large_weights():
    model, kept = nn.Sequential(nn.Linear(64, 8192), nn.Linear(8192, 8)), []
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    for step in itertools.count():
        train(model, optimizer)
        sample = torch.rand(1024)  # Leaks.
        if step >= 25:
            kept.append(sample)
        yield


def kept_gradients():
    model, gradients = network(), []
    while True:
        batch = torch.randn(32, 64)
        output = model(batch)  # Leaks.
        gradients.append(torch.autograd.grad(output.sum(), list(model.parameters())))
        yield


def outputs_of_batches_made_beforehand():
    model, batches, outputs = network(), [torch.randn(32, 64) for _ in range(8)], []
    for batch in itertools.cycle(batches):
        outputs.append(model(batch))  # Leaks.
        yield


def graphs_of_bare_weights():
    weight, total = torch.randn(64, 64, requires_grad=True), 0
    while True:
        hidden = (torch.ones(1, 64).expand(128, 64) @ weight).tanh()  # Leaks.
        total = total + hidden.sum()
        yield


def a_frozen_model_after_a_pass_that_never_ended():
    _unfinished, outputs = network()(torch.randn(32, 64)), []
    model = network().requires_grad_(False)
    while True:
        outputs.append(model(torch.randn(512, 64)))  # Leaks.
        yield


def several_joins_on_one_line():
    kept = [torch.empty(0, width) for width in (1, 512, 16)]
    while True:
        for index, old in enumerate(kept):
            new = torch.ones(32, old.shape[1])
            kept[index] = torch.cat([old, new])  # Leaks.
        yield


def joins_with_padding():
    kept, lengths = torch.empty(0, 0), random.Random(6)
    while True:
        new = torch.ones(32, lengths.randint(100, 200))
        shape = len(kept) + len(new), max(kept.shape[1], new.shape[1])
        joined = kept.new_full(shape, -100)  # Leaks.
        joined[: len(kept), : kept.shape[1]], joined[len(kept) :, : new.shape[1]] = kept, new
        kept = joined
        yield


PROGRAMS = [
    kept_loss,
    forward_hook,
    gradient_hook,
    cache_without_bound,
    reference_cycle,
    view_of_a_large_tensor,
    growing_concatenation,
    state_that_is_never_detached,
    a_checkpoint_every_third_step,
    a_queue_that_nobody_reads,
    small_and_late_beside_large_weights,
    kept_gradients,
    outputs_of_batches_made_beforehand,
    graphs_of_bare_weights,
    a_frozen_model_after_a_pass_that_never_ended,
    several_joins_on_one_line,
    joins_with_padding,
]
