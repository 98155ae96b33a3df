"""Says of each value and each call whether it may meet NaN or infinity, and adds the guards that this rests on.

The host scans the inputs that it uploads. Anything else is tested by a *guard*, which sounds an alarm if a number is
not moderate. Then the call is done again by the kernel's exact form, which rests on nothing.

Needs maps that are marked with their tolerance. Leaves no gemm whose class the FPU could get wrong.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc

from ....ir.calls import fpu, sfpu
from ....ir.tensix import Tensix, option
from ....ir.types import LaunchType, ProgramType
from ....ir.values import retyped, type_of, with_types
from ...common.kinds import launch_pass
from ...common.room import Room
from ...vectors.expr import vector
from ...vectors.graph import ADDITIONS, PRODUCTS, Node, with_graph
from ...vectors.intervals import ANYTHING, LARGEST, Interval, either
from ...vectors.scalings import is_overflow
from ..ranges import Ranges
from .choice import chosen_premises, input_of, suits_fpu, written_tensors
from .guard_ops import GuardWriter
from .loud_shifts import with_loud_shifts
from .premises import Kind, Premise, Premises, Speculation


@launch_pass
def place_guards(func: PrimFunc, mod: Module) -> PrimFunc:
    if option(mod, "assume_finite"):
        return _without_edges(func)
    program = ProgramType.of(mod["main"])
    while True:
        ranges, premises = (_Exact(func), []) if program.is_exact else _speculated(func, mod)
        carried = {premise.op for premise in premises if premise.kind is Kind.CARRIED}
        gemms = (op for op in ranges.ops if isinstance(op, tile.Gemm) and op.addend is not None and op not in carried)
        changes = {op: list(_split(op)) for op in gemms if ranges.of_value(op.addend).may_be_nan}
        if not (steps := changes or with_loud_shifts(ranges, premises, Room(func, mod))):
            break
        func = nodes.with_body(func, tile.rewrite_ops(func.body, lambda op, steps=steps: steps.get(op, [op])))  # type: ignore[misc]
    inputs = {premise: input_of(premise, func, mod) for premise in premises}
    scanned = {premise: name for premise, name in inputs.items() if name is not None and name not in program.unscanned}
    tested = [premise for premise in premises if premise not in scanned]
    func = GuardWriter(func, mod, tested).function(dict(zip(ranges.ops, _marked(ranges, Tensix.of(mod)), strict=True)))
    func = LaunchType.update(func, scanned=sorted(set(scanned.values())), is_steered_by_results=_is_steered(func, mod))
    flags = {
        value: {"may_be_nan": found.may_be_nan, "may_be_infinite": found.may_be_infinite}
        for value, found in ranges.of_values.items()
    }
    return _without_edges(with_types(func, flags))


class _Exact(Ranges):
    def factors(self, op: tile.Gemm) -> tuple[Interval, Interval]:
        """`expand_exact_gemms` has left them finite."""
        a, b = (factor.limited(LARGEST, "float32", None) for factor in super().factors(op))
        return a, b


def _of_temporaries(func: PrimFunc, mod: Module) -> dict[Buffer, Interval]:
    """The values that are whole tiles of a temporary, with what the launch that fills it is sure to store there."""
    temporaries, views = ProgramType.of(mod["main"]).temporaries, LaunchType.of(func).tensors
    loads = (op for op in tile.ops_in(func.body) if isinstance(op, tile.Load) and not op.ragged_axes)
    sources = {op.result: view.tensor for op in loads if (view := views.get(op.window.source.name))}
    sources = {value: name for value, name in sources.items() if name in temporaries}
    stored: dict[str, list[Interval]] = defaultdict(list)
    for other in filter(LaunchType.find, mod.functions.values()):
        written = {name: view.tensor for name, view in LaunchType.of(other).tensors.items() if view.is_written}
        if not set(written.values()).isdisjoint(sources.values()):
            ranges = Ranges(other)
            for op in ranges.ops:
                if isinstance(op, tile.Store) and (name := written.get(op.window.source.name)):
                    stored[name].append(ANYTHING if op.combine else ranges.of_value(op.source))
    return {value: either(*stored[name]) for value, name in sources.items() if stored[name]}


def _speculated(func: PrimFunc, mod: Module) -> tuple[Ranges, list[Premise]]:
    premises = Premises(func, Ranges(func, loaded=_of_temporaries(func, mod)), ProgramType.of(mod["main"]).has_gemm)
    taken: set[Hashable] = chosen_premises(func, mod, premises)
    ranges = Speculation(func, premises, lambda premise: premise in taken or premise.kind is Kind.FACTOR)
    while True:
        gemms = (op for op in ranges.ops if isinstance(op, tile.Gemm))
        taken.update(premise for op in gemms for factor in ranges.factors(op) for premise in factor.premises)
        if (sure := taken.intersection(premises.computed.values())) == set(ranges.sure):
            break
        ranges = Speculation(func, premises, ranges.is_taken, sure)
    return ranges, [premise for premise in premises.all() if premise in taken]


def _split(op: tile.TileOp) -> Iterator[tile.TileOp]:
    """The SFPU adds what the FPU must not start from."""
    assert isinstance(op, tile.Gemm)
    product = tile.like(op.result, "float32", f"{op.result.name}_product")
    product = retyped(product, tolerance=type_of(op.result).tolerance, edges=type_of(op.result).edges)
    yield replace(op, result=product, addend=None)

    def total(*index: nodes.Expr) -> nodes.Expr:
        return vector(sfpu.ON_TILES["add"], *(vector(fpu.COPY, nodes.load(x, index)) for x in (product, op.addend)))

    yield tile.Map.of(op.result, total, op.span)


def _marked(ranges: Ranges, tensix: Tensix) -> Iterator[tile.TileOp]:
    def mark(node: Node, original: Node) -> Node:
        own = ranges.of_nodes[original]
        if is_overflow(node) and not own.may_be_infinite:
            return node.operands[0].operands[0]
        return replace(
            node,
            takes_nan=not node.is_read and any(operand.may_be_nan for operand in ranges.operands_of(original)),
            may_be_nan=own.may_be_nan,
            needs_ieee=(node.row in ADDITIONS or node.row in PRODUCTS) and not suits_fpu(original, ranges, tensix),
        )

    for op, root in zip(ranges.ops, ranges.graphs, strict=True):
        yield with_graph(op, root.rewritten(mark)) if root and isinstance(op, tile.Map) else op


def _is_steered(func: PrimFunc, mod: Module) -> bool:
    """Whether a fetch reads what this launch or another has computed."""
    views, written = LaunchType.of(func).tensors, written_tensors(mod)
    elements = map(tile.fetched, nodes.find(func.body, tirx.Bind))
    fetched = (element.source for element in elements if element is not None)
    return any(tile.is_scratch(source) or views[source.name].tensor in written for source in fetched)


def _without_edges(func: PrimFunc) -> PrimFunc:
    if not LaunchType.of(func).edges:
        return func
    values = (op.result for op in tile.ops_in(func.body) if op.result is not None)
    return LaunchType.update(with_types(func, {value: {"edges": 0} for value in values}), edges=())
