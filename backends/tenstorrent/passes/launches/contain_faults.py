"""Makes a divisor of zero count as one, and keeps a scatter inside its on-chip buffer.

Needs tile IR. Whole tiles are computed, with their padding and both sides of each choice, so a zero that the kernel
never divides by must do no harm. A real fault is reported by the assertions of `insert_checks`, but a core runs on
after one has failed.
"""

from dataclasses import replace
from functools import partial

from tvm import tirx

from tilelang.ir import evaluate, indices, nodes, ops, tile
from tilelang.ir.launch import Launch, launches
from tilelang.ir.nodes import Analyzer, Expr, Module, PrimFunc, Stmt

from ..common.cutting import clamped


@nodes.function_pass
def contain_faults(func: PrimFunc, _mod: Module) -> PrimFunc:
    analyzer = indices.analyzer_for(func)

    def safe(division: Expr) -> Expr:
        divisor, dtype = division.b, nodes.dtype_of(division)
        zero, one = nodes.const(0, dtype), nodes.const(1, dtype)
        if nodes.is_float(dtype) or analyzer.can_prove(tirx.NE(divisor, zero)):
            return division
        return type(division)(division.a, tirx.Select(tirx.EQ(divisor, zero), one, divisor))

    def contained(launch: Launch) -> Stmt:
        body = nodes.rewrite(launch.body, tuple(evaluate.DIVISIONS), safe)
        return launch.with_body(nodes.rewrite(body, tirx.AttrStmt, partial(_scattering_inside, analyzer))).to_stmt()

    return nodes.with_body(func, nodes.seq(map(contained, launches(func))))


def _scattering_inside(analyzer: Analyzer, code: Stmt) -> Stmt:
    names = [bind.var for bind in nodes.find(code, tirx.Bind)]

    def inside(stmt: Stmt) -> Stmt:
        update = ops.AtomicUpdate.match(stmt)
        if update is None and not isinstance(stmt, tirx.BufferStore):
            return stmt
        target = update.target if update else nodes.load(stmt.buffer, stmt.indices)
        is_steered = nodes.find(target.indices, nodes.Load) or nodes.mentions(target, names)
        if not (is_steered and tile.is_scratch(target.source)):
            return stmt
        target = clamped(analyzer, target)
        if update:
            return replace(update, target=target).to_stmt()
        return nodes.store(target.source, target.indices, stmt.value, stmt.span)

    return nodes.rewrite(code, (tirx.BufferStore, tirx.Evaluate, tirx.Bind), inside)
