"""The windows of a block's loads and stores, as the passes that move or lengthen them see them."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TypeVar

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.definitions import is_long
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Stmt, Var

Transfer = tile.Load | tile.Store
_Transfer = TypeVar("_Transfer", bound=Transfer)
_COMPARISONS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE)


def value_of(op: Transfer) -> Buffer:
    return op.result if isinstance(op, tile.Load) else op.source


def window_axes(op: Transfer) -> dict[int, int]:
    """The window's axis for each long axis of the value. The two may differ in their axes of extent 1."""
    own = {axis: extent for axis, extent in enumerate(nodes.static_shape(value_of(op))) if extent > 1}
    theirs = {axis: int(extent) for axis, extent in enumerate(nodes.extents_of(op.window)) if int(extent) > 1}
    return dict(zip(own, theirs, strict=True)) if list(own.values()) == list(theirs.values()) else {}


def starting_at(op: _Transfer, starts: Iterable[Expr]) -> _Transfer:
    return replace(op, window=nodes.region(op.window.source, starts, nodes.extents_of(op.window)))


def with_edges_found(analyzer: Analyzer, body: Stmt) -> Stmt:
    """After windows have moved: their starts are simplified, and their ragged axes found again."""

    def with_edges(op: tile.TileOp) -> list[tile.TileOp]:
        if not isinstance(op, Transfer):
            return [op]
        op = starting_at(op, (indices.simplified(analyzer, start) for start in nodes.starts_of(op.window)))
        return [replace(op, ragged_axes=indices.ragged_axes(analyzer, op.window))]

    return tile.rewrite_ops(body, with_edges)


def is_opaque(body: Stmt) -> bool:
    """Whether windows do not tell all that a block does: it prints, has scalar code, or steers by what it stores."""
    ops = list(tile.ops_in(body))
    written = {op.window.source for op in ops if isinstance(op, tile.Store)}
    fetched = {load.source for load in map(tile.fetched, nodes.find(body, tirx.Bind)) if load is not None}
    has_other_effects = any(isinstance(op, tile.ScalarCode | tile.Print) for op in ops)
    return has_other_effects or bool(written & fetched) or any(map(tile.is_scratch, written))


def with_names_written_out(body: Stmt, fixed: Collection[Buffer] = ()) -> Stmt:
    """Those that stand for arithmetic, as `row` does in `row = bx * 64`. It may read the `fixed` variables."""
    values: dict[Var, Expr] = {}
    for stmt in nodes.find(body, tirx.Bind):
        value = nodes.substitute(stmt.value, values)
        if all(load.source in fixed for load in nodes.find(value, nodes.Load)) and not is_long(value):
            values[stmt.var] = value
    if not values:
        return body
    return nodes.substitute(
        nodes.rewrite(body, tirx.Bind, lambda stmt: nodes.seq([]) if stmt.var in values else stmt), values
    )


def by_position(expr: Expr, count: Var, axis: Var, length: int) -> Expr:
    """`expr`, with a new variable wherever its indices and comparisons have `count * length + axis`."""
    position, both = nodes.var("position"), [count, axis]

    def index_by_position(index: Expr) -> Expr:
        if nodes.dtype_of(index) != "int32" or nodes.find(index, nodes.Load) or not nodes.mentions(index, both):
            return index
        form = indices.linear_form(index, both)
        return position * form[0][1] + form[1] if form and form[0][0] == form[0][1] * length else index

    def rewritten(part: Expr) -> Expr:
        if isinstance(part, _COMPARISONS) and nodes.dtype_of(part.a) == "int32":
            return type(part)(index_by_position(part.a - part.b), nodes.const(0))
        return index_by_position(part)

    return nodes.rewrite(expr, (tirx.Add, tirx.Sub, *_COMPARISONS), rewritten)
