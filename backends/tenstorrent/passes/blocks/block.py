"""One block of a launch, as the passes that change its size see it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.launch import launches
from tilelang.ir.nodes import Analyzer, Buffer, Expr, PrimFunc, Stmt, Var

from ...ir.types import LaunchType
from ..common.block_axes import BlockAxes, BlockAxis, launched_over
from ..common.windows import Transfer, is_opaque, starting_at, with_edges_found, with_names_written_out

Places = Mapping[Transfer, int]  # for some transfers, an axis of the window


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
        if is_opaque(launch.body) or not any(isinstance(op, tile.Store) for op in tile.ops_in(launch.body)):
            return None
        block_axes, body = BlockAxes(launch, indices.analyzer_for(func)), with_names_written_out(launch.body)
        windows = [op.window for op in tile.ops_in(body) if isinstance(op, Transfer)]
        starts = [start for window in windows for start in nodes.starts_of(window)]
        block_axes.cut_for(starts, spared=LaunchType.of(func).parts > 1)
        if not block_axes.values:
            return Block(func, block_axes.all, body)

        def spelled(op: tile.TileOp) -> list[tile.TileOp]:
            return [
                starting_at(op, map(block_axes.spell, nodes.starts_of(op.window))) if isinstance(op, Transfer) else op
            ]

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

    def may_be_cut(self, places: Places, sums: Collection[tile.Store] = ()) -> bool:
        """Whether no position along these axes of the windows sees what another stores. All add to the `sums`."""
        for store in (op for op in self.transfers if isinstance(op, tile.Store) and op not in sums):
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

    def steps_only(self, variable: Var, places: Places, length: int, elastic: Collection[Var] = ()) -> bool:
        """Whether a block index moves these axes of the windows by `length`, and no other.

        It may steer nothing but the trip counts of the loops whose variables are `elastic`.
        """
        for op in self.transfers:
            for place, start in enumerate(nodes.starts_of(op.window)):
                form = indices.linear_form(start, [variable])
                if form is None or form[0] != [length if places.get(op) == place else 0]:
                    return False
        if variable not in self.steering or not elastic:
            return variable not in self.steering

        def without_count(loop: Stmt) -> Stmt:
            return loop.body if loop.loop_var in elastic else loop

        rest = nodes.rewrite(tile.rewrite_ops(self.body, lambda _op: []), tirx.For, without_count)
        return not nodes.mentions(rest, [variable])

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
        return replace(block, body=with_edges_found(block.analyzer, block.body))


def _on(op: tile.TileOp, new: Mapping[Buffer, Buffer]) -> tile.TileOp:
    values = {name: new[value] for name, value in vars(op).items() if nodes.is_buffer(value) and value in new}
    if isinstance(op, tile.Map):
        values["expr"] = nodes.rewrite(
            op.expr, nodes.Load, lambda load: nodes.load(new.get(load.source, load.source), load.indices)
        )
    return replace(op, **values)
