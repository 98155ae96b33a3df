"""Tile IR: a few kinds of op on whole values.

A *value* is an on-chip buffer that one op writes once. A *state* holds what is carried round a loop or out
of a branch, and only `Carry` writes it; ops read it as they read a value. The classes here are views of
TIR statements: `parse` makes one, and `to_stmt` turns it back. The reference interpreter runs this level too.

What tiles cannot express is `ScalarCode`. It never touches a value: it works on tensors and on *scratch*, which is
plain row-major memory of the block's own that `Store` and `Load` move whole values to and from. Data steers the kernel
only through a *fetch*, which binds a variable to one integer or bool of a tensor or of scratch.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from tvm import ir, tirx

from . import nodes, tile_rows
from .nodes import Buffer, Expr, Region, Span, Stmt, Var
from .ops import Print as Print

VALUE = "tile.value"
STATE = "tile.state"
SCRATCH = "tile.scratch"
_SCALAR_CODE = "tl.scalar_code"


def new_value(name: str, shape: Iterable[int], dtype: str, scope: str = VALUE) -> Buffer:
    return nodes.buffer(name, tuple(shape), dtype, scope)


def is_tile(buffer: Buffer) -> bool:
    return nodes.scope_of(buffer) in (VALUE, STATE)


def is_state(buffer: Buffer) -> bool:
    return nodes.scope_of(buffer) == STATE


def is_scratch(buffer: Buffer) -> bool:
    return nodes.scope_of(buffer) == SCRATCH


def fetched(stmt: Stmt) -> nodes.Load | None:
    """The element that a fetch reads, or None for any other statement."""
    is_read = isinstance(stmt, tirx.Bind) and isinstance(stmt.value, nodes.Load)
    return stmt.value if is_read and nodes.scope_of(stmt.value.source) in (nodes.GLOBAL, SCRATCH) else None


def tile_loads(expr: Expr) -> list[nodes.Load]:
    return [load for load in nodes.find(expr, nodes.Load) if is_tile(load.source)]


@dataclass(frozen=True, eq=False)
class Load:
    """Copies a window of a tensor in. Along `ragged_axes` it may leave the tensor, and get the safe value.

    With `fills_padding`, whatever a backend pads the result with gets the safe value too. What lies past the end of
    one of `unseen_axes` reaches no result, and may be anything.
    """

    result: Buffer
    window: Region
    ragged_axes: tuple[int, ...]
    span: Span | None
    fills_padding: bool = False
    unseen_axes: tuple[int, ...] = ()

    @property
    def operands(self) -> list[Buffer]:
        return []

    def to_stmt(self) -> Stmt:
        edges = {"ragged_axes": self.ragged_axes, "fills_padding": self.fills_padding, "unseen_axes": self.unseen_axes}
        return tile_rows.LOAD.make(self.span, src=self.window, dst=nodes.whole(self.result), **edges)


@dataclass(frozen=True, eq=False)
class Store:
    """Copies a value out to a window of a tensor. Along `ragged_axes`, what leaves the tensor is dropped.

    With `combine`, a key of `ops.REDUCTIONS`, each element is combined with the tensor's own, atomically.
    """

    source: Buffer
    window: Region
    ragged_axes: tuple[int, ...]
    span: Span | None
    result: None = None
    combine: str | None = None

    @property
    def operands(self) -> list[Buffer]:
        return [self.source]

    def to_stmt(self) -> Stmt:
        op, source = tile_rows.ATOMIC_STORE if self.combine else tile_rows.STORE, nodes.whole(self.source)
        return op.make(self.span, src=source, dst=self.window, ragged_axes=self.ragged_axes, combine=self.combine)


@dataclass(frozen=True, eq=False)
class Map:
    """`result[axes] = expr`, where `expr` may read values at any index. A fill is a map that reads none."""

    result: Buffer
    axes: tuple[Var, ...]
    expr: Expr
    span: Span | None

    @staticmethod
    def of(result: Buffer, element: Callable[..., Expr], span: Span | None) -> "Map":
        """The map whose element at each index is `element(*index)`. An axis of extent 1 has the index 0."""
        shape = nodes.static_shape(result)
        names = "ij"[: len(shape)] if len(shape) <= 2 else [f"i{axis}" for axis in range(len(shape))]
        axes = tuple(map(nodes.var, names))
        index = [nodes.const(0) if extent == 1 else axis for axis, extent in zip(axes, shape, strict=True)]
        return Map(result, axes, nodes.cast(element(*index), nodes.dtype_of(result)), span)

    @staticmethod
    def copy(source: Buffer, span: Span | None) -> "Map":
        return Map.of(like(source), lambda *index: nodes.load(source, index), span)

    @property
    def operands(self) -> list[Buffer]:
        return [load.source for load in tile_loads(self.expr)]

    def copies(self, expr: Expr) -> bool:
        """Whether `expr` is the element at this map's own index in a value of the result's shape."""
        if not isinstance(expr, nodes.Load) or nodes.static_shape(expr.source) != nodes.static_shape(self.result):
            return False
        return nodes.equal(Map.copy(expr.source, None).at(self.axes), expr)

    def at(self, index: Iterable[Expr]) -> Expr:
        return nodes.substitute(self.expr, dict(zip(self.axes, index, strict=True)))

    def to_stmt(self) -> Stmt:
        element = nodes.store(self.result, self.axes, self.expr, self.span)
        return nodes.parallel(zip(self.axes, self.result.shape, strict=True), element, self.span)


@dataclass(frozen=True, eq=False)
class Reduce:
    """Reduces `source` along `dim`, which the result keeps with extent 1. The result's dtype may be wider.

    `kind` is a key of `ops.REDUCTIONS`, so max and min skip NaN. `batch` never changes the result.
    """

    result: Buffer
    source: Buffer
    kind: str
    dim: int
    span: Span | None
    batch: int = 0

    @property
    def operands(self) -> list[Buffer]:
        return [self.source]

    def to_stmt(self) -> Stmt:
        src, dst = nodes.whole(self.source), nodes.whole(self.result)
        return tile_rows.REDUCE.make(self.span, src=src, dst=dst, kind=self.kind, dim=self.dim, batch=self.batch)


@dataclass(frozen=True, eq=False)
class Scan:
    """The inclusive running "sum" or "max" of `source` along `dim`, in its own shape and dtype."""

    result: Buffer
    source: Buffer
    kind: str
    dim: int
    reverse: bool
    span: Span | None

    @property
    def operands(self) -> list[Buffer]:
        return [self.source]

    def to_stmt(self) -> Stmt:
        src, dst = nodes.whole(self.source), nodes.whole(self.result)
        return tile_rows.SCAN.make(self.span, src=src, dst=dst, kind=self.kind, dim=self.dim, reverse=self.reverse)


@dataclass(frozen=True, eq=False)
class Gemm:
    """`result = a @ b + addend`, summed in the result's dtype."""

    result: Buffer
    a: Buffer
    b: Buffer
    addend: Buffer | None
    transpose_a: bool
    transpose_b: bool
    span: Span | None

    @property
    def operands(self) -> list[Buffer]:
        return [self.a, self.b] if self.addend is None else [self.a, self.b, self.addend]

    @property
    def depth(self) -> int:
        """K, the extent that is summed over."""
        return nodes.static_shape(self.a)[-2 if self.transpose_a else -1]

    def to_stmt(self) -> Stmt:
        regions = dict(zip(("a", "b", "addend"), map(nodes.whole, self.operands), strict=False))
        op = tile_rows.MATMUL if self.addend is None else tile_rows.GEMM
        flags = {"transpose_a": self.transpose_a, "transpose_b": self.transpose_b}
        return op.make(self.span, dst=nodes.whole(self.result), **regions, **flags)


