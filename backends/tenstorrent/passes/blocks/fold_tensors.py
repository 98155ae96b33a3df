"""Folds a tensor that is one long row into a matrix, so that it fills its tiles.

As it is, such a tensor has one row of numbers in each tile. If a block index steps along it by some width, it is also
a matrix of that width, in which each block works on one row. `stack_rows` then stacks those rows. The host makes this
layout, and fills up the last row with zeros. A ttnn tensor stays as it is. An index map then defines the matrix, and
its rows move in pieces.

Needs tile IR. Leaves the folds or the index maps in the launch's type. A folded tensor takes its parameter's place.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.launch import safe_value
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc
from tilelang.ir.scalar_ops import if_then_else
from tilelang.ir.signature import tensor_params

from ...ir.calls.pieces import FACE
from ...ir.formats import WIDE
from ...ir.tensix import Tensix, option
from ...ir.tensors import Fold, IndexMap
from ...ir.types import LaunchType, ProgramType
from ..common.block_axes import BlockAxis
from ..common.kinds import launch_pass
from ..common.weights import compressed_tensors
from ..common.windows import Transfer, window_axes, with_edges_found
from .block import Block
from .stack_rows import stacks_into_tiles


@launch_pass
def fold_tensors(func: PrimFunc, mod: Module) -> PrimFunc:
    form, side = ProgramType.of(mod["main"]), Tensix.of(mod).tile
    if form.is_exact and not form.is_on_device:  # it may have to follow a form for ttnn tensors
        return func
    if not (option(mod, "resize_blocks") and any(_has_few_rows(tensor, side) for tensor in tensor_params(func))):
        return func
    if (block := Block.of(func)) is None:
        return func
    mapped = {name for own, found in LaunchType.of(func).index_maps.items() for name in (own, found.tensor)}
    for axis in block.axes:
        if widths := {each: width for each, width in _widths(block, axis, side).items() if each.name not in mapped}:
            folder = (_Mapper if form.is_on_device else _Folder)(block, widths, mod)
            if (folded := folder.folded()) is not None and stacks_into_tiles(folded, axis, side):
                return folder.declared(folded.to_func())
    return func


def _long_axis(tensor: Buffer) -> int:
    """The last whose extent is not 1."""
    return max((axis for axis, size in enumerate(tensor.shape) if nodes.as_int(size) != 1), default=-1)


def _has_few_rows(tensor: Buffer, side: int) -> bool:
    """Whether its tiles are mostly padding, however long it is."""
    axis = _long_axis(tensor)
    return axis == 0 or (axis > 0 and (nodes.as_int(tensor.shape[axis - 1]) or side) < side // 2)


def _widths(block: Block, axis: BlockAxis, side: int) -> dict[Buffer, int]:
    """For each tensor of few rows along which this block index takes steps of several elements, the step."""
    widths = {}
    for op in block.transfers:
        if _has_few_rows(tensor := op.window.source, side):
            form = indices.linear_form(op.window.region[_long_axis(tensor)].min, [axis.var])
            if form is not None and form[0][0] > 1:
                widths[tensor] = form[0][0]
    return widths


class _Folder:
    def __init__(self, block: Block, widths: Mapping[Buffer, int], mod: Module) -> None:
        self.block, self.widths, self.analyzer = block, widths, block.analyzer
        self.matrices = {}
        for tensor, width in widths.items():
            *outer, length = list(tensor.shape)[: _long_axis(tensor) + 1]
            shape = [*outer, self.analyzer.simplify(tirx.ceildiv(length, width)), width]
            self.matrices[tensor] = nodes.qualified(tensor, nodes.qualifiers_of(tensor), shape)
        ops = (op for func in mod.functions.values() for op in tile.ops_in(func.body))
        self.stored = {op.window.source.name for op in ops if isinstance(op, tile.Store)}

    def folded(self) -> Block | None:
        """None unless each use of these tensors is a window within one row."""
        if not all(self.is_in_one_row(op) for op in self.block.transfers if op.window.source in self.widths):
            return None
        body = tile.rewrite_ops(self.block.body, self.on_matrix)
        if nodes.mentions(body, self.widths):
            return None
        return replace(self.block, body=with_edges_found(self.analyzer, body))

    def declared(self, func: PrimFunc) -> PrimFunc:
        params = [self.matrices.get(param, param) for param in func.params]
        func = tirx.PrimFunc(params, func.body, attrs=func.attrs, span=func.span)
        return LaunchType.update(func, folds={each.name: Fold(_long_axis(each), n) for each, n in self.widths.items()})

    def row_and_column(self, op: Transfer) -> tuple[Expr, Expr]:
        start, width = op.window.region[_long_axis(op.window.source)].min, self.widths[op.window.source]
        return self.analyzer.simplify(start // width), self.analyzer.simplify(start % width)

    def is_in_one_row(self, op: Transfer) -> bool:
        tensor, (_, column) = op.window.source, self.row_and_column(op)
        axis, ranges = _long_axis(tensor), list(op.window.region)
        return (
            list(window_axes(op).values()) == [axis]
            and all(nodes.as_int(part.min) == 0 for part in ranges[axis + 1 :])
            and indices.is_multiple(self.analyzer, column, int(ranges[axis].extent))
            and self.analyzer.can_prove(column + ranges[axis].extent <= self.widths[tensor])
        )

    def on_matrix(self, op: tile.TileOp) -> Iterator[tile.TileOp]:
        if not isinstance(op, Transfer) or (tensor := op.window.source) not in self.widths:
            yield op
            return
        axis, starts, extents = _long_axis(tensor), nodes.starts_of(op.window), nodes.extents_of(op.window)
        corner, shape = [*starts[:axis], *self.row_and_column(op)], [*extents[:axis], 1, extents[axis]]
        moved = replace(op, window=nodes.region(self.matrices[tensor], corner, shape))
        if isinstance(moved, tile.Store) or not self.needs_mask(op):
            yield moved
            return
        assert isinstance(op, tile.Load)
        (place,), loaded, safe = window_axes(op), tile.like(op.result), safe_value(self.block.func, tensor)
        start, length = (nodes.cast(each, "int32") for each in (starts[axis], tensor.shape[axis]))
        yield replace(moved, result=loaded)
        yield tile.Map.of(
            op.result, lambda *at: if_then_else(start + at[place] < length, nodes.load(loaded, at), safe), op.span
        )

    def needs_mask(self, op: Transfer) -> bool:
        """Whether a load may reach the end of the last row, and find other numbers there than its safe value."""
        tensor = op.window.source
        axis = _long_axis(tensor)
        has_end = axis in op.ragged_axes and not indices.is_multiple(
            self.analyzer, tensor.shape[axis], self.widths[tensor]
        )
        return has_end and (tensor.name in self.stored or safe_value(self.block.func, tensor).value != 0)


class _Mapper(_Folder):
    """Each matrix is a tensor of the compiler's own, which is nowhere in memory."""

    def __init__(self, block: Block, widths: Mapping[Buffer, int], mod: Module) -> None:
        super().__init__(block, widths, mod)
        self.compressed = compressed_tensors(mod)
        names = {*(param.name for param in block.func.params), *LaunchType.of(block.func).index_maps}
        for tensor, matrix in self.matrices.items():
            name = f"{tensor.name}_folded"
            while name in names:
                name += "_again"
            names.add(name)
            self.matrices[tensor] = nodes.buffer(name, matrix.shape, nodes.dtype_of(tensor))

    def is_in_one_row(self, op: Transfer) -> bool:
        """And whether pieces can move it."""
        tensor = op.window.source
        start, extent = op.window.region[-1].min, int(op.window.region[-1].extent)
        return (
            super().is_in_one_row(op)
            and extent % FACE == self.widths[tensor] % FACE == 0
            and (isinstance(op, tile.Store) or indices.is_multiple(self.analyzer, tensor.shape[-1], FACE))
            and nodes.dtype_of(start) == "int32"
            and nodes.dtype_of(tensor) not in WIDE
            and tensor.name not in self.compressed
            and safe_value(self.block.func, tensor).value == 0
            and not (isinstance(op, tile.Store) and op.combine)
        )

    def needs_mask(self, op: Transfer) -> bool:
        return False

    def declared(self, func: PrimFunc) -> PrimFunc:
        maps = dict(LaunchType.of(func).index_maps)
        for tensor, matrix in self.matrices.items():
            *outer, row, column = axes = tuple(nodes.var("position") for _ in matrix.shape)
            maps[matrix.name] = IndexMap(tensor.name, axes, (*outer, row * self.widths[tensor] + column))
        return LaunchType.update(func, index_maps=maps)
