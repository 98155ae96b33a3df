"""Computes a gemm's factor once, in a launch of its own, where several blocks would each compute the same.

A quantised weight is the usual case: every block of rows decodes it again. The new launch stores the factor in a
*temporary*, a tensor that no caller sees, and the gemm loads it. That is done where the estimate says that it pays.

Needs tile IR, with a function for each launch. It numbers the launches anew.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import tvm
from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Stmt, Var
from tilelang.ir.signature import WORKSPACES
from tilelang.transform.remove_dead_ops import without_dead_ops

from ...ir.formats import TILE_DTYPES
from ...ir.tensix import Tensix, option
from ...ir.types import LaunchType, ProgramType
from ..common.block_axes import BlockAxis
from ..common.estimates import only_drops_axes
from .block import Block
from .resize_blocks import best_cycles

_WORTHWHILE = 0.9
_MOST_ELEMENTS = 2**28  # of a temporary, so that it leaves DRAM to the caller


@nodes.module_pass
def precompute_factors(mod: Module) -> Module:
    # The exact form is seldom run, and may follow the fast one on the same tensors.
    if not option(mod, "resize_blocks") or ProgramType.of(mod["main"]).is_exact:
        return mod
    main, own = mod["main"], [func for func in nodes.functions_of(mod).values() if LaunchType.find(func)]
    names, done = {param.name for param in main.params}, list[PrimFunc]()
    temporaries: list[Buffer] = []
    for func in sorted(own, key=lambda func: LaunchType.of(func).number):
        while split := _best_split(func, nodes.as_seen_by(func, mod), names):
            func = split.rest
            done.append(split.first)
            temporaries.append(split.temporary)
            names.add(split.temporary.name)
        done.append(func)
    if not temporaries:
        return mod

    def with_temporaries(func: PrimFunc) -> PrimFunc:
        count = int(func.attrs.get(WORKSPACES, 0)) + len(temporaries)
        wider = tirx.PrimFunc([*func.params, *temporaries], func.body, attrs=func.attrs, span=func.span)
        return wider.with_attr(WORKSPACES, count)

    functions = {"main": ProgramType.update(with_temporaries(main), temporaries=[each.name for each in temporaries])}
    for number, func in enumerate(map(with_temporaries, done)):
        name = f"launch_{number}"
        functions[name] = LaunchType.update(func.with_attr("global_symbol", name), number=number)
    return tvm.IRModule(functions, attrs=mod.attrs)


@dataclass(frozen=True, eq=False)
class _Split:
    """`first` fills the temporary, and `rest` reads it."""

    temporary: Buffer
    first: PrimFunc
    rest: PrimFunc


def _best_split(func: PrimFunc, mod: Module, names: set[str]) -> _Split | None:
    ops = list(tile.ops_in(func.body))
    computed = {op.result for op in ops if isinstance(op, tile.Map)}
    if not any(isinstance(op, tile.Gemm) and computed & {op.a, op.b} for op in ops) or not (block := Block.of(func)):
        return None
    splits = list(_Splitter(block, Tensix.of(mod).tile, names).splits())
    costs = {split: best_cycles(split.first, mod) + best_cycles(split.rest, mod) for split in splits}
    best = min(splits, key=costs.__getitem__, default=None)
    return best if best and costs[best] < _WORTHWHILE * best_cycles(func, mod) else None


def _counted_ops(body: Stmt, loops: tuple[BlockAxis, ...] = ()) -> Iterator[tuple[tile.TileOp, tuple[BlockAxis, ...]]]:
    """The ops that only plain loops stand round, with those loops."""
    for stmt in nodes.statements(body):
        if op := tile.parse(stmt):
            yield op, loops
        elif isinstance(stmt, tirx.For) and nodes.as_int(stmt.min) == 0 and stmt.step is None:
            yield from _counted_ops(stmt.body, (*loops, BlockAxis(stmt.loop_var, stmt.extent)))


class _Splitter:
    def __init__(self, block: Block, side: int, names: set[str]) -> None:
        self.block, self.side, self.names = block, side, names
        self.loops = dict(_counted_ops(block.body))
        self.makers = {op.result: op for op in self.loops if op.result is not None and not tile.is_state(op.result)}
        self.written = {op.window.source for op in block.ops if isinstance(op, tile.Store)}

    def splits(self) -> Iterator[_Split]:
        for gemm in (op for op in self.loops if isinstance(op, tile.Gemm)):
            for value, other, depth in (
                (gemm.a, gemm.b, int(not gemm.transpose_a)),
                (gemm.b, gemm.a, int(gemm.transpose_b)),
            ):
                if (ops := self.making(value)) and (split := self.split(ops, self.making(other) or [], depth)):
                    yield split

    def making(self, value: Buffer) -> list[tile.TileOp] | None:
        """The ops that make a value, in order, if they start from nothing but tensors that the launch leaves alone."""
        found, pending = set[tile.TileOp](), [value]
        while pending:
            op = self.makers.get(pending.pop())
            is_load = isinstance(op, tile.Load) and op.window.source not in self.written
            if op is None or not (is_load or isinstance(op, tile.Map | tile.Reduce)):
                return None
            pending += [] if op in found else op.operands
            found.add(op)
        return [op for op in self.loops if op in found]

    def split(self, ops: Sequence[tile.TileOp], others: Sequence[tile.TileOp], depth: int) -> _Split | None:
        """`others` make the gemm's other factor, and `depth` is the value's axis that the gemm sums along."""
        last, used = ops[-1], _variables(ops)
        if not isinstance(last, tile.Map) or all(isinstance(op, tile.Load) or only_drops_axes(op) for op in ops):
            return None
        value, loops = last.result, self.loops[last]
        shape, around = nodes.static_shape(value), [*self.block.axes, *loops]
        axes = [axis for axis in around if axis.var in used]
        is_repeated = any(nodes.as_int(axis.extent) != 1 for axis in around if axis not in axes)
        is_whole_tiles = len(shape) == 2 and not any(extent % self.side for extent in shape)
        if not (is_repeated and is_whole_tiles and nodes.dtype_of(value) in TILE_DTYPES):
            return None
        inner = [stmt.var for stmt in nodes.find(self.block.body, tirx.Bind)]
        inner += [loop.loop_var for loop in nodes.find(self.block.body, tirx.For) if loop.kind != tirx.ForKind.PARALLEL]
        is_counted = all((nodes.as_int(axis.extent) or 0) > 0 and nodes.dtype_of(axis.var) == "int32" for axis in axes)
        if not is_counted or used.intersection(inner) - {axis.var for axis in axes}:
            return None
        # Any place would be right. These let the trips merge, and the blocks too.
        shared = _variables(others)
        along = {
            depth: next((axis for axis in reversed(loops) if axis in axes), None),
            1 - depth: next((axis for axis in self.block.axes if axis in axes and axis.var not in shared), None),
        }
        stacked = [axis for axis in axes if axis not in along.values()]
        starts: list[Expr | int] = [axis.var for axis in stacked]
        sizes = [int(axis.extent) for axis in stacked]
        for axis, extent in zip((along[0], along[1]), shape, strict=True):
            starts.append(axis.var * extent if axis else 0)
            sizes.append(int(axis.extent) * extent if axis else extent)
        if math.prod(sizes) > _MOST_ELEMENTS:
            return None
        temporary = nodes.buffer(self.name_for(value), sizes, nodes.dtype_of(value))
        window = nodes.region(temporary, starts, [*[1] * len(stacked), *shape])
        body = nodes.seq(tile.emit_all(*ops, tile.Store(value, window, (), last.span)))
        first = Block(self.block.func, axes, body).to_func()
        load = tile.Load(value, window, (), last.span)
        rest = tile.rewrite_ops(self.block.body, lambda op: [load if value.same_as(op.result) else op])
        return _Split(temporary, first, without_dead_ops(replace(self.block, body=rest).to_func()))

    def name_for(self, value: Buffer) -> str:
        name = f"{value.name}_precomputed"
        while name in self.names:
            name += "_again"
        return name


def _variables(ops: Sequence[tile.TileOp]) -> set[Var]:
    return set(nodes.find([op.to_stmt() for op in ops], Var))
