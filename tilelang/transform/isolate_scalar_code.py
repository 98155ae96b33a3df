"""Marks the loops that cannot be taken apart into tile ops as scalar code.

Needs kernel IR without threads. Such a loop is a `T.Parallel` nest whose iterations go their own ways, or a serial
loop over single elements that data steers. A lone gather or scatter is left to `build_tile_ir`, which keeps the
arithmetic round it in tile ops.
"""

from tvm import tirx

from ..ir import accesses, indices, nodes, ops, threads, tile
from ..ir.definitions import Definitions
from ..ir.launch import Launch
from ..ir.nodes import Buffer, Module, PrimFunc, Stmt
from .variables import from_data, from_lanes

_Reason = tuple[str, str]  # and its hint
_FIXED_TRIPS = "loop to a bound that is known at compile time, and guard the body with an `if`"
_ON_TILES = "work on whole tiles, with T.Parallel loops and reductions"


@nodes.function_pass
def isolate_scalar_code(func: PrimFunc, _mod: Module) -> PrimFunc:
    return nodes.with_body(func, _Isolator(func).body(func.body))


class _Isolator:
    def __init__(self, func: PrimFunc) -> None:
        self.analyzer, self.definitions = indices.analyzer_for(func), Definitions(func.body)
        self.data, self.lanes = from_data(func.body), from_lanes(func.body)

    def body(self, body: Stmt) -> Stmt:
        return nodes.seq(map(self.statement, nodes.statements(body)))

    def statement(self, stmt: Stmt) -> Stmt:
        if launch := Launch.match(stmt):
            return launch.with_body(self.body(launch.body)).to_stmt()
        if (update := ops.AtomicUpdate.match(stmt)) and update.previous is not None:
            return _with_result_kept(update)
        if accesses.is_parallel(stmt):
            reason = self.why_not_in_step(stmt)
        else:
            reason = self.why_serial(stmt) if isinstance(stmt, tirx.For | tirx.While) else None
        if reason is not None:
            return _as_scalar_code(stmt, *reason)
        if accesses.is_parallel(stmt):
            return stmt
        return nodes.with_bodies(stmt, list(map(self.body, nodes.bodies(stmt))))

    def why_not_in_step(self, nest: Stmt) -> _Reason | None:
        """Why the iterations cannot all finish one statement before any starts the next."""
        for stmt in nodes.find(nest, Stmt):
            if isinstance(stmt, tirx.While | tirx.Break):
                return "a loop that the iterations of T.Parallel leave at different times", _FIXED_TRIPS
            if isinstance(stmt, tirx.AssertStmt) or ops.Print.match(stmt):
                return "a print or an assertion for each element", "move it out of T.Parallel"
            is_local = isinstance(stmt, tirx.BufferStore) and nodes.scope_of(stmt.buffer) == nodes.LOCAL
            if is_local or (isinstance(stmt, tirx.AllocBuffer) and not accesses.is_variable(stmt.buffer)):
                return "a buffer for each index of T.Parallel", "use a fragment with one more axis, or T.alloc_var"
            if (update := ops.AtomicUpdate.match(stmt)) and update.previous is not None:
                return _RETURNS_OLD_VALUE
            if isinstance(stmt, tirx.For) and nodes.as_int(stmt.extent) is None:
                extent, varies = self.definitions.expand(stmt.extent), nodes.mentions(stmt.extent, self.lanes)
                if varies and nodes.mentions(stmt.extent, self.data):
                    return "a trip count that data sets for each index of T.Parallel", _FIXED_TRIPS
                if (varies or accesses.is_parallel(stmt)) and indices.upper_bound(self.analyzer, extent) is None:
                    hint = "loop over blocks of a fixed size; ragged edges are handled"
                    return "elementwise work whose extent has no bound at compile time", hint
        return None

    def why_serial(self, loop: Stmt) -> _Reason | None:
        """Why a loop over single elements is better run as it stands than as tile ops on one element each."""
        statements = nodes.find(loop, Stmt)
        is_control = all(_is_integer_variable(buffer) for buffer in accesses.written(loop))
        if is_control or any(map(threads.is_block_statement, statements)):
            return None
        for stmt in statements:
            if ops.AtomicUpdate.match(stmt):
                return "a loop of atomic updates to single elements", _ON_TILES
            if isinstance(stmt, tirx.Break):
                return "a loop over single elements that may `break`", _FIXED_TRIPS
            if isinstance(stmt, tirx.For | tirx.While) and nodes.mentions(nodes.header(stmt), self.data):
                return "a loop over single elements whose trip count depends on data", _FIXED_TRIPS
        changing = [*accesses.written(loop), *(stmt.loop_var for stmt in statements if isinstance(stmt, tirx.For))]
        reads = nodes.find(self.definitions.expand(nodes.indices_in(loop)), nodes.Load)
        if any(read.source in self.data and nodes.mentions(read, changing) for read in reads):
            return "a loop over single elements whose indices depend on data", _ON_TILES
        return None


