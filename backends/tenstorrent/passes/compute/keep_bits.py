"""Marks the values whose bits the usual reads and packs would change, and makes their maps fit for exact ones.

Those are the values that may be NaN, and the moves: what only copies or picks elements on their way from a load to a
store. `T.reinterpret` counts as both, and a rounding to an 8-bit float as a load. An exact pack does not round, so
whatever such a map computes is rounded on the SFPU first.

Needs vectorised maps. `keep_bits` runs before the SFPU's calls are joined into chains, and `keep_bits_of_temporaries`
does the same for the values that later passes have added.
"""

from collections.abc import Iterator
from dataclasses import replace

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Stmt

from ...ir.calls import sfpu, sfpu_steps
from ...ir.calls.lane_moves import only_moves
from ...ir.calls.row import DeviceCall
from ...ir.formats import Format
from ...ir.tensix import Tensix
from ...ir.values import format_of, type_of, with_types
from ..common.kinds import launch_pass
from ..vectors.fitting import MAKING_BITS, SELECTS, Fitting
from ..vectors.graph import Node, graph_of, with_graph


def rounding_for(value: Buffer) -> DeviceCall:
    """What makes a float32 fit for an exact pack into a value in bfloat16."""
    row = sfpu.ROUND_TO["bfloat16"]
    return sfpu.WITH_NAN[row] if type_of(value).may_be_nan else row


@launch_pass
def keep_bits(func: PrimFunc, mod: Module) -> PrimFunc:
    return _Keeper(func, Tensix.of(mod)).marked()


@launch_pass
def keep_bits_of_temporaries(func: PrimFunc, mod: Module) -> PrimFunc:
    return _Keeper(func, Tensix.of(mod)).marked()


class _Keeper:
    def __init__(self, func: PrimFunc, tensix: Tensix) -> None:
        self.func, self.tensix = func, tensix
        self.ops = list(tile.ops_in(func.body))
        self.graphs = [graph_of(op) for op in self.ops]
        self.writes = [(op, root) for op, root in zip(self.ops, self.graphs, strict=True) if op.result is not None]
        self.fitting = Fitting(self.ops, self.graphs)
        self.moves = self.find_moves()

    def marked(self) -> PrimFunc:
        floats = (op.result for op, _ in self.writes if format_of(op.result).is_float)
        new = {x for x in floats if (x in self.moves or type_of(x).may_be_nan) and not type_of(x).keeps_bits}
        if not new:
            return self.func
        graphs = iter(self.graphs)

        def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
            root = next(graphs)
            is_new = root is not None and op.result in new
            yield with_graph(op, self.exact(op, root)) if is_new and root and isinstance(op, tile.Map) else op

        func = nodes.with_body(self.func, tile.rewrite_ops(self.func.body, expand))
        return with_types(func, {value: {"keeps_bits": True} for value in new})

    def picked_reads(self, node: Node) -> Iterator[Node]:
        return (source for source in self.picked(node) if source.is_read)

    def picked(self, node: Node) -> Iterator[Node]:
        """The reads, and the steps that make a float's bits, whose elements may come out of `node` unchanged."""
        if node.is_read or node.row in MAKING_BITS:
            yield node
        elif only_moves(node.row):
            for operand in node.operands:
                yield from self.picked(operand)
        elif node.row in SELECTS or self.fitting.is_idle_rounding(node):
            # What is picked for being NaN has no other bits to keep.
            test = node.operands[0]
            picks_nan = test.row is sfpu.FUNCTIONS["isnan"] and test.operands == node.operands[1:2]
            for side in node.operands[2:] if picks_nan else node.operands[-2:]:
                yield from self.picked(side)

    def find_moves(self) -> set[Buffer]:
        steps: set[tuple[Buffer, Buffer]] = set()
        stored: set[Buffer] = set()
        roots = [(op, root) for op, root in self.writes if root]
        made = {op.result for op, root in roots if any(not x.is_read for x in self.picked(root))}
        looks = (node for _, root in roots for node in root.walk() if node.row in sfpu_steps.TO_BITS.values())
        seen = {read.sources[0] for node in looks for read in self.picked_reads(node.operands[0])}

        def sources(op: tile.TileOp) -> set[Buffer]:
            reads = self.picked_reads(root) if (root := graph_of(op)) else ()
            return {
                x.sources[0] for x in reads if not format_of(op.result).is_narrow or self.fitting.fits(x, "bfloat16")
            }

        def after(body: Stmt, loaded: set[Buffer]) -> set[Buffer]:
            """The values that may hold elements just as they were loaded, given those before `body`."""
            for stmt in nodes.statements(body):
                if isinstance(op := tile.parse(stmt), tile.Load):
                    loaded = loaded | {op.result}
                elif isinstance(op, tile.Store):
                    stored.update(loaded & {op.source})
                elif op is not None and op.result is not None:
                    found = loaded & sources(op)
                    steps.update((source, op.result) for source in found)
                    loaded = loaded | {op.result} if found or op.result in made else loaded - {op.result}
                elif isinstance(stmt, tirx.IfThenElse):
                    loaded = after(stmt.then_case, loaded) | after(stmt.else_case, loaded)
                elif op is None and nodes.bodies(stmt):
                    if isinstance(stmt, tirx.For) and (nodes.as_int(stmt.extent) or 0) > 0:
                        loaded = after(stmt.body, loaded)
                    while not (later := after(stmt.body, loaded)) <= loaded:
                        loaded = loaded | later
            return loaded

        after(self.func.body, set())
        moves = seen | (stored & {*made, *(result for _, result in steps)})
        while earlier := {source for source, result in steps if result in moves} - moves:
            moves |= earlier
        return {value for value in moves if tile.is_tile(value) and format_of(value).is_float}

    def exact(self, op: tile.Map, root: Node) -> Node:
        is_cut = self.tensix.dst_is_32_bit and format_of(op.result) is Format.BFLOAT16
        needs_rounding = is_cut and nodes.dtype_of(op.result) != "bool"
        made: dict[Node, Node] = {}

        def picked(node: Node) -> Node:
            if node not in made:
                made[node] = rebuilt(node)
            return made[node]

        def rebuilt(node: Node) -> Node:
            if self.fitting.is_idle_rounding(node):
                return picked(node.operands[0])
            reads = self.picked_reads(node) if op.result in self.moves else ()
            if node.row in SELECTS and any(read.sources[0] in self.moves for read in reads):
                condition, *sides = node.operands
                return replace(node, row=sfpu.SELECT_BITS, operands=(condition, *map(picked, sides)))
            if needs_rounding and not self.fitting.fits(node, "bfloat16"):
                return node.call(rounding_for(op.result), [node])
            return node

        return picked(root)
