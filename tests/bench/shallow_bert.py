"""A workload that runs the demo's own on a BERT of two layers, in place of twelve."""

import functools
import pkgutil

from benchmarks.demo import fine_tune


def run(trial, workload, **options):
    fine_tune.BertConfig = functools.partial(fine_tune.BertConfig, num_hidden_layers=2)
    pkgutil.resolve_name(workload)(trial, **options)
