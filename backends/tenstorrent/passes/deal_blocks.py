"""Deals a launch's blocks out to the cores in turn, and adds what a core does once, around its blocks.

The core stays a symbol, `CORE`, so that the code does not grow with the grid. `BLOCKS` says how many blocks
there are, from which the host knows how many cores to start.
"""

import math

from tvm import tirx

from tilelang.ir import indices, nodes
from tilelang.ir.launch import launches
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Module, PrimFunc, Stmt
from tilelang.target.description import query

from ..calls import dataflow, queues, table
from .kernels import in_kernel
from .vectors.expr import CONSTANT, LANE_NUMBERS, SCALER, WIDE_SCALER

CORE = "tt.core"  # function attribute: the variable that numbers the cores, along x first
BLOCKS = "tt.blocks"  # function attribute

_WRITERS = {
    LANE_NUMBERS: dataflow.WRITE_LANE_NUMBERS,
    SCALER: dataflow.WRITE_SCALER["bfloat16"],
    WIDE_SCALER: dataflow.WRITE_SCALER["float32"],
}


@nodes.function_pass
def deal_blocks(func: PrimFunc, mod: Module) -> PrimFunc:
    if not launches(func):
        return func
    analyzer = indices.analyzer_for(func)
    (launch,) = launches(nodes.with_body(func, _tidy(func.body, analyzer)))
    grid = [analyzer.simplify(tirx.max(nodes.cast(extent, "int32"), 0)) for extent in launch.grid]
    blocks = _tidy(analyzer.simplify(math.prod(grid)), analyzer)
    core, block, span = nodes.var("core"), nodes.var("block"), launch.span
    bindings, rest = [], block
    for axis, (block_var, extent) in enumerate(zip(launch.block_vars, grid, strict=True)):
        extent = _tidy(extent, analyzer)
        index = rest if axis == len(grid) - 1 else tirx.truncmod(rest, extent)
        bindings.append(tirx.Bind(block_var, nodes.cast(index, nodes.dtype_of(block_var)), span))
        rest = tirx.truncdiv(rest, extent) if nodes.as_int(extent) != 0 else rest
    cores = nodes.const(math.prod(query(mod, "grid")))
    body = tirx.For(
        block,
        core,
        blocks - core,
        tirx.ForKind.SERIAL,
        nodes.seq([*bindings, launch.body]),
        step=cores,
        span=span,
    )
    used = dict.fromkeys(nodes.find(body, nodes.Var))
    for tile in (v for v in used if nodes.is_buffer(v) and nodes.scope_of(v) == CONSTANT):
        body = _with_constant(tile, body, span)
    return nodes.with_body(func, body).with_attr({CORE: core, BLOCKS: blocks})


def _with_constant(tile: Buffer, body: Stmt, span: nodes.Span | None) -> Stmt:
    reserve, push, wait, pop = (
        row.stmt(tile, 1, span=span) for row in (queues.RESERVE, queues.PUSH, queues.WAIT, queues.POP)
    )
    write = _WRITERS[tile.name].stmt(dataflow.WRITE_POINTER.expr(tile), span=span)
    before = [in_kernel("reader", [reserve, write, push], span), in_kernel("compute", [wait], span)]
    return nodes.seq([*before, body, in_kernel("compute", [pop], span)])


def _tidy(root: Stmt | Expr, analyzer: Analyzer) -> Stmt | Expr:
    """Simplifies the indices in calls, and divides as C++ does where the signs show that to be the same."""

    def simplify(call: nodes.Call) -> nodes.Call:
        row = table.device_call(call)
        if row is None:
            return call
        arguments = row.arguments(call).items()
        return row.expr(
            *(analyzer.simplify(x) if name.startswith(("tile", "dst")) else simplify_cast(x) for name, x in arguments)
        )

    def simplify_cast(argument: Expr) -> Expr:
        if not isinstance(argument, tirx.Cast) or nodes.is_float(nodes.dtype_of(argument.value)):
            return argument
        return analyzer.simplify(argument.value).astype(nodes.dtype_of(argument))

    def divide(expr: Expr) -> Expr:
        if analyzer.can_prove(expr.a >= 0) and analyzer.can_prove(expr.b > 0):
            return (tirx.Div if isinstance(expr, tirx.FloorDiv) else tirx.Mod)(expr.a, expr.b)
        return expr

    return nodes.rewrite(nodes.rewrite(root, nodes.Call, simplify), (tirx.FloorDiv, tirx.FloorMod), divide)