_RETURNS_OLD_VALUE = "an atomic update that returns the old value", "number the elements with T.cumsum"


def _is_integer_variable(buffer: Buffer) -> bool:
    return accesses.is_variable(buffer) and not nodes.is_float(nodes.dtype_of(buffer))


def _with_result_kept(update: ops.AtomicUpdate) -> Stmt:
    previous, span = update.previous, update.span
    assert previous is not None
    kept = nodes.buffer(previous.name, [1], nodes.dtype_of(previous), nodes.FRAGMENT)
    found = nodes.var(previous.name, nodes.dtype_of(previous))
    inner = ops.AtomicUpdate(update.target, update.value, update.kind, span, found).to_stmt()
    code = tile.ScalarCode(nodes.seq([inner, nodes.store(kept, [0], found, span)]), *_RETURNS_OLD_VALUE, span)
    return nodes.seq([tirx.AllocBuffer(kept, span=span), code.to_stmt(), tirx.Bind(previous, kept[0], span)])


def _as_scalar_code(loop: Stmt, reason: str, hint: str) -> Stmt:
    """The variables that stay inside are set where they are declared. Other allocations move out."""
    span, (axes, body) = loop.span, nodes.parallel_nest(loop)
    inside = set(accesses.allocated(loop))
    private = {
        variable: nodes.buffer(variable.name, [1], nodes.dtype_of(variable), nodes.VARIABLE)
        for variable in dict.fromkeys([*accesses.written(body), *accesses.allocated(body)] if axes else [])
        if accesses.is_variable(variable)
    }
    staying = {
        first.buffer
        for block in nodes.find(body, tirx.SeqStmt)
        for first, second in zip(block.seq, block.seq[1:], strict=False)
        if not axes and isinstance(first, tirx.AllocBuffer) and _initialises(second, first.buffer)
    }
    moved = [b for b in accesses.allocated(loop) if b not in private and b not in staying]
    body = nodes.rewrite(body, tirx.AllocBuffer, lambda stmt: stmt if stmt.buffer in staying else nodes.seq([]))
    setup = []
    for variable, own in private.items():
        start = nodes.const(0, nodes.dtype_of(own)) if variable in inside else nodes.load(variable, [0])
        setup += [tirx.AllocBuffer(own, span=span), nodes.store(own, [0], start, span)]
    body = nodes.seq([*setup, nodes.substitute(body, private)])
    for axis in reversed(axes):
        body = nodes.with_bodies(axis, [body])
    code = tile.ScalarCode(body, reason, hint, span).to_stmt()
    return nodes.seq([*(tirx.AllocBuffer(buffer, span=span) for buffer in moved), code])


def _initialises(stmt: Stmt, variable: Buffer) -> bool:
    is_store = isinstance(stmt, tirx.BufferStore) and stmt.buffer.same_as(variable)
    return is_store and accesses.is_variable(variable) and not nodes.mentions(stmt.value, [variable])
