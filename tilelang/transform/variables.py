"""What a kernel's names and `alloc_var` scalars depend on, and so which of them can steer it."""

from collections.abc import Iterable

from tvm import tirx

from ..ir import accesses, nodes, threads
from ..ir.nodes import Buffer, Expr, Stmt, Var
from ..ir.scalar_ops import FETCH
from ..ir.threefry import THREEFRY, is_random


def dependents(body: Stmt, sources: Iterable[Var]) -> set[Var]:
    """`sources`, and the names and variables whose value may follow from theirs other than through a fetch."""
    found = set(sources)

    def mark(body: Stmt, is_conditional: bool) -> None:
        for stmt in nodes.statements(body):
            is_named = isinstance(stmt, tirx.Bind) and nodes.op_name(stmt.value) != FETCH
            is_assigned = isinstance(stmt, tirx.BufferStore) and accesses.is_variable(stmt.buffer)
            if (is_assigned and is_conditional) or ((is_named or is_assigned) and nodes.mentions(stmt.value, found)):
                found.add(stmt.var if is_named else stmt.buffer)
            for inner in nodes.bodies(stmt):
                mark(inner, is_conditional or threads.diverges(stmt, found))

    known = 0
    while known != len(found):
        known = len(found)
        mark(body, False)
    return found


def from_data(body: Stmt) -> set[Var]:
    """The buffers, and the names and variables that depend on one, on a float, on a draw or on scalar code."""
    in_scalar_code = [b for code in nodes.find(body, tirx.AttrStmt) for b in accesses.written(code)]
    draws = [bind.var for bind in nodes.find(body, tirx.Bind) if nodes.op_name(bind.value) == THREEFRY]
    return dependents(body, [*filter(_holds_data, dict.fromkeys(nodes.find(body, Var))), *in_scalar_code, *draws])


def loops_on_floats(body: Stmt) -> bool:
    """Whether a float may have a say, through memory too, in how long a loop goes on."""
    found = {each for each in nodes.find(body, Var) if nodes.is_float(nodes.dtype_of(each))}

    def mark(body: Stmt, is_conditional: bool) -> None:
        for stmt in nodes.statements(body):
            for inner in nodes.bodies(stmt):
                mark(inner, is_conditional or threads.diverges(stmt, found))
            if not nodes.bodies(stmt) and (is_conditional or nodes.mentions(stmt, found)):
                found.update([stmt.var] if isinstance(stmt, tirx.Bind) else [], accesses.written(stmt))

    known = 0
    while known != len(found):
        known = len(found)
        mark(body, False)
    has_extent = any(nodes.mentions(nodes.header(loop), found) for loop in nodes.find(body, tirx.For))
    return has_extent or any(threads.diverges(loop, found) for loop in nodes.find(body, tirx.While))


def from_lanes(body: Stmt) -> set[Var]:
    """The names and variables that may differ between the iterations of a `T.Parallel` loop."""
    loops = list(filter(accesses.is_parallel, nodes.find(body, tirx.For)))
    return dependents(body, [v for loop in loops for v in (loop.loop_var, *accesses.private_variables(loop))])


def control_variables(body: Stmt) -> set[Buffer]:
    """The integer variables that depend on no `T.Parallel` index, and on data only through fetches.

    A device keeps these in registers, where they can be trip counts, conditions and offsets.
    """
    variables = set(filter(accesses.is_variable, accesses.allocated(body)))
    return variables - from_data(body) - from_lanes(body) if variables else variables


def _holds_data(variable: Var) -> bool:
    is_memory = nodes.is_buffer(variable) and not accesses.is_variable(variable)
    return is_memory or nodes.is_float(nodes.dtype_of(variable))


def steers(expr: Expr, controls: set[Buffer]) -> bool:
    """Whether scalar code can evaluate `expr`: it is integer work on indices and control variables."""
    is_plain = not (has_floats(expr) or is_random(expr))
    return is_plain and all(load.source in controls for load in nodes.find(expr, nodes.Load))


def has_floats(expr: Expr) -> bool:
    numbers = nodes.find(expr, (Var, tirx.FloatImm, tirx.Cast, nodes.Call))
    return any(nodes.is_float(nodes.dtype_of(number)) for number in numbers)
