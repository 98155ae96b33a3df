"""Sorts a kernel's `alloc_var` scalars into those that steer it and those that hold data."""

from tvm import tirx

from ..ir import nodes
from ..ir.nodes import Buffer, Expr, Stmt, Var


def control_variables(body: Stmt) -> set[Buffer]:
    """The integer variables whose value never depends on a tensor, a float or a `T.Parallel` index.

    A device keeps these in registers, where they can be trip counts, conditions and offsets.
    """
    data = {
        allocation.buffer
        for allocation in nodes.find(body, tirx.AllocBuffer)
        if nodes.scope_of(allocation.buffer) != nodes.VARIABLE
    }

    def is_data(expr: Expr) -> bool:
        return any(v in data or _holds_data(v) for v in nodes.find(expr, Var))

    def mark(stmt: Stmt, is_divergent: bool) -> None:
        if isinstance(stmt, tirx.Bind) and is_data(stmt.value):
            data.add(stmt.var)
        elif isinstance(stmt, tirx.BufferStore) and (is_divergent or is_data(stmt.value)):
            data.add(stmt.buffer)
        elif isinstance(stmt, tirx.IfThenElse):
            is_divergent |= is_data(stmt.condition)
        elif isinstance(stmt, tirx.For) and stmt.kind == tirx.ForKind.PARALLEL:
            data.add(stmt.loop_var)
            is_divergent = True
        for inner in nodes.bodies(stmt):
            for part in nodes.statements(inner):
                mark(part, is_divergent)

    known = -1
    while known != len(data):
        known = len(data)
        for stmt in nodes.statements(body):
            mark(stmt, False)
    variables = (allocation.buffer for allocation in nodes.find(body, tirx.AllocBuffer))
    return {variable for variable in variables if variable not in data and not _holds_data(variable)}


def _holds_data(variable: Var) -> bool:
    is_tensor = nodes.is_buffer(variable) and nodes.scope_of(variable) == nodes.GLOBAL
    return is_tensor or nodes.is_float(nodes.dtype_of(variable))


def steers(expr: Expr, controls: set[Buffer]) -> bool:
    """Whether scalar code can evaluate `expr`: it is integer work on indices and control variables."""
    reads_data = any(load.source not in controls for load in nodes.find(expr, nodes.Load))
    numbers = nodes.find(expr, (Var, tirx.FloatImm, tirx.Cast))
    return not reads_data and not any(nodes.is_float(nodes.dtype_of(number)) for number in numbers)
