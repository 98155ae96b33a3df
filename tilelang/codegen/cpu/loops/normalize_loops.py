"""Makes every loop inside a block an ordered one, and gives each allocation the scope that its meaning has.

From here on a buffer is fresh each time that its allocation is reached. So a block's buffers are allocated where it
starts, and each iteration of a `T.Parallel` loop allocates its own copy of the variables that it changes.

Needs kernel IR without reducers or threads.
"""

from dataclasses import replace

from tvm import tirx

from ....ir import accesses, nodes
from ....ir.launch import Launch
from ....ir.nodes import Module, PrimFunc, Stmt
from ..analysis.dependence import has_own_jump


@nodes.function_pass
def normalize_loops(func: PrimFunc, _mod: Module) -> PrimFunc:
    body = nodes.rewrite(func.body, tirx.AttrStmt, lambda scope: scope.body)
    body = nodes.rewrite(_allocating_first(body), tirx.For, _ordered)
    return nodes.with_body(func, nodes.rewrite(body, tirx.While, _test_inside))


def _allocating_first(body: Stmt) -> Stmt:
    """Of the function's body or a block's."""
    allocations: list[Stmt] = []

    def without_allocations(stmt: Stmt) -> Stmt:
        if isinstance(stmt, tirx.AllocBuffer):
            allocations.append(stmt)
            if accesses.is_variable(stmt.buffer):
                allocations.append(nodes.store(stmt.buffer, [0], nodes.const(0, nodes.dtype_of(stmt.buffer))))
            return nodes.seq([])
        if launch := Launch.match(stmt):
            return _with_named_grid(launch.with_body(_allocating_first(launch.body)))
        inner = [nodes.seq(map(without_allocations, nodes.statements(part))) for part in nodes.bodies(stmt)]
        return nodes.with_bodies(stmt, inner)

    rest = [without_allocations(stmt) for stmt in nodes.statements(body)]
    return nodes.seq([*allocations, *rest])


def _with_named_grid(launch: Launch) -> Stmt:
    """No check of an extent can then come between the loops of a launch."""
    binds = [tirx.Bind(nodes.var("blocks", nodes.dtype_of(extent)), extent, launch.span) for extent in launch.grid]
    return nodes.seq([*binds, replace(launch, grid=tuple(bind.var for bind in binds)).to_stmt()])


def _ordered(loop: Stmt) -> Stmt:
    if loop.kind == tirx.ForKind.THREAD_BINDING:
        return loop
    body = loop.body
    if accesses.is_parallel(loop):
        own = set(accesses.allocated(body))
        for variable in (variable for variable in accesses.private_variables(loop) if variable not in own):
            copy = nodes.buffer(variable.name, (1,), nodes.dtype_of(variable), nodes.VARIABLE)
            start = [tirx.AllocBuffer(copy), nodes.store(copy, [0], variable[0])]
            body = nodes.seq([*start, nodes.substitute(body, {variable: copy})])
    if nodes.as_int(loop.extent) == 1 and not has_own_jump(body):
        return nodes.substitute(body, {loop.loop_var: loop.min})
    return nodes.loop(loop.loop_var, loop.extent, body, span=loop.span)


def _test_inside(loop: Stmt) -> Stmt:
    """With its condition in its body, a `while` has room for statements that must run ahead of that."""
    leave = tirx.IfThenElse(tirx.Not(loop.condition), tirx.Break(), None, loop.span)
    return tirx.While(nodes.const(True, "bool"), nodes.seq([leave, loop.body]), loop.span)
