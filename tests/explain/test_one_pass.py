"""One pass keeps all that it makes until its backward pass, and that is no leak."""

import contextlib

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import metalheap
from metalheap._report.analysis import analyse
from metalheap._traces.formats import open_trace
from metalheap._traces.replay import Setup
from support import MIB

DEPTH = 24


def layers():
    return [nn.Linear(64, 64) for _ in range(DEPTH)]


def layers_in_a_list(x):
    for layer in layers():
        x = layer(x).tanh()
    return x


def one_layer_again_and_again(x):
    layer = nn.Linear(64, 64)
    for _ in range(DEPTH):
        x = layer(x).tanh()
    return x


def bare_weights_and_masks(x):
    for weight in [torch.ones(64, 64, requires_grad=True) for _ in range(DEPTH)]:
        mask = torch.rand_like(x) > 0.1
        x = (x @ weight.t()).tanh() * mask
    return x


def a_recurrence_of_its_own(x):
    reads, recurs, state = nn.Linear(64, 64), nn.Linear(64, 64), torch.zeros_like(x)
    for _ in range(DEPTH):
        state = (reads(x) + recurs(state)).tanh()
    return state


def outputs_joined_as_they_come(x):
    cell, state, outputs = nn.GRUCell(64, 64), torch.zeros_like(x), x
    for _ in range(DEPTH):
        state = cell(x, state)
        outputs = torch.cat([outputs, state])
    return outputs


def heads_side_by_side(x):
    return [head(x).tanh() for head in layers()]


def checkpointed_layers(x):
    x.requires_grad_()
    for layer in layers():
        x = checkpoint(layer, x, use_reentrant=True)
    return x


def the_first_backward_pass(x):
    kept = layers()
    for layer in kept:
        x = layer(x)
    x.sum().backward()
    return kept


@pytest.mark.parametrize(
    "program",
    [
        layers_in_a_list,
        one_layer_again_and_again,
        bare_weights_and_masks,
        a_recurrence_of_its_own,
        outputs_joined_as_they_come,
        heads_side_by_side,
        checkpointed_layers,
        the_first_backward_pass,
    ],
)
def test_neither_explain_nor_the_report_sees_growth(explaining, program, tmp_path):
    with metalheap.record(tmp_path / "run.csv"):
        _kept = program(torch.ones(256, 64))
        explanation = metalheap.explain()
    assert max(row["blocks"] for row in explanation.by("place")) >= DEPTH
    assert [row for row in explanation.rows if row["growth"]] == []
    analysis = analyse(open_trace(tmp_path / "run.csv"), Setup())
    assert (analysis.growing_owners, analysis.circumstances.marks) == ({}, [])


def test_nor_does_the_error_when_it_does_not_fit(explaining):
    metalheap.set_memory_limit(metalheap.stats().live + 32 * MIB)
    with contextlib.ExitStack() as stack:
        stack.callback(metalheap.set_memory_limit, None)
        with metalheap.paging(False), pytest.raises(torch.OutOfMemoryError) as caught:
            layers_in_a_list(torch.ones(8192, 64))
    assert "No one line keeps growing" in str(caught.value)
