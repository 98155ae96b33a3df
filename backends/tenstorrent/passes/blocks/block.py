"""One block of a launch, as the passes that change its size see it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.launch import launches
from tilelang.ir.nodes import Analyzer, Buffer, Expr, PrimFunc, Stmt, Var

from ..common.block_axes import BlockAxes, BlockAxis, launched_over

Transfer = tile.Load | tile.Store
Places = Mapping[Transfer, int]  # for some transfers, an axis of the window


def value_of(op: Transfer) -> Buffer:
    return op.result if isinstance(op, tile.Load) else op.source


def window_axes(op: Transfer) -> dict[int, int]:
    """The window's axis for each long axis of the value. The two may differ in their axes of extent 1."""
    own = {axis: extent for axis, extent in enumerate(nodes.static_shape(value_of(op))) if extent > 1}
    theirs = {axis: int(extent) for axis, extent in enumerate(nodes.extents_of(op.window)) if int(extent) > 1}
    return dict(zip(own, theirs, strict=True)) if list(own.values()) == list(theirs.values()) else {}


@dataclass(frozen=True, eq=False)
class Block:
    """`body` is written in terms of the block `axes`, and `func` is the launch's function as it was."""

    func: PrimFunc
    axes: Sequence[BlockAxis]
    body: Stmt

    @staticmethod
    def of(func: PrimFunc) -> "Block | None":
        """None if the block does what only its author's size gives a meaning: it prints, or has scalar code."""
        (launch,) = launches(func)
        ops = list(tile.ops_in(launch.body))
        written = {op.window.source for op in ops if isinstance(op, tile.Store)}
        fetched = {load.source for load in map(tile.fetched, nodes.find(launch.body, tirx.Bind)) if load is not None}
        is_opaque = any(isinstance(op, tile.ScalarCode | tile.Print) for op in ops)
        if is_opaque or not written or written & fetched or any(map(tile.is_scratch, written)):
            return None
        block_axes, body = BlockAxes(launch, indices.analyzer_for(func)), _with_names_written_out(launch.body)
        windows = [op.window for op in tile.ops_in(body) if isinstance(op, Transfer)]
        block_axes.cut_for([start for window in windows for start in nodes.starts_of(window)])
        if not block_axes.values:
            return Block(func, block_axes.all, body)

        def spelled(op: tile.TileOp) -> list[tile.TileOp]:
            if not isinstance(op, Transfer):
                return [op]
            starts = map(block_axes.spell, nodes.starts_of(op.window))
            return [replace(op, window=nodes.region(op.window.source, starts, nodes.extents_of(op.window)))]

        return Block(func, block_axes.all, nodes.substitute(tile.rewrite_ops(body, spelled), block_axes.values))

    def to_func(self) -> PrimFunc:
        (launch,) = launches(self.func)
        return nodes.with_body(self.func, launched_over(launch, self.axes, self.body).to_stmt())

    @cached_property
    def ops(self) -> list[tile.TileOp]:
        return list(tile.ops_in(self.body))

    @cached_property
    def transfers(self) -> list[Transfer]:
        return [op for op in self.ops if isinstance(op, Transfer)]

    @cached_property
    def analyzer(self) -> Analyzer:
        analyzer = indices.analyzer_for(nodes.with_body(self.func, nodes.seq([])))
        for block_axis in self.axes:
            indices.bind(analyzer, block_axis.var, block_axis.extent)
        for loop in reversed(nodes.find(self.body, tirx.For)):
            indices.bind(analyzer, loop.loop_var, loop.extent, loop.min)
        return analyzer

    @cached_property
    def steering(self) -> frozenset[Var]:
        """The variables of all but the ops: of trip counts, branches and fetches."""
        return frozenset(nodes.find(tile.rewrite_ops(self.body, lambda _op: []), Var))

    def may_be_cut(self, places: Places) -> bool:
        """Whether no position along these axes of the windows sees what another stores."""
        for store in (op for op in self.transfers if isinstance(op, tile.Store)):
            for other in (op for op in self.transfers if op.window.source.same_as(store.window.source)):
                if store not in places or places.get(other) != (place := places[store]):
                    return False
                if not nodes.equal(store.window.region[place], other.window.region[place]):
                    return False
            # On another trip, the same element could be another position's.
            inner = [loop.loop_var for loop in nodes.find(self.body, tirx.For)]
            start = store.window.region[places[store]].min
            if nodes.find(start, nodes.Load) or not self._keeps_in_step(
                start, store.window.region[places[store]].extent, inner
            ):
                return False
        return True

    def _keeps_in_step(self, start: Expr, length: Expr, loop_vars: Sequence[Var]) -> bool:
        names = [stmt.var for stmt in nodes.find(self.body, tirx.Bind)]
        is_fixed = not nodes.mentions(start, [*loop_vars, *names])
        return is_fixed or indices.is_multiple(self.analyzer, start, int(length))

    def steps_only(self, variable: Var, places: Places, length: int) -> bool:
        """Whether a block index moves these axes of the windows by `length`, and no other, and steers nothing."""
        for op in self.transfers:
            for place, start in enumerate(nodes.starts_of(op.window)):
                form = indices.linear_form(start, [variable])
                if form is None or form[0] != [length if places.get(op) == place else 0]:
                    return False
        return variable not in self.steering

    def ends_with_tensors(self, places: Places, block_axis: BlockAxis, length: int) -> bool:
        """Whether a further block along an axis would store nothing."""
        for op, place in places.items():
            start = nodes.substitute(op.window.region[place].min, {block_axis.var: 0})
            end = start + nodes.cast(block_axis.extent * length, nodes.dtype_of(start))
            size = nodes.cast(op.window.source.shape[place], nodes.dtype_of(start))
            if isinstance(op, tile.Store) and not self.analyzer.can_prove(end >= size):
                return False
        return True

    def rebuilt(
        self, axes: Sequence[BlockAxis], new: Mapping[Buffer, Buffer], changed: Callable[[tile.TileOp], tile.TileOp]
    ) -> "Block":
        """With other block axes, each op `changed`, and then `new` values for old."""

        def allocated(stmt: Stmt) -> Stmt:
            return tirx.AllocBuffer(new.get(stmt.buffer, stmt.buffer), span=stmt.span)

        body = tile.rewrite_ops(
            nodes.rewrite(self.body, tirx.AllocBuffer, allocated), lambda op: [_on(changed(op), new)]
        )
        single = {each.var: 0 for each in axes if nodes.as_int(each.extent) == 1}
        block = Block(self.func, [each for each in axes if each.var not in single], nodes.substitute(body, single))

        def with_edges(op: tile.TileOp) -> list[tile.TileOp]:
            if not isinstance(op, Transfer):
                return [op]
            starts = [indices.simplified(block.analyzer, start) for start in nodes.starts_of(op.window)]
            window = nodes.region(op.window.source, starts, nodes.extents_of(op.window))
            return [replace(op, window=window, ragged_axes=indices.ragged_axes(block.analyzer, window))]

        return replace(block, body=tile.rewrite_ops(block.body, with_edges))


def _on(op: tile.TileOp, new: Mapping[Buffer, Buffer]) -> tile.TileOp:
    values = {name: new[value] for name, value in vars(op).items() if nodes.is_buffer(value) and value in new}
    if isinstance(op, tile.Map):
        values["expr"] = nodes.rewrite(
            op.expr, nodes.Load, lambda load: nodes.load(new.get(load.source, load.source), load.indices)
        )
    return replace(op, **values)


def _with_names_written_out(body: Stmt) -> Stmt:
    """Those that stand for arithmetic on indices, as `row` does in `row = bx * 64`."""
    values: dict[Var, Expr] = {}
    for stmt in nodes.find(body, tirx.Bind):
        if not nodes.find(stmt.value, nodes.Load):
            values[stmt.var] = nodes.substitute(stmt.value, values)
    if not values:
        return body
    return nodes.substitute(
        nodes.rewrite(body, tirx.Bind, lambda stmt: nodes.seq([]) if stmt.var in values else stmt), values
    )
