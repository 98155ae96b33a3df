"""Refuses the number formats that this target would get wrong.

Needs kernel IR, and changes nothing.
"""

from tvm import tirx

from ....errors import CompileError
from ....ir import nodes
from ....ir.nodes import Module, PrimFunc, Span, Stmt
from ..lowering.casts import STORED_AS_BITS

_SUPPORTED = {"bool", "float16", "float32", "float64", *STORED_AS_BITS} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@nodes.function_pass
def check_dtypes(func: PrimFunc, _mod: Module) -> PrimFunc:
    _check_body(func.body, func.span)
    _check(func.params, func.span)
    return func


def _check_body(body: Stmt, span: Span | None) -> None:
    for stmt in nodes.statements(body):
        _check(nodes.header(stmt), stmt.span or span)
        for inner in nodes.bodies(stmt):
            _check_body(inner, stmt.span or span)


def _check(root: object, span: Span | None) -> None:
    for value in nodes.find(root, (nodes.Var, nodes.Call, tirx.Cast, tirx.IntImm, tirx.FloatImm)):
        if (dtype := nodes.dtype_of(value)) not in _SUPPORTED and dtype not in ("", "void"):
            hint = 'target="reference" runs every dtype'
            raise CompileError(f"the cpu target does not support the dtype {dtype}", span, hint)
