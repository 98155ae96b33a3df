"""A vector expression as a graph, in which equal parts are one node and so are computed once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import tvm_ffi

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Expr

from ...ir.calls import fpu, sfpu
from ...ir.calls.row import DeviceCall
from ...ir.formats import Format
from ...ir.values import Tolerance, format_of, retyped
from .expr import VECTOR, call_of, is_vector, result_dtype, so_far, vector_of

SPREADS = (fpu.SPREAD_COLUMN, fpu.SPREAD_ROW, fpu.SPREAD_SCALAR)
ADDITIONS = {sfpu.ON_TILES["add"], sfpu.ON_TILES["sub"], *(sfpu.ON_SCALAR[name] for name in ("add", "sub", "rsub"))}
PRODUCTS = {sfpu.ON_TILES["mul"], sfpu.ON_SCALAR["mul"], sfpu.SQUARE}
_FLAGS = ("is_implied", "has_one_sign", "takes_nan", "may_be_nan", "needs_ieee")


@dataclass(frozen=True, eq=False)
class Node:
    """One call. `arguments` are the tiles that it reads and then its scalars. With no row, it is what DST holds.

    `is_implied` marks a rounding that only the dtype of an operation asks for, and no cast. A sum that `has_one_sign`
    cannot cancel. A call that `takes_nan` may have one among its operands, and one that `may_be_nan`
    may give one. A sum or a product that `needs_ieee` may meet numbers that the FPU would get wrong.
    """

    row: DeviceCall | None
    operands: tuple["Node", ...]
    arguments: tuple[Expr, ...]
    dtype: str
    tolerance: Tolerance = Tolerance.NONE
    is_implied: bool = False
    has_one_sign: bool = False
    takes_nan: bool = False
    may_be_nan: bool = False
    needs_ieee: bool = False

    @property
    def tiles(self) -> list[Expr]:
        return [x for x in self.arguments if isinstance(x, nodes.Region) or _is_element(x)]

    @property
    def sources(self) -> list[Buffer]:
        return [read.source for read in self.tiles]

    @property
    def is_read(self) -> bool:
        """Whether it only brings one tile into DST."""
        return self.row is not None and self.row.unpacks_to_dst

    @property
    def format(self) -> Format:
        """Of the tile that it reads."""
        return format_of(self.sources[0])

    def call(self, row: DeviceCall, operands: Iterable["Node"] = (), arguments: Iterable[Expr] = ()) -> "Node":
        """Another call, which has this one's marks."""
        made = replace(self, row=row, operands=tuple(operands), arguments=tuple(arguments), is_implied=False)
        dtypes = [*(operand.dtype for operand in made.operands), *map(nodes.dtype_of, made.tiles)]
        return replace(made, dtype=result_dtype(row, dtypes))

    def walk(self, rank: Callable[["Node"], float] = lambda _operand: 0) -> list["Node"]:
        """Each node once, after its operands, which go in the order of their `rank`."""
        seen: dict[Node, None] = {}

        def visit(node: Node) -> None:
            if node not in seen:
                for operand in sorted(node.operands, key=rank):
                    visit(operand)
                seen[node] = None

        visit(self)
        return list(seen)

    def users(self) -> dict["Node", list["Node"]]:
        users: dict[Node, list[Node]] = {node: [] for node in self.walk()}
        for node in users:
            for operand in dict.fromkeys(node.operands):
                users[operand].append(node)
        return users

    def rewritten(self, change: Callable[["Node", "Node"], "Node"]) -> "Node":
        """Replaces each node, operands first, with `change` of it on its new operands and of it as it was."""
        new: dict[Node, Node] = {}
        for node in self.walk():
            operands = tuple(new[operand] for operand in node.operands)
            new[node] = change(node if operands == node.operands else replace(node, operands=operands), node)
        return new[self]

    def expr(self) -> Expr:
        made: dict[Node, Expr] = {}
        for node in self.walk():
            if node.row is None:
                made[node] = so_far(node.dtype, *node.arguments)
                continue
            marks = {name: int(value) for name in ("tolerance", *_FLAGS) if (value := getattr(node, name))}
            arguments = [*(made[operand] for operand in node.operands), *node.arguments]
            made[node] = nodes.call(VECTOR, arguments, node.dtype, call=node.row.name, **node.row.attributes, **marks)
        return made[self]


def _is_element(argument: Expr) -> bool:
    return isinstance(argument, nodes.Load) and tile.is_tile(argument.source)


def graph(root: Expr) -> Node:
    visited: dict[Expr, Node] = {}
    alike: dict[tuple[Any, ...], list[Node]] = {}
    tightened: dict[Node, Tolerance] = {}  # a node that stands for several has the least tolerance of any

    def visit(expr: Expr) -> Node:
        if expr not in visited:
            given, row, marks = list(expr.args), call_of(expr), expr.attrs or {}
            operands = tuple(visit(x) for x in given if is_vector(x))
            tolerance, flags = (
                Tolerance(marks.get("tolerance", 0)),
                [name in marks and bool(marks[name]) for name in _FLAGS],
            )
            new = Node(row, operands, tuple(given[len(operands) :]), nodes.dtype_of(expr), tolerance, *flags)
            # TVM takes like regions of two buffers to be equal, so the buffers are part of the key.
            key = (row, operands, *flags, *new.sources, *map(tvm_ffi.structural_hash, new.arguments))
            others = alike.setdefault(key, [])
            visited[expr] = next((n for n in others if all(map(nodes.equal, n.arguments, new.arguments))), new)
            others.append(new)
            if tolerance < tightened.get(visited[expr], visited[expr].tolerance):
                tightened[visited[expr]] = tolerance
        return visited[expr]

    def tighten(node: Node, original: Node) -> Node:
        return replace(node, tolerance=tightened[original]) if original in tightened else node

    merged = visit(root)
    return merged.rewritten(tighten) if tightened else merged


def graph_of(op: tile.TileOp | None) -> Node | None:
    """The graph of a map that has been vectorised; None for any other op."""
    return None if (expr := vector_of(op)) is None else graph(expr)


def with_graph(op: tile.Map, root: Node) -> tile.Map:
    return replace(op, expr=nodes.cast(root.expr(), nodes.dtype_of(op.result)))


def set_apart(op: tile.Map, node: Node, result: Buffer, read: DeviceCall = fpu.COPY) -> tuple[tile.Map, Node]:
    """A map that computes one node of `op` into `result`, and the node that reads it back.

    Along an axis where `result` is shorter than `op`'s own, the node must be the same for every tile.
    """
    result = retyped(result, may_be_nan=node.may_be_nan)
    moves = [own == whole for own, whole in zip(*map(nodes.static_shape, (result, op.result)), strict=True)]

    def kept(index: Iterable[Expr]) -> list[Expr]:
        extents = nodes.static_shape(result)
        return [i if move and n > 1 else nodes.const(0) for i, move, n in zip(index, moves, extents, strict=True)]

    part = replace(op, expr=node.expr())
    made = tile.Map.of(result, lambda *index: part.at(kept(index)), op.span)
    return made, node.call(read, arguments=[nodes.load(result, kept(op.axes))])
