"""What a Triton kernel does with the addresses that it is given."""

import ast
import functools
import re
from typing import Any

# In Triton's IR, an address outlasts a launch only as a number, in memory, or through foreign code.
_ESCAPES = re.compile(
    r"ptr_to_int|ptr<!tt\.ptr|(inline_asm|extern_elementwise|tensormap).*!tt\.ptr"
)


@functools.cache
def may_store_addresses(compiled: Any) -> bool:
    """Whether a compiled kernel could leave an address for a later one to use."""
    code = getattr(compiled, "asm", {}).get("ttir")
    return code is None or bool(_ESCAPES.search(code))


@functools.cache
def only_read(source: str) -> frozenset[int | str]:
    """Return the name and the place, from 1, of each parameter that only `tl.load` goes through."""
    (kernel,) = ast.parse(source).body
    assert isinstance(kernel, ast.FunctionDef)
    parents = {child: node for node in ast.walk(kernel) for child in ast.iter_child_nodes(node)}
    flows: dict[str, set[str | None]] = {}
    for node in parents:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            flows.setdefault(node.id, set()).update(_destinations(node, parents))

    def is_only_read(name: str) -> bool:
        reached: set[str | None] = {name}
        while new := {to for each in reached for to in flows.get(each or "", ())} - reached:
            reached |= new
        return None not in reached

    names = [each.arg for each in kernel.args.posonlyargs + kernel.args.args]
    return frozenset(
        key for place, name in enumerate(names, 1) if is_only_read(name) for key in (place, name)
    )


def _destinations(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> list[str | None]:
    """The variables to which this use of a pointer passes it on. None stands for anywhere."""
    while isinstance(parents[node], ast.BinOp | ast.Subscript):
        node = parents[node]
    match parents[node]:
        case ast.Call(func, [first, *_]) if first is node and ast.unparse(func) == "tl.load":
            return []
        case ast.Attribute(attr="dtype" | "type") | ast.Compare():
            return []
        case ast.Assign([ast.Name(name)]) | ast.AugAssign(ast.Name(name)):
            return [name]
    return [None]
