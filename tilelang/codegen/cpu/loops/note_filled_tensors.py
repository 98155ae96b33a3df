"""Notes which tensors a kernel certainly fills, so that a caller need not clear them first.

Needs loops over elements, with their indices written out.
"""

from collections.abc import Iterator, Mapping

from tvm import tirx

from ....ir import nodes
from ....ir.nodes import Buffer, Expr, Module, PrimFunc, Stmt, Var
from ....ir.signature import tensor_params
from ..analysis.dependence import Footprint, has_own_jump
from ..analysis.ranges import Ranges, fits

FILLED = "tl.cpu.filled"  # function attribute: the names of those tensors


@nodes.function_pass
def note_filled_tensors(func: PrimFunc, _mod: Module) -> PrimFunc:
    ranges, footprint = Ranges(func), Footprint(func.body)
    unread = {t for t in tensor_params(func) if all(touch.store is not None for touch in footprint.accesses[t])}
    filled = [
        store.buffer.name
        for store, counts in _certain_stores(func.body, {})
        if store.buffer in unread and _sweeps(store.buffer, list(store.indices), counts, ranges)
    ]
    return func.with_attr(FILLED, filled)


def _certain_stores(body: Stmt, counts: Mapping[Var, int]) -> Iterator[tuple[Stmt, Mapping[Var, int]]]:
    """The stores that are made in every iteration of loops of constant length, with those lengths."""
    for stmt in nodes.statements(body):
        if isinstance(stmt, tirx.BufferStore):
            yield stmt, counts
        elif (
            isinstance(stmt, tirx.For) and (count := nodes.as_int(stmt.extent) or 0) > 0 and not has_own_jump(stmt.body)
        ):
            yield from _certain_stores(stmt.body, {**counts, stmt.loop_var: count})


def _sweeps(tensor: Buffer, indices: list[Expr], counts: Mapping[Var, int], ranges: Ranges) -> bool:
    """Each index must count from 0 to at least its axis's size, with loop variables of its own as digits."""
    unused = dict(counts)
    for index, extent in zip(indices, tensor.shape, strict=True):
        form, size, reach = ranges.linear(index), nodes.as_int(extent), 1
        for atom, stride in sorted(form.terms.items(), key=lambda term: term[1]):
            if atom.expr not in unused or not 0 < stride <= reach:
                return False
            reach += stride * (unused.pop(atom.expr) - 1)
        if form.constant or size is None or reach < size or not fits((0, reach - 1), nodes.dtype_of(index)):
            return False
    return True
