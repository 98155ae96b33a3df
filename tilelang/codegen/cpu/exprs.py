"""Expression builders. Floats go through TVM's constructors, as its operators fold them inexactly."""

from collections.abc import Callable, Iterable
from functools import reduce

from tvm import ir, tirx

from ...ir import nodes, scalar_ops
from ...ir.nodes import Buffer, Expr

INDEX = "int64"


def stored_dtype(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


def as_index(value: Expr | int) -> Expr:
    constant = nodes.as_int(value)
    return nodes.cast(value, INDEX) if constant is None else nodes.const(constant, INDEX)


def like(model: Expr, value: float) -> Expr:
    return nodes.const(value, nodes.dtype_of(model))


def choose(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """Evaluates only the side that it takes."""
    return nodes.call(scalar_ops.IF_THEN_ELSE, [condition, if_true, if_false], nodes.dtype_of(if_true))


def reinterpret(value: Expr, dtype: str) -> Expr:
    return nodes.call(scalar_ops.REINTERPRET, [value], dtype)


def is_nan(value: Expr) -> Expr:
    return tirx.Not(tirx.EQ(value, value))


def let(values: Iterable[Expr], body: Callable[..., Expr]) -> Expr:
    """`body(*values)`, with each value computed once however often the body uses it."""
    bindings, names = [], []
    for value in values:
        if not isinstance(value, ir.Var | tirx.IntImm | tirx.FloatImm):
            bindings.append((nodes.var("value", nodes.dtype_of(value)), value))
            value = bindings[-1][0]
        names.append(value)
    return reduce(lambda inner, binding: tirx.Let(*binding, inner), reversed(bindings), body(*names))


def is_inside(buffer: Buffer, indices: Iterable[Expr]) -> Expr:
    """Whether the element lies in the buffer. As an unsigned number, a negative index is a huge one."""
    axes = zip(indices, buffer.shape, strict=True)
    tests = [tirx.LT(*(tirx.Cast("uint64", as_index(side)) for side in axis)) for axis in axes]
    return reduce(tirx.And, tests) if tests else nodes.const(True, "bool")
