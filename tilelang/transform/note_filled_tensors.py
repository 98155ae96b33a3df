"""Notes which tensors a kernel certainly fills before it reads them, so that a call need not clear them first.

Needs tile IR, or loops over elements.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tvm import tirx

from ..ir import indices, nodes, tile
from ..ir.definitions import Definitions
from ..ir.nodes import Analyzer, Buffer, Expr, Module, PrimFunc, Region, Stmt, Var
from ..ir.numbers import integer_range
from ..ir.signature import tensor_params

_FILLED = "tl.filled"  # function attribute


def filled_tensors(func: PrimFunc) -> list[str]:
    return [str(name) for name in func.attrs.get(_FILLED, [])]


@nodes.function_pass
def note_filled_tensors(func: PrimFunc, _mod: Module) -> PrimFunc:
    analyzer, definitions = indices.analyzer_for(func), Definitions(func.body)
    untouched, filled = set(tensor_params(func)), []
    for launch in nodes.statements(func.body):
        wanted = untouched & _only_stored(launch)
        for window, counts in _joined(_certain_stores(launch, {}), definitions, analyzer):
            if window.source in wanted:
                expanded = {variable: definitions.expand(count) for variable, count in counts.items()}
                if _sweeps(window, definitions.expand(nodes.starts_of(window)), expanded, analyzer):
                    wanted.remove(window.source)
                    filled.append(window.source.name)
        untouched -= set(nodes.find(launch, Var))
    return func.with_attr(_FILLED, filled)


def _stored(stmt: Stmt) -> Region | None:
    """What a statement overwrites, if it is a plain store."""
    if isinstance(stmt, tirx.BufferStore):
        return nodes.region(stmt.buffer, stmt.indices, [1] * len(stmt.indices))
    op = tile.parse(stmt)
    return op.window if isinstance(op, tile.Store) and not op.combine else None


def _only_stored(body: Stmt) -> set[Buffer]:
    """The buffers of which every mention is as the target of a plain store."""
    mentions: Counter[Var] = Counter()
    for stmt in nodes.find(body, (tirx.BufferStore, tirx.Evaluate)):
        if window := _stored(stmt):
            mentions[window.source] += 1
    everywhere = Counter(nodes.find(body, Var))
    return {buffer for buffer, count in mentions.items() if everywhere[buffer] == count}


def _certain_stores(body: Stmt, counts: Mapping[Var, Expr]) -> Iterator[tuple[Region, Mapping[Var, Expr]]]:
    """The stores that are made in every iteration of the loops around them, with those loops' lengths."""
    for stmt in nodes.statements(body):
        if window := _stored(stmt):
            yield window, counts
        elif code := tile.ScalarCode.match(stmt):
            yield from _certain_stores(code.body, counts)
        elif isinstance(stmt, tirx.For) and _takes_every_step(stmt):
            yield from _certain_stores(stmt.body, {**counts, stmt.loop_var: stmt.extent})


def _joined(
    stores: Iterator[tuple[Region, Mapping[Var, Expr]]], definitions: Definitions, analyzer: Analyzer
) -> Iterator[tuple[Region, Mapping[Var, Expr]]]:
    """Each store, with those before it in the same loops that it continues along the last axis."""
    latest: dict[tuple[Buffer | Var, ...], Region] = {}
    for window, counts in stores:
        key = window.source, *counts
        if (before := latest.get(key)) is not None and len(window.region):
            (*starts, start), (*extents, extent) = nodes.starts_of(before), nodes.extents_of(before)
            *own, width = nodes.extents_of(window)
            pairs = zip([*starts, start + extent, *extents], [*nodes.starts_of(window), *own], strict=True)
            if all(analyzer.can_prove(definitions.expand(a == b)) for a, b in pairs):
                yield window, counts
                window = nodes.region(window.source, [*starts, start], [*extents, extent + width])
        latest[key] = window
        yield window, counts


def _takes_every_step(loop: Stmt) -> bool:
    return nodes.as_int(loop.min) == 0 and loop.step is None and not nodes.find(loop.body, (tirx.Break, tirx.Continue))


def _sweeps(window: Region, starts: Sequence[Expr], counts: Mapping[Var, Expr], analyzer: Analyzer) -> bool:
    """Each index must count from 0 to at least its axis's size, with loop variables of its own as digits."""
    if nodes.mentions(list(counts.values()), counts):
        return False
    starts, unused = _without_divisions(starts, counts, analyzer)
    variables = list(unused)
    for start, reach, size in zip(starts, nodes.extents_of(window), window.source.shape, strict=True):
        form = indices.linear_form(start, variables)
        if form is None or nodes.as_int(analyzer.simplify(form[1])) != 0:
            return False
        for stride, variable in sorted(zip(form[0], variables, strict=True), key=lambda digit: digit[0]):
            if stride == 0:
                continue
            if variable not in unused or stride < 0 or not analyzer.can_prove(reach >= stride):
                return False
            reach = unused.pop(variable) * stride
        may_wrap = (nodes.as_int(size) or 0) - 1 > integer_range(nodes.dtype_of(start))[1]
        if may_wrap or not analyzer.can_prove(reach >= size):
            return False
    return all(analyzer.can_prove(count > 0) for count in unused.values())


def _without_divisions(
    starts: Sequence[Expr], counts: Mapping[Var, Expr], analyzer: Analyzer
) -> tuple[Sequence[Expr], dict[Var, Expr]]:
    """Where a loop's variable is unravelled into several indices, this makes it several variables."""
    for division in _divisions(starts):
        if division.a in counts and (divisor := nodes.as_int(division.b) or 0) > 0:
            others = dict(counts)
            high, low = (nodes.var(name, nodes.dtype_of(division)) for name in ("high", "low"))
            parts = {high: others.pop(division.a) // division.b, low: division.b}
            for variable, count in parts.items():
                indices.bind(analyzer, variable, count, nodes.const(0, nodes.dtype_of(variable)))
            split = [analyzer.simplify(nodes.substitute(at, {division.a: high * divisor + low})) for at in starts]
            if len(_divisions(split)) < len(_divisions(starts)):
                return _without_divisions(split, others | parts, analyzer)
    return starts, dict(counts)


def _divisions(starts: Sequence[Expr]) -> list[Expr]:
    return nodes.find(list(starts), (tirx.FloorDiv, tirx.FloorMod))
