"""Thread-level code in kernel IR: its ops, and which values differ between the threads of a block.

The threads of a block run each statement together. A *block statement*, which is a tile op, a `T.Parallel`
loop or a reducer's update, runs once if any thread reaches it, and may use nothing that differs between them.
The calls here stand only as the whole value of a `Bind`.
"""

from collections.abc import Sequence

import numpy as np
from tvm import tirx

from ..errors import CompileError
from . import accesses, nodes, ops
from .nodes import Expr, Stmt, Var
from .numbers import convert, dtype_name

WARP_SIZE = 32
AXES = "xyz"

THREAD_INDEX = "tl.thread_index"  # () -> the thread's number in its block, with x varying fastest
WARP_REDUCE = "tl.warp_reduce"  # (value) -> its reduction over the warp, by the attribute `kind`
SHUFFLE = "tl.shuffle"  # (value, lane) -> the value that this lane of the warp has
# (value) -> its reduction, by the attribute `kind`, over the threads that differ only along the attribute `axes`
ALL_REDUCE = "tl.all_reduce"
SYNC = "tl.sync"  # a statement: no thread goes on before all have come
WARP_CALLS = (WARP_REDUCE, SHUFFLE)
COLLECTIVES = (*WARP_CALLS, ALL_REDUCE)
for _name in (THREAD_INDEX, *COLLECTIVES, SYNC):
    nodes.register_op(_name)


def _by_warp(values: np.ndarray, active: np.ndarray, absent: float) -> np.ndarray:
    """A row for each warp, with `absent` for a thread that does not exist or does not take part."""
    filler = convert(absent, dtype_name(values.dtype))
    padding = np.full(-len(active) % WARP_SIZE, filler)
    return np.concatenate([np.where(active, values, filler), padding]).reshape(-1, WARP_SIZE)


def warp_reduce(values: np.ndarray, active: np.ndarray, kind: str) -> np.ndarray:
    reduction, dtype = ops.REDUCTIONS[kind], dtype_name(values.dtype)
    totals = reduction.fold(_by_warp(values, active, reduction.identity(dtype)), dtype)
    return totals[np.arange(len(active)) // WARP_SIZE]


def shuffle(values: np.ndarray, lanes: np.ndarray, active: np.ndarray) -> np.ndarray:
    return _by_warp(values, active, 0)[np.arange(len(active)) // WARP_SIZE, lanes]


def reduced_dims(call: Expr, counts: Sequence[int]) -> list[int]:
    """The axes that an `ALL_REDUCE` runs along, of an array of the threads whose last axis is x."""
    return [dim for dim, axis in enumerate(AXES[: len(counts)][::-1]) if axis in str(call.attrs["axes"])]


def all_reduce(call: Expr, values: np.ndarray, active: np.ndarray, counts: Sequence[int]) -> np.ndarray:
    reduction, dtype = ops.REDUCTIONS[str(call.attrs["kind"])], dtype_name(values.dtype)
    terms = np.where(active, values, convert(reduction.identity(dtype), dtype)).reshape(counts[::-1])
    dims = reduced_dims(call, counts)
    groups = np.moveaxis(terms, dims, range(-len(dims), 0))
    totals = reduction.fold(groups.reshape(*groups.shape[: terms.ndim - len(dims)], -1), dtype)
    return np.broadcast_to(np.expand_dims(totals, dims), terms.shape).ravel()


def uses_threads(root: Stmt) -> bool:
    return calls(root, THREAD_INDEX, *COLLECTIVES, SYNC) or _has_bare_atomic(root)


def _has_bare_atomic(body: Stmt) -> bool:
    """Whether an atomic update stands outside `T.Parallel`, where each thread makes it."""
    return any(
        ops.AtomicUpdate.match(stmt) or any(map(_has_bare_atomic, nodes.bodies(stmt)))
        for stmt in nodes.statements(body)
        if not accesses.is_parallel(stmt)
    )


def calls(root: Stmt | Expr, *names: str) -> bool:
    return any(nodes.op_name(call) in names for call in nodes.find(root, nodes.Call))


def is_block_statement(stmt: Stmt) -> bool:
    if printed := ops.Print.match(stmt):
        return printed.form != "text"
    return accesses.is_parallel(stmt) or nodes.op_name(stmt) in ops.OPS or bool(ops.ReducerUpdate.match(stmt))


def has_divergent_jump(body: Stmt, varying: set[Var], is_divergent: bool = False) -> bool:
    """Whether only some threads may take a `break` or `continue` of the loop that has this body."""
    for stmt in nodes.statements(body):
        if is_divergent and isinstance(stmt, tirx.Break | tirx.Continue):
            return True
        if isinstance(stmt, tirx.IfThenElse):
            splits = is_divergent or nodes.mentions(stmt.condition, varying)
            if any(has_divergent_jump(arm, varying, splits) for arm in nodes.bodies(stmt)):
                return True
    return False


def diverges(stmt: Stmt, varying: set[Var]) -> bool:
    """Whether threads may take different paths through a loop or branch."""
    is_loop = isinstance(stmt, tirx.For | tirx.While)
    return nodes.mentions(nodes.header(stmt), varying) or (is_loop and has_divergent_jump(stmt.body, varying))


def varying_values(body: Stmt) -> set[Var]:
    """The names, variables and local buffers of a launch whose value may depend on the thread."""
    varying: set[Var] = set()

    def mark(body: Stmt, is_divergent: bool) -> None:
        for stmt in nodes.statements(body):
            if isinstance(stmt, tirx.Bind):
                if uses_threads(stmt) or nodes.mentions(stmt.value, varying):
                    varying.add(stmt.var)
            elif isinstance(stmt, tirx.BufferStore):
                is_private = nodes.scope_of(stmt.buffer) in nodes.PER_THREAD
                if is_private and (is_divergent or nodes.mentions(stmt, varying)):
                    varying.add(stmt.buffer)
            elif not is_block_statement(stmt):
                for inner in nodes.bodies(stmt):
                    mark(inner, is_divergent or diverges(stmt, varying))

    known = -1 if uses_threads(body) else 0
    while known != len(varying):
        known = len(varying)
        mark(body, False)
    return varying


def recomputable_names(body: Stmt) -> dict[Var, Expr]:
    """The varying names of a launch whose value is the same wherever it is worked out, each with that value."""
    varying, written = varying_values(body), accesses.written(body)
    binds = (bind for bind in nodes.find(body, tirx.Bind) if bind.var in varying and not uses_threads(bind))
    return {bind.var: bind.value for bind in binds if not nodes.mentions(bind.value, written)}


def check_block_statements(body: Stmt, varying: set[Var], is_divergent: bool = False) -> None:
    for stmt in nodes.statements(body):
        if is_divergent and ops.ReducerUpdate.match(stmt):
            message = "an update outside T.Parallel counts once for the block, so it cannot depend on the thread"
            raise CompileError(message, stmt.span, "update the reducer in a T.Parallel loop")
        if is_block_statement(stmt):
            _check_uniform(stmt, varying)
        else:
            for inner in nodes.bodies(stmt):
                check_block_statements(inner, varying, is_divergent or diverges(stmt, varying))


def _check_uniform(body: Stmt, varying: set[Var]) -> None:
    for stmt in nodes.statements(body):
        for value in nodes.find(nodes.header(stmt), Var) if varying else ():
            if value in varying:
                raise CompileError(
                    f"{value.name} differs between threads, but T.Parallel and tile operations "
                    "belong to the whole block",
                    stmt.span,
                    "pass it through a shared buffer, or loop with T.serial",
                )
        for inner in nodes.bodies(stmt):
            _check_uniform(inner, varying)