@dataclass(frozen=True, eq=False)
class Carry:
    """Makes `source` the new contents of the state `result`."""

    result: Buffer
    source: Buffer
    span: Span | None

    @property
    def operands(self) -> list[Buffer]:
        return [self.source]

    def to_stmt(self) -> Stmt:
        return tile_rows.CARRY.make(self.span, src=nodes.whole(self.source), dst=nodes.whole(self.result))


@dataclass(frozen=True, eq=False)
class ScalarCode:
    """Kernel IR without tile ops or threads, which runs once, an element at a time.

    It reads and writes tensors, scratch and variables of its own, and may use any name that steers the kernel.
    `reason` names what tiles could not express, as in "a gather from x", and `hint` says how to avoid it.
    """

    body: Stmt
    reason: str
    hint: str
    span: Span | None
    result: None = None

    @staticmethod
    def match(stmt: Stmt) -> "ScalarCode | None":
        if not (isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == _SCALAR_CODE):
            return None
        return ScalarCode(stmt.body, str(stmt.value.value), str(stmt.node), stmt.span)

    @property
    def operands(self) -> list[Buffer]:
        return []

    def to_stmt(self) -> Stmt:
        return tirx.AttrStmt(self.hint, _SCALAR_CODE, ir.StringImm(self.reason), self.body, self.span)


