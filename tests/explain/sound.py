"""Programs that do not leak, though their memory rises for a while. Each yields where it may be
asked about: after a step, or in the middle of one."""

import collections
import functools
import itertools
import random

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def network():
    return nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 8))


def adam_with_a_log_of_losses():
    model, losses = nn.Sequential(*(nn.Linear(64, 64) for _ in range(8))), []
    optimizer = torch.optim.Adam(model.parameters())
    while True:
        loss = model(torch.randn(32, 64)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
        yield


def varying_lengths():
    layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    model, lengths = nn.TransformerEncoder(layer, 2), random.Random(1)
    optimizer = torch.optim.AdamW(model.parameters())
    while True:
        output = model(torch.randn(4, lengths.randint(8, 96), 32))
        yield
        output.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def batches_sorted_by_length():
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for length in itertools.count(64, 8):
        batch = torch.randn(length, 64)
        output = model(batch)
        output.mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


def experts_that_get_their_state_late():
    experts, choices = nn.ModuleList(nn.Linear(64, 64) for _ in range(24)), random.Random(2)
    optimizer = torch.optim.Adam(experts.parameters())
    while True:
        choices.choice(experts)(torch.randn(32, 64)).sum().backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        yield


def replay_buffer():
    model, buffer = network(), collections.deque(maxlen=12)
    while True:
        buffer.append(torch.randn(64, 64))
        model(torch.stack(list(buffer))).sum().backward()
        yield


def masks_cached_by_shape():
    lengths = random.Random(3)

    @functools.cache
    def mask(length):
        return torch.ones(length, length).tril()

    while True:
        length = lengths.choice(range(64, 128, 8))
        (torch.randn(length, length) * mask(length)).softmax(1)
        yield


def data_loaded_first():
    data = [torch.randn(32, 64) / 2 for _ in range(200)]
    model = network()
    optimizer = torch.optim.RMSprop(model.parameters())
    for batch in itertools.cycle(data):
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


def unrolled_recurrence():
    cell, lengths = nn.RNNCell(16, 128), random.Random(4)
    optimizer = torch.optim.Adagrad(cell.parameters())
    while True:
        state = torch.zeros(16, 128)
        for _ in range(lengths.randint(10, 30)):
            state = cell(torch.randn(16, 16), state)
        yield
        state.sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def predictions_kept_for_an_epoch():
    model = network()
    while True:
        predictions = []
        for _ in range(9):
            with torch.no_grad():
                predictions.append(model(torch.randn(256, 64)))
            yield
        torch.cat(predictions).mean()


def generation_with_a_cache_for_each_prompt():
    project = nn.Linear(64, 64)
    while True:
        keys = torch.randn(16, 4, 64)
        for _ in range(11):
            with torch.no_grad():
                keys = torch.cat([keys, project(keys[:, -1:])], 1)
            yield


def accumulation_with_checkpoints_and_an_average():
    weights = [torch.randn(64, 64, requires_grad=True) for _ in range(8)]
    averages = [weight.detach().clone() for weight in weights]
    optimizer = torch.optim.SGD(weights, 1e-3, momentum=0.9)
    for step in itertools.count(1):
        hidden = torch.randn(64, 64)
        for weight in weights:
            hidden = checkpoint(lambda x, w: (x @ w).tanh(), hidden, weight, use_reentrant=False)
        hidden.mean().backward()
        if step % 4 == 0:
            optimizer.step()
            optimizer.zero_grad()
            pairs = zip(averages, weights, strict=True)
            averages = [0.9 * average + 0.1 * weight.detach() for average, weight in pairs]
        yield


def best_model_so_far():
    model, scores, best = network(), random.Random(5), (0, None)
    optimizer = torch.optim.LBFGS(model.parameters(), history_size=4, max_iter=1, lr=0.01)
    batch = torch.randn(32, 64)

    def closure():
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        return loss

    while True:
        optimizer.step(closure)
        if (score := scores.random()) > best[0]:
            best = score, {name: value.clone() for name, value in model.state_dict().items()}
        yield


PROGRAMS = [
    adam_with_a_log_of_losses,
    varying_lengths,
    batches_sorted_by_length,
    experts_that_get_their_state_late,
    replay_buffer,
    masks_cached_by_shape,
    data_loaded_first,
    unrolled_recurrence,
    predictions_kept_for_an_epoch,
    generation_with_a_cache_for_each_prompt,
    accumulation_with_checkpoints_and_an_average,
    best_model_so_far,
]
