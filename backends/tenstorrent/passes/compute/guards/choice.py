"""Chooses the premises that are worth their tests: those that let the FPU, or a cheaper call, do some work."""

from collections.abc import Hashable, Iterator

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc

from ....ir.calls import sfpu
from ....ir.tensix import Tensix, option
from ....ir.types import LaunchType, ProgramType
from ....ir.values import Tolerance, fits, format_of
from ...common.room import Room
from ...vectors.graph import ADDITIONS, PRODUCTS, Node
from ...vectors.intervals import Interval
from ...vectors.scalings import is_overflow
from ..choose_units import added_term
from ..fpu_reductions import is_precise_enough
from ..ranges import Ranges
from .premises import SMALL, Kind, Premise, Premises, Speculation, is_finite

_ON_FPU = {sfpu.SQUARE, *(sfpu.ON_TILES[operator] for operator in ("add", "sub", "mul"))}
_EXPONENTIALS = {sfpu.FUNCTIONS[name] for name in ("exp", "exp2")}


def suits_fpu(node: Node, ranges: Ranges, tensix: Tensix) -> bool:
    """Whether the FPU gives a sum or a product its right class."""
    operands = ranges.operands_of(node)
    if node.row in PRODUCTS:
        # Its first pass makes what overflows infinite. A later one wipes that out, if the product is far greater.
        most = 2.0**153 if tensix.dst_is_32_bit else 2.0**137
        return all(map(is_finite, operands)) and operands[0].magnitude * operands[-1].magnitude <= most
    if any(operand.may_be_nan for operand in operands):
        return False
    return node.has_one_sign or all(map(is_finite, operands)) or any(operand.is_within(SMALL) for operand in operands)


def input_of(premise: Premise, func: PrimFunc, mod: Module) -> str | None:
    """The parameter that a premise is about, unless it is one that the kernel writes."""
    if premise.kind is Kind.ARGUMENT:
        return str(premise.subject.name)
    if not isinstance(premise.op, tile.Load) or premise.kind is not Kind.LOADED:
        return None
    view = LaunchType.of(func).tensors.get(premise.op.window.source.name)
    return None if view is None or view.tensor in written_tensors(mod) else view.tensor


def written_tensors(mod: Module) -> set[str]:
    launches = filter(None, map(LaunchType.find, mod.functions.values()))
    return {view.tensor for launch in launches for view in launch.tensors.values() if view.is_written}


def chosen_premises(func: PrimFunc, mod: Module, premises: Premises) -> set[Hashable]:
    """A gemm's factors are tested whether or not they are among these."""
    program, room = ProgramType.of(mod["main"]), Room(func, mod)
    # The exact form of a gemm is so slow that numbers which a kernel may well mean must not call for it.
    masks = _masks(premises.ranges) if program.has_gemm else set()
    # A 16-bit DST has no exact sums to fall back on.
    has_room = (room.allows_intermediates and room.allowance.share > 0) or not room.tensix.dst_is_32_bit

    def is_offered(premise: Premise, on_device: bool) -> bool:
        if premise.kind in (Kind.LOADED, Kind.ARGUMENT) and premise.subject in masks:
            return False
        if (name := input_of(premise, func, mod)) is not None:
            return has_room or name not in program.unscanned
        if premise.kind is Kind.LOADED and program.has_gemm:
            return False
        return premise.kind is Kind.FACTOR or (on_device and (has_room or premise.kind is Kind.CARRIED))

    of_inputs = Speculation(func, premises, lambda premise: is_offered(premise, False))
    of_all = Speculation(func, premises, lambda premise: is_offered(premise, True))
    chooser = _Chooser(of_inputs, of_all, mod)
    return {premise for op, root in premises.graphs.items() for i in chooser.wanted(op, root) for premise in i.premises}


def _masks(ranges: Ranges) -> set[Buffer]:
    """All that goes into a maximum or an exponential, but for a gemm's factors. It may well hold an infinity."""
    powers = [node for root in ranges.graphs if root for node in root.walk() if node.row in _EXPONENTIALS]
    found = {source for power in powers for node in power.walk() for source in node.sources}
    while True:
        before = len(found)
        for op in reversed(ranges.ops):
            if isinstance(op, tile.Reduce) and op.kind == "max":
                found.add(op.source)
            elif op.result in found and isinstance(op, tile.Map | tile.Gemm):
                found.update(op.operands[2:] if isinstance(op, tile.Gemm) else op.operands)
        if len(found) == before:
            break
    roots = [root for op, root in zip(ranges.ops, ranges.graphs, strict=True) if root and op.result in found]
    scalars = [scalar for root in (*powers, *roots) for node in root.walk() for scalar in node.arguments]
    found |= {variable for scalar in scalars for variable in nodes.find(scalar, nodes.Var)}
    return found - _taken_from_themselves(powers, ranges)


