"""Decodes a gemm's packed factor with no lane moves, since the gemm may sum along K in any order.

Where a factor reads `packed[i, k // 2]`, its even positions along K are one *phase* and its odd ones another. Each
phase reads `packed` as it lies, and has a gemm of its own. The other factor's phases are its products with constant
matrices of zeros and ones. Those are exact for finite 16-bit numbers, so the kernel's exact form goes without.

Needs tile IR whose blocks have their size.
"""

import math
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.index_patterns import IndexPattern
from tilelang.ir.launch import launches
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Stmt
from tilelang.transform.remove_dead_ops import without_dead_ops

from ...ir.formats import FIDELITIES, SIGNIFICANDS
from ...ir.tensix import Tensix
from ...ir.types import ProgramType
from ..common.estimates import Estimator
from ..common.kinds import launch_pass
from ..common.room import Room
from ..common.sites import likely_trips


@launch_pass
def split_packed_factors(func: PrimFunc, mod: Module) -> PrimFunc:
    ops = list(tile.ops_in(func.body))
    is_precise = FIDELITIES.index(Tensix.of(mod).fidelity) >= FIDELITIES.index("HiFi3")
    if ProgramType.of(mod["main"]).is_exact or not is_precise or not any(isinstance(op, tile.Gemm) for op in ops):
        return func
    (launch,), splitter = launches(func), _Splitter(func, mod, ops)
    body = splitter.body(launch.body, 1)
    if not splitter.constants:
        return func
    launch = launch.with_body(nodes.seq([*tile.emit_all(*splitter.constants), body]))
    return without_dead_ops(nodes.with_body(func, launch.to_stmt()))


