"""On real calls, each operator writes only what the table says, and repeats if it says so."""

import contextlib
import ctypes
import itertools
import sys
import warnings
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from metalheap._torch.compiler import PACKAGE
from support import ROOT, WERROR, build_once

if sys.platform != "linux":
    pytest.skip("paging with foresight needs Linux", allow_module_level=True)

sys.path.insert(0, str(HERE := Path(__file__).parent))
DEVICES = ["cpu", *["cuda"] * bool(torch.cuda.device_count())]
BINDINGS = (torch._C._VariableFunctions, torch._C._nn, torch._C._linalg, torch._C.TensorBase)


@pytest.fixture(scope="module")
def probe():
    folder = Path(torch.__file__).parent
    options = ["-std=c++20", "-Wall", "-Wextra", *WERROR, "-fPIC", "-DNDEBUG"]
    options += ["-isystem", folder / "include", f"-I{ROOT}/cpp/torch", f"-I{ROOT}/cpp/include"]
    link = ["-shared", f"-L{folder}/lib", "-ltorch_cpu", "-lc10", f"-L{PACKAGE}", "-lmetalheap"]
    library = ctypes.CDLL(build_once("probe.so", ["c++", *options, HERE / "probe.cpp"], link))
    library.table.restype = library.heard.restype = ctypes.c_char_p
    library.repeats.restype = ctypes.c_bool
    library.is_listed.restype = library.is_taken_as_written.restype = ctypes.c_bool
    return library


def contents(storage):
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage).clone()


def written_by(probe, call, arguments):
    """Returns the storages that the call changed, and those of them that went unnoticed."""
    storages = [each.untyped_storage() for each in tree_leaves(arguments) if torch.is_tensor(each)]
    before = [contents(storage) for storage in storages]
    probe.set_listening(True)
    try:
        call()
    finally:
        probe.set_listening(False)
    changed = [s for s, old in zip(storages, before, strict=True) if not contents(s).equal(old)]
    return changed, [s for s in changed if not probe.is_taken_as_written(ctypes.c_void_p(s._cdata))]


def ways_to_call(overload, arguments):
    schema = overload._schema
    name = schema.name.removeprefix("aten::")
    yield "boxed", lambda: overload(**arguments)
    outs = [each.name for each in schema.arguments if each.is_out]
    values = list(arguments.values())
    places = [each.name for each in schema.arguments if not each.kwarg_only]
    count = len(list(itertools.takewhile(arguments.__contains__, places)))
    keywords = {key: value for key, value in list(arguments.items())[count:] if key not in outs}
    if len(outs) == 1:
        keywords["out"] = arguments[outs[0]]
    for owner in BINDINGS:
        if binding := getattr(
            owner, {"numpy_T": "T", "index": "__getitem__"}.get(name, name), None
        ):
            function = binding if callable(binding) else binding.__get__
            yield "unboxed", lambda function=function: function(*values[:count], **keywords)


@pytest.fixture(scope="module", params=DEVICES)
def samples(request, probe):
    from calls import Samples

    warnings.simplefilter("ignore")
    return Samples(set(probe.table().decode().split()), request.param)


def test_every_listed_overload_writes_only_what_it_declares(probe, samples):
    from calls import ELSEWHERE, calls_from_cpp, stem

    warnings.simplefilter("ignore")
    device, elsewhere = samples.device, ELSEWHERE[samples.device].fullmatch
    schemas = [
        schema
        for schema in torch._C._jit_get_all_schemas()
        if probe.is_listed(schema.name.encode(), schema.overload_name.encode())
        and any("Tensor" in str(each.type) and not each.is_out for each in schema.arguments)
    ]
    stems = set(probe.table().decode().split())
    assert {stem(schema.name) for schema in schemas} == stems
    unnoticed, untried, unboxed = set(), set(), set()
    for schema in schemas:
        label, has_run = f"{schema.name[6:]}.{schema.overload_name}".rstrip("."), False
        for overload, arguments in samples.candidates(schema):
            for way, call in ways_to_call(overload, arguments):
                try:
                    missed = written_by(probe, call, arguments)[1]
                except (RuntimeError, TypeError, IndexError, ValueError):
                    continue
                unnoticed |= {label} if missed else set()
                has_run |= way == "boxed"
                if way == "unboxed":
                    unboxed.update(map(stem, probe.heard().decode().split()))
        if not has_run and not elsewhere(label) and not elsewhere(stem(schema.name)):
            untried.add(label)
    for call, watched in [*calls_from_cpp(device), *((each, []) for each in samples.passes)]:
        assert not written_by(probe, call, watched)[1]
        unboxed.update(map(stem, probe.heard().decode().split()))
    without_unboxed = [each for each in stems - unboxed if not elsewhere(each)]
    assert (sorted(unnoticed), sorted(untried), sorted(without_unboxed)) == ([], [], [])


def test_every_repeatable_overload_gives_the_same_bits_twice(probe, samples):
    from calls import ELSEWHERE, stem

    def result_of(overload, arguments):
        torch.manual_seed(0)
        results = tree_leaves(overload(**tree_map_only(torch.Tensor, samples.copy, arguments)))
        # Attention also returns scratch space and unused seeds.
        wanted = (
            results[:1] if "attention" in overload.name() or "cudnn" in overload.name() else results
        )
        return [
            each.flatten().contiguous().view(torch.uint8).tolist()
            for each in wanted
            if torch.is_tensor(each)
        ]

    warnings.simplefilter("ignore")
    tried, differing = set(), set()
    schemas = torch._C._jit_get_all_schemas()
    schemas = [
        each for each in schemas if probe.repeats(each.name.encode(), each.overload_name.encode())
    ]
    for schema in schemas:
        for overload, arguments in samples.candidates(schema):
            with contextlib.suppress(RuntimeError, TypeError, IndexError, ValueError):
                if result_of(overload, arguments) != result_of(overload, arguments):
                    differing.add(overload.name())
                tried.add(stem(schema.name))
    untried = {stem(schema.name) for schema in schemas} - tried
    assert not differing
    assert not [each for each in untried if not ELSEWHERE[samples.device].fullmatch(each)]


def test_a_write_that_is_not_declared_would_be_found(probe):
    inputs, mean, variance = torch.randn(4, 3), torch.zeros(3), torch.ones(3)
    arguments = inputs, None, None, mean, variance, True, 0.1, 1e-5, False
    changed, missed = written_by(probe, lambda: torch.batch_norm(*arguments), arguments)
    assert len(changed) == 2 and not missed
    assert not torch.ops.aten.batch_norm.default._schema.is_mutable
    assert not probe.is_listed(b"aten::batch_norm", b"")
    assert written_by(probe, lambda: mean.numpy().fill(9), [mean])[1]


def test_a_boxed_calls_arguments_are_found_above_its_callers_values(probe):
    unit = torch.jit.CompilationUnit("def blend(a, b, c):\n    return a - b.mul_(c)\n")
    tensors = [torch.randn(4) for _ in range(3)]
    changed, missed = written_by(probe, lambda: unit.blend(*tensors), tensors)
    assert len(changed) == 1 and not missed
