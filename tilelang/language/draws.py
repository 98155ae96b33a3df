"""Gives each random draw of a launch its place in its thread's stream, and puts the generator there.

A place follows from the indices of the loops round the draw, so it stays the same however a target orders, merges or
splits the work. Only where a loop's length cannot be told beforehand does a variable count the draws.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from tvm import tirx

from ..errors import CompileError
from ..ir import accesses, nodes, threads
from ..ir.nodes import Buffer, Expr, Span, Stmt, Var
from ..ir.threefry import THREEFRY
from . import arithmetic
from .arithmetic import binary
from .buffers import element_count, offset_of

START = "tl.rng_init"  # (seed, sequence, offset): the stream of the statements after it
DRAW = "tl.rng_draw"  # () -> the word at the stream's next place. It is the whole value of a `Bind`
for _name in (START, DRAW):
    nodes.register_op(_name)

# Odd numbers that spread the high words of the offset and the sequence over the key.
_SPREADS = (0x61C88647, 0x7A143595)
_ZERO = nodes.const(0)


def with_draws(body: Stmt, thread: Var | None, count: int) -> Stmt:
    """Of a launch that has `count` threads."""
    return _Numbering(body, thread, count).body(body, _Stream()) if threads.calls(body, START) else body


@dataclass(frozen=True, eq=False)
class _Stream:
    words: Sequence[Expr] = ()  # two of the key, and two of the first counter, as int32
    place: Expr | None = None
    counter: Buffer | None = None  # holds the place instead
    thread: Expr | None = None  # inside `T.Parallel`, the one that takes this iteration


class _Numbering:
    def __init__(self, body: Stmt, thread: Var | None, count: int) -> None:
        self.thread, self.count = thread, count
        self.written, self.of_thread = accesses.written(body), threads.recomputable_names(body)
        self.out: list[Stmt] = []
        self.span: Span | None = None

    def body(self, body: Stmt, stream: _Stream) -> Stmt:
        outer, self.out, statements = self.out, [], nodes.statements(body)
        for position, stmt in enumerate(statements):
            self.span = stmt.span
            if nodes.op_name(stmt) == START:
                stream = self.started(stmt.value.args, _same_stream(statements[position + 1 :]), stream.thread)
            elif not threads.calls(stmt, START, DRAW):
                self.out.append(stmt)
            else:
                stream = self.after(stmt, stream)
        inner, self.out = self.out, outer
        return nodes.seq(inner)

    def started(self, operands: Sequence[Expr], users: list[Stmt], thread: Expr | None) -> _Stream:
        seed, sequence, offset = self.as_seen_by(thread, operands)
        key = [arithmetic.convert(seed, "int32"), _high_word(seed)]
        for position, (value, spread) in enumerate(zip((offset, sequence), _SPREADS, strict=True)):
            if nodes.dtype_of(value).endswith("64"):
                key[position] = binary("+", key[position], binary("*", _high_word(value), spread))
        words = [*key, *(arithmetic.convert(value, "int32") for value in (offset, sequence))]
        words = list(map(self.named, words, ("key", "key", "offset", "sequence")))
        if all(self.length(stmt) is not None for stmt in users):
            return _Stream(words, _ZERO, None, thread)
        counter = nodes.buffer("drawn", [1], "int32", nodes.VARIABLE)
        self.out += [tirx.AllocBuffer(counter, span=self.span), nodes.store(counter, [0], _ZERO, self.span)]
        return _Stream(words, None, counter, thread)

    def after(self, stmt: Stmt, stream: _Stream) -> _Stream:
        """Emits a statement that draws, and gives the stream as it is then."""
        length = self.length(stmt)
        if length is None and accesses.is_parallel(stmt):
            message = "iterations of `T.Parallel` share their threads' streams, so each must draw equally often"
            raise CompileError(message, stmt.span, "give each its own, with `T.rng_init(seed, index)` in the loop")
        if length is None:
            self.out.append(nodes.with_bodies(stmt, [self.body(inner, stream) for inner in nodes.bodies(stmt)]))
        elif stream.counter is not None:
            place = self.named(nodes.load(stream.counter, [0]), "place")
            following = arithmetic.convert(binary("+", place, length), "int32")
            self.out.append(nodes.store(stream.counter, [0], following, stmt.span))
            self.numbered(stmt, replace(stream, place=place, counter=None))
        else:
            self.numbered(stmt, stream)
            return stream if stream.place is None else replace(stream, place=binary("+", stream.place, length))
        return stream

    def numbered(self, stmt: Stmt, stream: _Stream) -> None:
        if isinstance(stmt, tirx.Bind):
            *key, offset, sequence, place = self.as_seen_by(stream.thread, [*stream.words, stream.place])
            words = [*key, binary("+", offset, arithmetic.convert(place, "int32")), sequence]
            call = nodes.call(THREEFRY, [arithmetic.convert(word, "uint32") for word in words], "uint32")
            self.out.append(tirx.Bind(stmt.var, call, stmt.span))
        elif isinstance(stmt, tirx.For):
            loops, inner = _nest(stmt)
            trip = offset_of([loop.loop_var for loop in loops], [loop.extent for loop in loops])
            if accesses.is_parallel(stmt):
                trip, stream = binary("//", trip, self.count), replace(stream, thread=binary("%", trip, self.count))
            if stream.place is not None:
                stream = replace(stream, place=binary("+", stream.place, binary("*", trip, self.length_of_body(inner))))
            body = self.body(inner, stream)
            for loop in reversed(loops):
                body = nodes.with_bodies(loop, [body])
            self.out.append(body)
        else:
            self.out.append(nodes.with_bodies(stmt, [self.body(inner, stream) for inner in nodes.bodies(stmt)]))

    def length(self, stmt: Stmt) -> Expr | None:
        """How many places a statement takes, whether or not it runs all its draws. None if only a run can tell."""
        if not (draws := threads.calls(stmt, DRAW)) or isinstance(stmt, tirx.Bind):
            return nodes.const(int(draws))
        if isinstance(stmt, tirx.IfThenElse):
            taken, skipped = map(self.length_of_body, nodes.bodies(stmt))
            return None if taken is None or skipped is None else binary("max", taken, skipped)
        loops, inner = _nest(stmt)
        if (each := self.length_of_body(inner)) is None or nodes.as_int(each) == 0:
            return each
        if isinstance(stmt, tirx.While):
            return None
        trips = element_count([binary("max", loop.extent, 0) for loop in loops])
        total = binary("*", arithmetic.ceildiv(trips, self.count) if accesses.is_parallel(stmt) else trips, each)
        return None if nodes.mentions(total, [*(loop.loop_var for loop in loops), *self.written]) else total

    def length_of_body(self, body: Stmt) -> Expr | None:
        total = _ZERO
        for stmt in _same_stream(nodes.statements(body)):
            if (length := self.length(stmt)) is None:
                return None
            total = binary("+", total, length)
        return None if nodes.mentions(total, [bind.var for bind in nodes.find(body, tirx.Bind)]) else total

    def as_seen_by(self, thread: Expr | None, values: Sequence[Expr | None]) -> list[Expr]:
        """The values that a thread has, for the iteration of `T.Parallel` that it takes."""
        if thread is None or self.thread is None:
            return list(values)
        known = {self.thread: arithmetic.convert(thread, "int32")}

        def seen(value: Expr) -> Expr:
            for name in nodes.find(value, Var):
                if name in self.of_thread and name not in known:
                    known[name] = self.named(seen(self.of_thread[name]), name.name)
            return nodes.substitute(value, known)

        return list(map(seen, values))

    def named(self, value: Expr, name: str) -> Expr:
        if isinstance(value, Var | tirx.IntImm):
            return value
        self.out.append(tirx.Bind(variable := nodes.var(name, nodes.dtype_of(value)), value, self.span))
        if nodes.mentions(value, [self.thread, *self.of_thread]) and not nodes.mentions(value, self.written):
            self.of_thread[variable] = value
        return variable


def _same_stream(statements: list[Stmt]) -> list[Stmt]:
    return list(takewhile(lambda stmt: nodes.op_name(stmt) != START, statements))


def _nest(loop: Stmt) -> tuple[list[Stmt], Stmt]:
    return nodes.parallel_nest(loop) if accesses.is_parallel(loop) else ([loop], loop.body)


def _high_word(value: Expr) -> Expr:
    """Of an integer as 64 bits, whatever dtype holds it."""
    dtype = nodes.dtype_of(value)
    if dtype.endswith("64"):
        return arithmetic.convert(binary(">>", value, 32), "int32")
    return binary(">>", arithmetic.convert(value, "int32"), 31) if dtype.startswith("int") else _ZERO
