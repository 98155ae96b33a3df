"""Gives each node of a graph a slot of DST, by a linear scan.

A call takes the slot of an operand that it is the last to read. The numbers here count whole accumulators:
0 is the tile's own slot, where the result ends, and each other is that many accumulators above it.
"""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import count

from tilelang.ir.nodes import Module

from ...ir.calls import sfpu
from ...ir.calls.row import SPARE
from ...ir.tensix import Tensix, option
from .graph import Node


@dataclass(frozen=True)
class Placed:
    node: Node
    inputs: tuple[int, ...]
    output: int


def works_in_place(node: Node) -> bool:
    return bool(node.operands) and node.row is not None and "dst_out" not in node.row.params


def needs_clean_slot(node: Node) -> bool:
    """The FPU adds a product to its slot, which reads as zero only until the section first writes it."""
    return node.row is not None and node.row.accumulates and not node.operands


class Allocator:
    def __init__(self, mod: Module) -> None:
        self.capacity = Tensix.of(mod).dst_tiles
        self.separates_output = bool(option(mod, "separate_output_region"))
        # Either of these gives back, bit for bit, a slot that it is given twice.
        self.copy = sfpu.COMBINE[("bitor", "int32") if Tensix.of(mod).dst_is_32_bit else ("max", "float")]

    def slots(self, root: Node) -> int:
        return _slots(self.place(root))

    def place(self, root: Node) -> list[Placed]:
        """The FPU's calls all come first, if a section then has as many tiles. The rest may go to the pack thread."""
        order = _order(root)
        fewest = self._placed(order)
        if (by_unit := _by_unit(order)) == order or _slots(fewest) > self.capacity:
            return fewest
        placed = self._placed(by_unit)
        is_as_good = self.capacity // _slots(placed) == self.capacity // _slots(fewest) and len(placed) <= len(fewest)
        return placed if is_as_good else fewest

    def _placed(self, order: list[Node]) -> list[Placed]:
        order = self._with_copies(order)
        in_dst = [node for node in order if node.row is None]
        slot_of = dict.fromkeys(in_dst, 0)
        taken, written = set(slot_of.values()), set(slot_of.values())
        source = order[-1]  # of the slot that the result is in
        while works_in_place(source):
            source = source.operands[0]
        uses = Counter(operand for node in order for operand in set(node.operands))
        placed = []
        for node in (node for node in order if node.row):
            uses.subtract(set(node.operands))
            taken -= {slot_of[operand] for operand in node.operands if not uses[operand]}
            if works_in_place(node):
                slot = slot_of[node.operands[0]]
            else:
                barred = written if needs_clean_slot(node) else taken
                lowest = 1 if self.separates_output and node is not source else 0
                slot = next(n for n in count(lowest) if n not in barred)
            slot_of[node] = slot
            taken, written = taken | {slot}, written | {slot}
            inputs = [slot_of[operand] for operand in node.operands]
            if node.row is not None and SPARE in node.row.params:
                inputs.append(next(n for n in count(int(self.separates_output)) if n not in {*taken, *inputs}))
                written.add(inputs[-1])
            placed.append(Placed(node, tuple(inputs), slot))
        return self._ending_in_first_slot(placed, bool(in_dst))

    def _with_copies(self, order: list[Node]) -> list[Node]:
        """A call that works in place gets its own copy of an operand that is still to be read."""
        uses = Counter(operand for node in order for operand in set(node.operands))
        new: dict[Node, Node] = {}
        result = []
        for node in order:
            uses.subtract(set(node.operands))
            operands = [new[operand] for operand in node.operands]
            if works_in_place(node) and uses[node.operands[0]]:
                first = operands[0]
                operands[0] = replace(first) if first.is_read else first.call(self.copy, [first, first])
                result.append(operands[0])
            new[node] = replace(node, operands=tuple(operands))
            result.append(new[node])
        return result

    def _ending_in_first_slot(self, placed: list[Placed], starts_there: bool) -> list[Placed]:
        if not placed or (last := placed[-1]).output == 0:
            return placed
        if not starts_there:
            swapped = {0: last.output, last.output: 0}
            return [
                Placed(p.node, tuple(swapped.get(n, n) for n in p.inputs), swapped.get(p.output, p.output))
                for p in placed
            ]
        return [*placed, Placed(last.node.call(self.copy, [last.node, last.node]), (last.output, last.output), 0)]


def _slots(order: list[Placed]) -> int:
    return 1 + max((max(placed.output, *placed.inputs, 0) for placed in order), default=0)


def _by_unit(order: list[Node]) -> list[Node]:
    """What needs nothing of the SFPU's, and then the rest. Plain reads that share an init are next to each other."""
    early: dict[Node, None] = {}
    for node in order:
        if not (node.row and node.row.uses_sfpu) and all(operand in early for operand in node.operands):
            early[node] = None
    kinds = [(node.row, node.format if node.is_read else None) for node in early]
    first = list(early)
    if not any(node.operands for node in early):
        first = [node for _, node in sorted(zip(map(kinds.index, kinds), early, strict=True), key=lambda pair: pair[0])]
    return [*first, *(node for node in order if node not in early)]


def _order(root: Node) -> list[Node]:
    """Operands first, and of those the one that needs the most slots (Sethi and Ullman, 1970)."""
    need: dict[Node, float] = {}
    for node in root.walk():
        needs = sorted((need[operand] for operand in set(node.operands)), reverse=True)
        need[node] = max((taken + n for taken, n in enumerate(needs)), default=1.5 if needs_clean_slot(node) else 1)
    return root.walk(lambda operand: -need[operand])
