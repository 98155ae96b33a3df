"""Marks which of the three kernels a piece of a launch belongs to. Unmarked control flow belongs to all."""

from collections.abc import Iterable

from tvm import ir, tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Span, Stmt, Var

_KERNEL = "tt.kernel"


def in_kernel(kernel: str, parts: Iterable[Stmt], span: Span | None) -> Stmt:
    return tirx.AttrStmt(ir.StringImm(kernel), _KERNEL, nodes.const(0), nodes.seq(parts), span)


def kernel_of(stmt: Stmt) -> str | None:
    return str(stmt.node.value) if isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == _KERNEL else None


def is_tensor_handle(variable: Var) -> bool:
    return isinstance(variable.ty, ir.PointerType)
