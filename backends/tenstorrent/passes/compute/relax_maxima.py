"""Gives the FPU the maxima of a gemm's results that are only shifts, although it cuts them to tf32.

Such a maximum is rounded down, so that no exponential is smaller than the kernel's own. They grow only where scores
are in the thousands, and there must be a guard on them already, which sounds before they overflow. A finite mask such
as -1e9 would sound it, so a maximum stays exact if such a mask may hide a row's first keys and not the rest. The FPU
can also subtract a number that has so few bits.

Needs the marks of `place_guards`. Leaves such maxima, and the values that are picked from them, marked with their bits,
and the weights marked that suit float16.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc

from ...ir.calls import fpu, sfpu, sfpu_steps
from ...ir.formats import SIGNIFICANDS
from ...ir.numerics import through_source_register
from ...ir.tensix import Tensix, option
from ...ir.types import ProgramType
from ...ir.values import Tolerance, retyped, type_of, with_types
from ..common.kinds import launch_pass
from ..vectors.arithmetic import number
from ..vectors.expr import vector
from ..vectors.fitting import SELECTS
from ..vectors.graph import Node, graph, graph_of, with_graph
from ..vectors.masks import edges_of_choice
from .fpu_reductions import is_precise_enough
from .half_weights import HUGE, Graphs, Weights, half_weights
from .op_steps import lane_axis
from .shifts import Shifts, is_known_finite

_BITS = SIGNIFICANDS["float16"]  # as many as tf32 has
_LARGE = 2.0**10  # a constant beyond this may be a mask
_PICKS = {sfpu.FILL, *(rows[name] for rows in (sfpu.ON_TILES, sfpu.ON_SCALAR) for name in ("max", "min"))}


@launch_pass
def relax_maxima(func: PrimFunc, mod: Module) -> PrimFunc:
    if option(mod, "assume_finite") or ProgramType.of(mod["main"]).is_exact:  # neither has guards
        return func
    ops, tensix = list(tile.ops_in(func.body)), Tensix.of(mod)
    maxima = [op for op in ops if isinstance(op, tile.Reduce) and op.kind == "max" and lane_axis(op) >= 0]
    maxima = [op for op in maxima if nodes.dtype_of(op.result) == "float32" and not is_precise_enough(op, tensix)]
    maxima = [op for op in maxima if not type_of(op.source).may_be_nan and not tile.is_state(op.result)]
    if not maxima or not any(isinstance(op, tile.Gemm) for op in ops):
        return func
    graphs, chosen, powers = {op: graph_of(op) for op in ops}, list[tile.Reduce](), set[Buffer]()
    for op in (op for op in maxima if _holds_scores(op, graphs)):
        if not chosen or lane_axis(op) == lane_axis(chosen[0]):
            shifts = Shifts(func, graphs, [*chosen, op])
            if shifts.cancel and shifts.powers and all(map(is_known_finite, shifts.powers)):
                chosen, powers = [*chosen, op], shifts.powers
    if not chosen:
        return func
    few = _picked_from({op.result for op in chosen}, graphs)
    weights = half_weights(powers, chosen, few, graphs)
    types = {value: {"bits": _BITS} for value in few} | {each.value: {"suits_float16": True} for each in weights}
    return with_types(_rounding_down(func, graphs, chosen, few, weights), types)


def _holds_scores(maximum: tile.Reduce, graphs: Graphs) -> bool:
    """Whether its operand comes of gemms' products, small constants, infinities and masks of the last keys alone."""
    seen: set[Buffer | Node] = set()
    pending: list[Buffer | Node] = [maximum.source]
    while pending:
        if (part := pending.pop()) in seen:
            continue
        seen.add(part)
        if isinstance(part, Node):
            if not _is_small(part):
                return False
            operands = part.operands[part.row in SELECTS :]
            pending += [*part.sources, *(operands[:1] if _hides_last_keys(part, lane_axis(maximum)) else operands)]
            continue
        for op, root in ((op, root) for op, root in graphs.items() if part.same_as(op.result)):
            if root is None and not isinstance(op, tile.Gemm):
                return False
            pending += [root] if root else op.operands[2:]
    return True


def _hides_last_keys(node: Node, axis: int) -> bool:
    """Whether it is a mask with a negative constant, which a row has as its maximum only if it sees no key at all."""
    if not (edges := edges_of_choice(node)) or not isinstance(constant := node.operands[2].arguments[0], tirx.FloatImm):
        return False
    return constant.value < 0 and all(edge[axis] == 1 for edge in edges)


