"""Expression builders, for scalars and vectors alike.

Floats go through TVM's constructors, as its operators fold them inexactly.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, reduce
from typing import Any

from tvm import ir, tirx

from ...ir import nodes, scalar_ops
from ...ir.evaluate import operands
from ...ir.nodes import Buffer, Expr

INDEX = "int64"


# Types


@cache
def _split(dtype: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.+)x(\d+)", dtype)
    return (match[1], int(match[2])) if match else (dtype, 1)


def element_dtype(value: Expr) -> str:
    return _split(nodes.dtype_of(value))[0]


def lanes_of(value: Expr) -> int:
    return _split(nodes.dtype_of(value))[1]


def with_lanes(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def is_integer(dtype: str) -> bool:
    """Of a scalar only."""
    return "int" in dtype and _split(dtype)[1] == 1


def stored_dtype(dtype: str) -> str:
    return dtype.replace("bool", "uint8")


# Values


def as_index(value: Expr | int) -> Expr:
    constant = nodes.as_int(value)
    return nodes.cast(value, INDEX) if constant is None else nodes.const(constant, INDEX)


def plus(index: Expr, step: int) -> Expr:
    """`index + step`, which wraps as the index's type does."""
    node = tirx.Add if step > 0 else tirx.Sub
    return node(index, like(index, abs(step))) if step else index


def like(model: Expr, value: float, dtype: str | None = None) -> Expr:
    """A constant with the model's lanes, and with its dtype unless another is given."""
    return broadcast(nodes.const(value, dtype or element_dtype(model)), lanes_of(model))


def cast(value: Expr, dtype: str) -> Expr:
    return nodes.cast(value, with_lanes(dtype, lanes_of(value)))


def reinterpret(value: Expr, dtype: str) -> Expr:
    if element_dtype(value) == dtype:
        return value
    if nodes.as_int(unbroadcast(value)) == 0:
        return like(value, 0, dtype)  # TVM's code generator takes a reinterpreted 0 for a null pointer
    return nodes.call(scalar_ops.REINTERPRET, [value], with_lanes(dtype, lanes_of(value)))


def choose(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """On scalars it evaluates only the side that it takes; on vectors, both."""
    if lanes_of(condition) > 1:
        return tirx.Select(condition, if_true, if_false)
    return scalar_ops.if_then_else(condition, if_true, if_false)


def is_nan(value: Expr) -> Expr:
    return tirx.Not(tirx.EQ(value, value))


def intrinsic(name: str, *values: Expr, dtype: str | None = None) -> Expr:
    return tirx.call_llvm_pure_intrin(dtype or nodes.dtype_of(values[0]), f"llvm.{name}", *values)


def let(values: Iterable[Expr], body: Callable[..., Expr]) -> Expr:
    """`body(*values)`, with each value computed once however often the body uses it."""
    bindings, names = [], []
    for value in values:
        if not isinstance(unbroadcast(value), ir.Var | tirx.IntImm | tirx.FloatImm):
            bindings.append((nodes.var("value", nodes.dtype_of(value)), value))
            value = bindings[-1][0]
        names.append(value)
    return reduce(lambda inner, binding: tirx.Let(*binding, inner), reversed(bindings), body(*names))


def all_true(tests: Sequence[Expr]) -> Expr:
    return reduce(tirx.And, tests) if tests else nodes.const(True, "bool")


def is_below(index: Expr, size: Expr) -> Expr:
    """`0 <= index < size`. As an unsigned number, a negative index is a huge one."""
    return tirx.LT(tirx.Cast("uint64", as_index(index)), tirx.Cast("uint64", as_index(size)))


# Vectors


def broadcast(value: Expr, lanes: int) -> Expr:
    return value if lanes == 1 else tirx.Broadcast(value, lanes)


def unbroadcast(value: Expr) -> Expr:
    return value.value if isinstance(value, tirx.Broadcast) else value


def run_from(first: Expr, lanes: int) -> Expr:
    """The indices of consecutive elements."""
    return first if lanes == 1 else tirx.Ramp(first, like(first, 1), lanes)


def shuffle(vectors: Sequence[Expr], picks: Iterable[int]) -> Expr:
    return tirx.Shuffle(list(vectors), [nodes.const(pick) for pick in picks])


def is_vector_access(indices: Sequence[Expr]) -> bool:
    """Whoever makes such a load or store has made sure that it lies inside its buffer."""
    return len(indices) > 0 and isinstance(indices[-1], tirx.Ramp)


def vector_at(buffer: Buffer, indices: Sequence[Expr | int], lanes: int) -> Expr:
    """The load of `lanes` elements that starts at `indices`."""
    return nodes.load(buffer, [*indices[:-1], run_from(nodes.index(indices[-1]), lanes)])


def assign(target: Expr, value: Expr, span: nodes.Span | None = None) -> nodes.Stmt:
    """A store to the place that the load `target` reads."""
    return nodes.store(target.source, target.indices, value, span)


# Taking apart


def children(expr: Expr) -> list[Expr]:
    match expr:
        case ir.TensorLoad():
            return list(expr.indices)
        case tirx.Ramp():
            return [expr.base]
        case tirx.Broadcast():
            return [expr.value]
        case tirx.Shuffle():
            return list(expr.vectors)
        case tirx.Let():
            return [expr.value, expr.body]
    return operands(expr)


def with_children(expr: Expr, parts: Sequence[Expr], lanes: int | None = None) -> Expr:
    """`expr` with what `children` gave replaced. `lanes` is for parts that have turned from scalars into vectors."""
    match expr:
        case ir.TensorLoad():
            return nodes.load(expr.source, parts)
        case tirx.Ramp():
            return tirx.Ramp(parts[0], expr.stride, expr.lanes)
        case tirx.Broadcast():
            return tirx.Broadcast(parts[0], expr.lanes)
        case tirx.Shuffle():
            return tirx.Shuffle(list(parts), expr.indices)
        case tirx.Let():
            return tirx.Let(expr.var, *parts)
        case tirx.Cast():
            return tirx.Cast(with_lanes(element_dtype(expr), lanes_of(parts[0])), parts[0])
        case ir.Call():
            result = expr.ty if lanes is None else with_lanes(element_dtype(expr), lanes)
            return ir.Call(expr.op, list(parts), attrs=expr.attrs, ret_ty=result)
    return type(expr)(*parts) if parts else expr


def redirected(root: Any, buffers: Mapping[Buffer, Buffer], position: Callable[[list[Expr]], list[Any]]) -> Any:
    """`root` with the loads and stores of some buffers going to others, at the `position` of their indices."""

    def redirect(access: Any) -> Any:
        is_load = isinstance(access, ir.TensorLoad)
        if (buffer := buffers.get(access.source if is_load else access.buffer)) is None:
            return access
        at = position(list(access.indices))
        return nodes.load(buffer, at) if is_load else nodes.store(buffer, at, access.value, access.span)

    return nodes.rewrite(root, (ir.TensorLoad, tirx.BufferStore), redirect) if buffers else root
