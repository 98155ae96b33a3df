"""Runs blocks and parallel iterations one after the other, each with the variables that it should see."""

from tvm import tirx

from ...ir import accesses, nodes
from ...ir.launch import Launch
from ...ir.nodes import Module, PrimFunc, Stmt


@nodes.function_pass
def serialize_loops(func: PrimFunc, _mod: Module) -> PrimFunc:
    body = nodes.rewrite(func.body, tirx.For, _zero_for_each_block)
    body = nodes.rewrite(_allocating_first(body), tirx.For, _serialize)
    body = nodes.rewrite(body, tirx.While, _test_inside)
    return nodes.with_body(func, nodes.rewrite(body, (tirx.Break, tirx.Continue), _as_call))


def _zero_for_each_block(loop: Stmt) -> Stmt:
    launch = Launch.match(loop)
    return launch.with_body(_allocating_first(launch.body)).to_stmt() if launch else loop


def _allocating_first(body: Stmt) -> Stmt:
    allocations = nodes.find(body, tirx.AllocBuffer)
    variables = filter(accesses.is_variable, accesses.allocated(body))
    zeroing = [nodes.store(variable, [0], nodes.const(0, nodes.dtype_of(variable))) for variable in variables]
    return nodes.seq([*allocations, *zeroing, nodes.rewrite(body, tirx.AllocBuffer, lambda _: nodes.seq([]))])


def _serialize(loop: Stmt) -> Stmt:
    before, restore = [], []
    for variable in accesses.private_variables(loop) if accesses.is_parallel(loop) else ():
        outer = nodes.var(f"{variable.name}.outer", nodes.dtype_of(variable))
        before.append(tirx.Bind(outer, variable[0]))
        restore.append(nodes.store(variable, [0], outer))
    serial = nodes.loop(loop.loop_var, loop.extent, nodes.seq([*restore, loop.body]), span=loop.span)
    return nodes.seq([*before, serial, *restore])


def _test_inside(loop: Stmt) -> Stmt:
    """With its condition in its body, a `while` has room for statements that must run ahead of that."""
    leave = tirx.IfThenElse(tirx.Not(loop.condition), tirx.Break(), None, loop.span)
    return tirx.While(nodes.const(True, "bool"), nodes.seq([leave, loop.body]), loop.span)


def _as_call(jump: Stmt) -> Stmt:
    return tirx.Evaluate(tirx.break_loop() if isinstance(jump, tirx.Break) else tirx.continue_loop())
