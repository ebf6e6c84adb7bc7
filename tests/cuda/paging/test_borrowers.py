"""Who may borrow, and what a kernel is taken to do. None of it needs a GPU."""

import importlib.util

import pytest

from metalheap._settings import parse_names
from metalheap._torch.triton_kernels import may_store_addresses, only_read
from support import run_python

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")


@pytest.mark.parametrize(
    ("body", "read"),
    [
        ("tl.store(b + i, tl.load(a + i))", "a"),
        ("a += 1; c = a + i[:, None]; tl.store(b, tl.load(c).to(a.dtype.element_ty))", "a"),
        ("c = a + i; d = c; tl.store(d, tl.load(b))", "b"),
        ("c = 0\n    for _ in i:\n        tl.atomic_add(c, tl.load(b))\n        c += a", "b"),
        ("helper(a); tl.load(b, mask=a is None)", "b"),
        ("c, d = a, b", ""),
        ("tl.load(b, other=a); tl.store(b if i else a, 0)", ""),
    ],
)
def test_a_parameter_is_only_read_if_it_can_reach_nothing_but_loads(body, read):
    found = only_read(f"def kernel(a, b):\n    {body}\n")
    assert found == {key for name in read for key in (name, " ab".index(name))}


@needs_triton
def test_ligers_forward_kernel_only_reads_its_inputs():
    from liger_kernel.ops.swiglu import _swiglu_backward_kernel, _swiglu_forward_kernel

    forward, backward = (
        only_read(k.src) for k in (_swiglu_forward_kernel, _swiglu_backward_kernel)
    )
    assert {"a_ptr", "b_ptr"} <= forward and "c_ptr" not in forward
    assert "dc_ptr" in backward and not {"a_ptr", "b_ptr"} & backward


@needs_triton
def test_only_a_kernel_that_stores_an_address_keeps_it(monkeypatch, tmp_path):
    import triton
    import triton.language as tl
    from triton.backends.compiler import GPUTarget

    @triton.jit
    def follows(table, tensor):
        tl.store(tl.load(table).to(tl.pointer_type(tl.float32)), tl.load(tensor))

    @triton.jit
    def stores_a_number(table, tensor):
        tl.store(table, tensor.to(tl.int64))

    @triton.jit
    def passes_it_to_assembly(table, tensor):
        tl.store(
            table, tl.inline_asm_elementwise("mov.b64 $0, $1;", "=l,l", [tensor], tl.int64, True, 1)
        )

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    sources = (
        triton.compiler.ASTSource(kernel, {"table": "*i64", "tensor": "*fp32"})
        for kernel in (follows, stores_a_number, passes_it_to_assembly)
    )
    compiled = [triton.compile(each, GPUTarget("cuda", 80, 32)) for each in sources]
    assert list(map(may_store_addresses, [*compiled, object()])) == [False, True, True, True]


@pytest.mark.parametrize("given", ["a, b-c", " a b_c,", ["a", "b-c"], ("a;b_c",)])
def test_names_are_read_as_people_type_them(given):
    assert parse_names(given, "trust") == {"a", "b_c"}


def test_bad_trust_is_refused_with_what_is_loaded_and_changes_nothing():
    program = """
        import os, pytest, torch, metalheap

        torch.library.define("mylib::nothing", "() -> ()")
        os.environ["METALHEAP_TRUST"] = "mylb"
        with pytest.raises(ValueError, match="'mylb', which is no package.*loaded: mylib$"):
            metalheap.install("cpu")
        with pytest.raises(ValueError, match="'c10d', which is torch's own"):
            metalheap.install("cpu", trust=["c10d"])
        with pytest.raises(TypeError, match="list of libraries"):
            metalheap.install("cpu", trust=[torch])
        assert not metalheap.is_installed()
        metalheap.install("cpu", trust=["mylib", "json"])
    """
    run_python(program)


@needs_triton
def test_launchers_are_patched_as_they_are_imported():
    program = """
        import sys, torch, metalheap
        from metalheap._torch import following
        from metalheap._torch.borrowers import Borrowers

        metalheap.install("cpu")
        assert "triton" not in sys.modules and "torch._inductor" not in sys.modules
        Borrowers(following._follower, has_kernels=True).vouch_for(["_decimal"])
        import _decimal, triton
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner

        empty = torch._C._dynamo.guards._empty_strided_cuda
        for function in (triton.JITFunction.run, CachingAutotuner.run, empty, _decimal.getcontext):
            assert "*args, **kwargs" in function.__doc__, function
        assert _decimal.getcontext().prec == 28
    """
    run_python(program)