TileOp: TypeAlias = Load | Store | Map | Reduce | Scan | Gemm | Carry | ScalarCode | Print


def like(buffer: Buffer, dtype: str | None = None, name: str | None = None) -> Buffer:
    """A fresh value with the shape of `buffer`."""
    return new_value(name or buffer.name, nodes.static_shape(buffer), dtype or nodes.dtype_of(buffer))


@nodes.remembered
def parse(stmt: Stmt) -> TileOp | None:
    """The op that a statement is; None for control flow, allocations and what steers the kernel."""
    loops, inner = nodes.parallel_nest(stmt)
    if isinstance(inner, tirx.BufferStore) and is_tile(inner.buffer):
        return Map(inner.buffer, tuple(loop.loop_var for loop in loops), inner.value, inner.span)
    if args := tile_rows.LOAD.match(stmt):
        ragged_axes, unseen_axes = tuple(args["ragged_axes"]), tuple(args["unseen_axes"])
        return Load(args["dst"].source, args["src"], ragged_axes, stmt.span, args["fills_padding"], unseen_axes)
    if args := tile_rows.STORE.match(stmt) or tile_rows.ATOMIC_STORE.match(stmt):
        ragged_axes = tuple(args["ragged_axes"])
        return Store(args["src"].source, args["dst"], ragged_axes, stmt.span, combine=args.get("combine"))
    if args := tile_rows.CARRY.match(stmt):
        return Carry(args["dst"].source, args["src"].source, stmt.span)
    if args := tile_rows.REDUCE.match(stmt):
        result, source = args["dst"].source, args["src"].source
        return Reduce(result, source, args["kind"], args["dim"], stmt.span, args["batch"])
    if args := tile_rows.SCAN.match(stmt):
        result, source = args["dst"].source, args["src"].source
        return Scan(result, source, args["kind"], args["dim"], args["reverse"], stmt.span)
    if args := tile_rows.MATMUL.match(stmt) or tile_rows.GEMM.match(stmt):
        result, a, b = (args[name].source for name in ("dst", "a", "b"))
        addend = args["addend"].source if "addend" in args else None
        return Gemm(result, a, b, addend, args["transpose_a"], args["transpose_b"], stmt.span)
    return ScalarCode.match(stmt) or Print.match(stmt)


def ops_in(body: Stmt) -> Iterator[TileOp]:
    """Every op under `body`, in program order."""
    for stmt in nodes.statements(body):
        if op := parse(stmt):
            yield op
        else:
            for inner in nodes.bodies(stmt):
                yield from ops_in(inner)


def emit(op: TileOp) -> list[Stmt]:
    """The statements of an op: a value is allocated just before the op that writes it."""
    fresh = op.result is not None and not is_state(op.result)
    return [tirx.AllocBuffer(op.result, span=op.span), op.to_stmt()] if fresh else [op.to_stmt()]


def emit_all(*ops: TileOp) -> list[Stmt]:
    return [stmt for op in ops for stmt in emit(op)]


def is_value_allocation(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.AllocBuffer) and nodes.scope_of(stmt.buffer) == VALUE


def map_bodies(stmt: Stmt, rewrite: Callable[[Stmt], Stmt]) -> Stmt:
    """A loop or branch with its bodies rewritten. Anything else, the loops of a map too, stays as it is."""
    if nodes.parallel_nest(stmt)[0]:
        return stmt
    return nodes.with_bodies(stmt, [rewrite(body) for body in nodes.bodies(stmt)])


def rewrite_ops(body: Stmt, expand: Callable[[TileOp], Iterable[TileOp]]) -> Stmt:
    """`body` with each op, in program order, replaced by those that `expand` gives."""
    parts = []
    for stmt in nodes.statements(body):
        if op := parse(stmt):
            parts += [part for new in expand(op) for part in emit(new)]
        elif not is_value_allocation(stmt):
            parts.append(nodes.with_bodies(stmt, [rewrite_ops(inner, expand) for inner in nodes.bodies(stmt)]))
    return nodes.seq(parts)