def _taken_from_themselves(powers: list[Node], ranges: Ranges) -> set[Buffer]:
    """What is loaded from a tensor `a` for `exp(a[i] - a[j])`. An infinity would make that NaN, so none is meant."""
    tensors = {op.result: op.window.source for op in ranges.ops if isinstance(op, tile.Load)}
    for op, root in zip(ranges.ops, ranges.graphs, strict=True):
        if root and root.is_read and root.sources[0] in tensors:
            tensors[op.result] = tensors[root.sources[0]]
    differences = (node.operands for power in powers for node in power.walk() if node.row is sfpu.ON_TILES["sub"])
    pairs = ([tensors.get(side.sources[0]) if side.is_read else None for side in sides] for sides in differences)
    both = {a for a, b in pairs if a is not None and b is not None and a.same_as(b)}
    return {value for value, tensor in tensors.items() if tensor in both}


class _Chooser:
    """The premises about inputs cost little, so they are tried first."""

    def __init__(self, of_inputs: Ranges, of_all: Ranges, mod: Module) -> None:
        self.of_inputs, self.of_all, self.tensix = of_inputs, of_all, Tensix.of(mod)
        self.has_fpu_forms, self.has_gemm = option(mod, "fpu_binary_ops"), ProgramType.of(mod["main"]).has_gemm

    def wanted(self, op: tile.TileOp, root: Node | None) -> Iterator[Interval]:
        """The intervals that should hold for one op."""
        if isinstance(op, tile.Gemm):
            yield from self.of_all.factors(op)
            if op.addend is not None:
                # A sum that a loop carries is tested once, when the loop has ended.
                guarded = self.of_all.of_value(op.result if tile.is_state(op.result) else op.addend)
                addends = (self.of_inputs.of_value(op.addend), guarded)
                yield from [addend for addend in addends if not addend.may_be_nan][:1]
        elif isinstance(op, tile.Reduce) and is_precise_enough(op, self.tensix):
            for ranges in (self.of_inputs, self.of_all):
                if not (ranges.of_value(op.source).may_be_nan or ranges.of_value(op.result).may_be_nan):
                    yield ranges.of_value(op.source)
                    break
        elif isinstance(op, tile.Map) and root is not None:
            for node in root.walk():
                yield from self.of_call(op, root, node)
            is_computed = any(node.operands and node.row not in (sfpu.WHERE, sfpu.SELECT) for node in root.walk())
            if is_computed and format_of(op.result).is_narrow and not self.of_inputs.of_nodes[root].may_be_nan:
                yield self.of_inputs.of_nodes[root]  # the packer may then round it

    def of_call(self, op: tile.Map, root: Node, node: Node) -> list[Interval]:
        if node.row in _ON_FPU and node.dtype == "float32" and self.may_use_fpu(op, root, node):
            found = (ranges for ranges in (self.of_inputs, self.of_all) if suits_fpu(node, ranges, self.tensix))
            return next((ranges.operands_of(node) for ranges in found), [])
        if node.row in _EXPONENTIALS and not self.has_gemm:  # a row's statistic is cheaper to test than each element
            found = (ranges for ranges in (self.of_inputs, self.of_all) if not ranges.of_nodes[node].may_be_nan)
            return next((ranges.operands_of(node) for ranges in found), [])
        if node.row in sfpu.WITH_NAN or is_overflow(node):
            operands = self.of_inputs.operands_of(node)
            return [] if any(operand.may_be_nan for operand in operands) else operands
        return []

    def may_use_fpu(self, op: tile.Map, root: Node, node: Node) -> bool:
        if node is root and added_term(op, root):
            return True
        if not self.has_fpu_forms or node.tolerance == Tolerance.NONE:
            return False
        reads = [operand for operand in node.operands if operand.is_read]
        has_short_term = node.row in ADDITIONS and any(fits(x.sources[0], "float16") for x in reads)
        return has_short_term or node.tolerance >= Tolerance.TF32 or not self.tensix.dst_is_32_bit