def _is_small(node: Node) -> bool:
    """Whether a call brings in no number that could be a finite mask. A scale may be known only at run time."""
    if node.is_read:
        return tile.is_tile(node.sources[0])
    constants = [x.value for x in node.arguments if isinstance(x, tirx.FloatImm)]
    is_known = len(constants) == len(node.arguments) or node.row is sfpu.ON_SCALAR["mul"]
    return is_known and not any(_LARGE < abs(constant) < math.inf for constant in constants)


def _picked_from(maxima: set[Buffer], graphs: Graphs) -> set[Buffer]:
    """Those values, and the others whose every number is one of theirs or a constant that has as few bits."""
    found = set(maxima)
    while new := {op.result for op, root in graphs.items() if root and not found.isdisjoint(op.operands)} - found:
        found |= new

    def is_picked(node: Node) -> bool:
        if node.is_read:
            return node.sources[0] in found
        if node.row in SELECTS:
            return all(map(is_picked, node.operands[1:]))
        return node.row in _PICKS and all(map(_has_few_bits, node.arguments)) and all(map(is_picked, node.operands))

    while others := {op.result for op, root in graphs.items() if not (root and is_picked(root))} & (found - maxima):
        found -= others
    return found


def _has_few_bits(scalar: Expr) -> bool:
    if not isinstance(scalar, tirx.FloatImm):
        return False
    return bool(scalar.value < -HUGE or (math.frexp(scalar.value)[0] * 2**_BITS).is_integer())


def _cut(scalar: Expr) -> Expr:
    if not isinstance(scalar, tirx.FloatImm) or not -math.inf < scalar.value < -HUGE:
        return scalar
    return number(through_source_register(np.array([scalar.value], np.float32)).item())


def _rounding_down(
    func: PrimFunc, graphs: Graphs, maxima: list[tile.Reduce], few: set[Buffer], weights: list[Weights]
) -> PrimFunc:
    """A maximum's only reader does that first, if it has the same shape. Otherwise a map of its own does."""
    readers = Counter(operand for op in graphs for operand in set(op.operands))
    guards: dict[tile.TileOp, Weights] = {each.guard: each for each in weights}
    readers.update(each.shift for each in weights)
    lowering = weights[0].lowering if weights else 0
    results = {op.result for op in maxima if readers[op.result] == 1}
    inlined = {
        value
        for op, root in graphs.items()
        if root and isinstance(op, tile.Map)
        for value in results.intersection(op.operands)
        if all(op.copies(read) for read in tile.tile_loads(op.expr) if read.source.same_as(value))
    }

    def lowered(node: Node, _original: Node) -> Node:
        return _below(node, lowering) if node.is_read and node.sources[0] in inlined else node

    def with_cut_constants(node: Node, _original: Node) -> Node:
        return replace(node, arguments=tuple(map(_cut, node.arguments))) if node.row in _PICKS else node

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        if isinstance(op, tile.Reduce) and op in maxima and op.result not in inlined:
            cut = retyped(tile.like(op.result), **(vars(type_of(op.result)) | {"bits": _BITS}))
            copy = tile.Map.of(op.result, lambda *index: vector(fpu.COPY, nodes.load(cut, index)), op.span)
            yield replace(op, result=cut)
            yield with_graph(copy, _below(graph(copy.expr), lowering))
        elif op in guards and (root := graphs[op]):
            yield guards[op].guard_of_shift(root)
        elif isinstance(op, tile.Map) and (op.result in few or inlined & set(op.operands)) and (root := graphs[op]):
            root = root.rewritten(with_cut_constants) if op.result in few else root
            yield with_graph(op, root.rewritten(lowered))
        else:
            yield op

    return nodes.with_body(func, tile.rewrite_ops(func.body, expand))


def _below(cut: Node, lowering: float) -> Node:
    """The FPU cuts towards zero, so a negative maximum goes on to the next number that has as few bits."""
    marks = replace(cut, tolerance=Tolerance.FLOAT32, needs_ieee=True)
    cut = marks.call(sfpu.ON_SCALAR["sub"], [cut], [number(lowering)]) if lowering else cut
    further = marks.call(sfpu.ON_SCALAR["mul"], [cut], [number(1 + 2.0 ** (1 - _BITS))])
    least = marks.call(sfpu.ON_TILES["min"], [cut, further])
    bits = marks.call(sfpu.MASK_BITS, [least], [nodes.const(-(2 ** (24 - _BITS)))])
    return replace(marks.call(sfpu_steps.FROM_BITS["float32"], [bits]), needs_ieee=False)
