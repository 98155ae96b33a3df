"""Marks which of the three kernels a piece of a launch belongs to. Unmarked control flow belongs to all."""

from collections.abc import Iterable

from tvm import ir, tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Span, Stmt, Var

from ...ir.calls import scalar, table
from ...ir.pruning import pruned

_KERNEL = "tt.kernel"


def in_kernel(kernel: str, parts: Iterable[Stmt], span: Span | None) -> Stmt:
    return tirx.AttrStmt(ir.StringImm(kernel), _KERNEL, nodes.const(0), nodes.seq(parts), span)


def kernel_of(stmt: Stmt) -> str | None:
    return str(stmt.node.value) if isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == _KERNEL else None


def kernel_body(launch: Stmt, kernel: str) -> Stmt:
    """One kernel's calls, with the control flow round them and the scalars that these use."""
    body = _part(launch, kernel)
    return pruned(body) if any(table.rows_in(body)) else nodes.seq([])


def _part(body: Stmt, kernel: str) -> Stmt:
    parts = []
    for stmt in nodes.statements(body):
        owner = kernel_of(stmt)
        if owner is None:
            parts.append(nodes.with_bodies(stmt, [_part(inner, kernel) for inner in nodes.bodies(stmt)]))
        elif owner == kernel:
            parts.append(stmt.body)
    return nodes.seq(parts)


def fetched_word(stmt: Stmt) -> Var | None:
    """The variable to which a section binds the word of a fetch, if it is such a section."""
    last = nodes.statements(stmt.body)[-1:] if kernel_of(stmt) else []
    if not (last and isinstance(last[0], tirx.Bind)):
        return None
    return last[0].var if scalar.WORD in map(table.device_call, nodes.find(last[0].value, nodes.Call)) else None