class _Splitter:
    def __init__(self, func: PrimFunc, mod: Module, ops: list[tile.TileOp]) -> None:
        self.analyzer, self.estimator, self.room = indices.analyzer_for(func), Estimator(mod), Room(func, mod)
        self.readers = Counter(operand for op in ops for operand in op.operands)
        self.constants: list[tile.Map] = []

    def body(self, body: Stmt, visits: int) -> Stmt:
        makers: dict[Buffer, tile.Map] = {}
        parts = []
        for stmt in (stmt for stmt in nodes.statements(body) if not tile.is_value_allocation(stmt)):
            if (op := tile.parse(stmt)) is None:
                trips = likely_trips(stmt, self.analyzer) if nodes.bodies(stmt) else 1
                parts.append(tile.map_bodies(stmt, partial(self.body, visits=visits * trips)))
                continue
            if isinstance(op, tile.Map) and self.readers[op.result] == 1 and not any(map(tile.is_state, op.operands)):
                makers[op.result] = op
            if isinstance(op, tile.Gemm):
                parts += tile.emit_all(*self.phases(op, makers, visits, _is_running_sum(op, body)))
            else:
                parts += tile.emit(op)
        return nodes.seq(parts)

    def phases(
        self, gemm: tile.Gemm, makers: dict[Buffer, tile.Map], visits: int, is_running_sum: bool
    ) -> list[tile.TileOp]:
        depths = {"a": int(not gemm.transpose_a), "b": int(gemm.transpose_b)}
        values = [gemm.result, *gemm.operands]
        if any(len(value.shape) != 2 for value in values) or nodes.dtype_of(gemm.a) not in SIGNIFICANDS:
            return [gemm]
        for own, other in ("ba", "ab"):
            maker, plain = makers.get(getattr(gemm, own)), getattr(gemm, other)
            count = maker and self.packing(maker, depths[own])
            if maker is None or not count or nodes.dtype_of(plain) != nodes.dtype_of(maker.result):
                continue
            pickers = [_picker(plain, depths[other], count, phase, gemm) for phase in range(count)]
            if not self.pays(maker.result, plain, gemm.depth, count, visits):
                continue
            if not all(self.room.take(picker.result) for picker in pickers):
                continue
            self.constants += pickers
            ops, total = self.decoded(maker, depths[own], count), gemm.addend
            picked = [_picked(plain, depths[other], picker) for picker in pickers]
            for phase, (decoded, part) in enumerate(zip(ops[-count:], picked, strict=True)):
                result = gemm.result if phase == count - 1 else tile.like(gemm.result)
                ops.append(replace(gemm, result=result, addend=total, **{own: decoded.result, other: part.result}))
                if not is_running_sum:
                    total = result
                elif phase < count - 1:  # each then only adds to the state, which need not be read for that
                    ops.append(tile.Carry(total, result, gemm.span))
            return [*picked, *ops]
        return [gemm]

    def packing(self, op: tile.Map, depth: int) -> int:
        """How many neighbours along K all of a map's reads share, if each phase then has whole tiles. Else 0."""
        axis, extent, side = op.axes[depth], nodes.static_shape(op.result)[depth], self.estimator.tile
        moving = [index for load in tile.tile_loads(op.expr) for index in load.indices if nodes.mentions(index, [axis])]
        patterns = [IndexPattern.match(self.analyzer, index, axis, extent) for index in moving]
        for count in (count for count in range(2, extent // side + 1) if extent % (count * side) == 0):
            groups = [None if pattern is None else pattern.steps.reshape(-1, count) for pattern in patterns]
            is_shared = all(group is not None and (group == group[:, :1]).all() for group in groups)
            if is_shared and any(group is not None and (np.diff(group[:, 0]) == 1).all() for group in groups):
                return count
        return 0

    def pays(self, packed: Buffer, plain: Buffer, depth: int, count: int, visits: int) -> bool:
        estimator, side = self.estimator, self.estimator.tile
        own, others = (math.prod(map(estimator.tensix.tiles, nodes.static_shape(value))) for value in (packed, plain))
        picking = others * depth // side * estimator.product("bfloat16") + 2 * count * estimator.op_latency()
        constants = (depth // side) ** 2 * 4 * estimator.arithmetic()
        return visits * (2 * own * estimator.lane_move() - picking) > constants

    def decoded(self, op: tile.Map, depth: int, count: int) -> list[tile.TileOp]:
        """The maps of the lane moves that are left, which all phases share, and then each phase's own."""
        shape = list(nodes.static_shape(op.result))
        shape[depth] //= count
        axes = list(op.axes)
        axes[depth] = nodes.var(op.axes[depth].name)
        indices.bind(self.analyzer, axes[depth], shape[depth])
        shared: dict[Expr, tile.Map] = {}

        def at(expr: Expr, phase: int) -> Expr:
            expr = nodes.substitute(expr, {op.axes[depth]: axes[depth] * count + phase})
            return nodes.rewrite(expr, (tirx.FloorDiv, tirx.FloorMod, tirx.RShift, tirx.BitwiseAnd), simplified)

        def simplified(step: Expr) -> Expr:
            return indices.simplified(self.analyzer, step) if nodes.dtype_of(step) == "int32" else step

        def part(name: str, dtype: str, expr: Expr) -> tile.Map:
            result = tile.new_value(name, shape, dtype)
            return tile.Map.of(result, lambda *index: tile.Map(result, tuple(axes), expr, None).at(index), op.span)

        def read(load: nodes.Load) -> Expr:
            new = indices.with_simple_indices(self.analyzer, at(load, 0))
            if indices.sweeps_rectangle(new.indices, axes):
                return new
            known = next(
                (made for old, made in shared.items() if old.source.same_as(new.source) and nodes.equal(old, new)), None
            )
            made = known or shared.setdefault(new, part(load.source.name, nodes.dtype_of(load), new))
            return nodes.load(made.result, axes)

        expr = nodes.rewrite(op.expr, nodes.Load, read)
        phases = [part(op.result.name, nodes.dtype_of(op.result), at(expr, phase)) for phase in range(count)]
        return [*shared.values(), *phases]


def _is_running_sum(gemm: tile.Gemm, body: Stmt) -> bool:
    """Whether a body does nothing with the gemm's addend but to replace it with the result."""
    users = [op for op in tile.ops_in(body) if gemm.addend in {op.result, *op.operands}]
    carries = [op for op in map(tile.parse, nodes.statements(body)) if isinstance(op, tile.Carry)]
    return len(users) == 2 and any(op.source.same_as(gemm.result) and op.result.same_as(gemm.addend) for op in carries)


def _picker(plain: Buffer, depth: int, count: int, phase: int, gemm: tile.Gemm) -> tile.Map:
    """The matrix whose product with `plain` has one phase of its axis `depth`."""
    shape = [gemm.depth, gemm.depth // count][:: 1 if depth else -1]
    result = tile.new_value(f"{plain.name}_picker", shape, nodes.dtype_of(plain))
    return tile.Map.of(result, lambda *at: tirx.EQ(at[1 - depth], at[depth] * count + phase), gemm.span)


def _picked(plain: Buffer, depth: int, picker: tile.Map) -> tile.Gemm:
    a, b = (plain, picker.result) if depth else (picker.result, plain)
    shape = nodes.static_shape(a)[0], nodes.static_shape(b)[1]
    return tile.Gemm(tile.new_value(plain.name, shape, nodes.dtype_of(plain)), a, b, None, False, False, picker.span)
