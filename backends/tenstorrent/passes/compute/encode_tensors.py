"""Stores each tensor of a narrow dtype at its own width, and adds the calls that decode and encode it.

The FPU reads a float16 as it is wherever that is harmless, and the SFPU decodes the rest. A value that several ops read
is decoded once, into a copy. A tensor stays *wide*, in the format that its values are computed in, if scalar code or an
atomic touches it, if several blocks would each decode the same floats, or if there is no room for such a copy. So do
bytes that are both written and read, as the packer cannot write them in the unpacker's order, and bytes that move
in pieces, whose rows are too short for DRAM.

A value that suits float16 is packed so, if it is only summed or multiplied by such a tensor.

Needs maps whose moves are marked, before their sums and products go to the FPU.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import tvm
from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.launch import launches
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Stmt, Var

from ...ir.calls import fpu
from ...ir.calls.codecs import CODECS, PAIR_BYTES
from ...ir.formats import BYTES, Format
from ...ir.tensix import Tensix, option
from ...ir.tensors import Placement
from ...ir.types import LaunchType
from ...ir.values import format_of, retyped, type_of, with_types
from ..common.block_axes import estimate
from ..common.keys import places_for
from ..common.room import Room
from ..common.storage import encoding_of
from ..vectors.expr import vector
from ..vectors.fitting import rounded_to
from ..vectors.graph import Node, graph_of, with_graph
from .byte_fields import decoded_byte, simplified
from .flushing import bears_flushing
from .fpu_reductions import reduces_on_fpu
from .guards.choice import written_tensors

_MANY_BLOCKS = 8


@nodes.module_pass
def encode_tensors(mod: Module) -> Module:
    functions = nodes.functions_of(mod)
    own = {name: func for name, func in functions.items() if LaunchType.find(func)}
    views = [view for func in own.values() for view in LaunchType.of(func).tensors.values()]
    formats = {view.tensor: format for view in views if (format := encoding_of(view.tensor, view.dtype, mod))}
    written = written_tensors(mod)
    unsuited = {view.tensor for view in views if view.moves_pieces or (view.is_read and view.tensor in written)}
    formats = {name: format for name, format in formats.items() if name not in unsuited or format not in BYTES}
    if not formats:
        return mod
    encoders = {name: _Encoder(func, nodes.as_seen_by(func, mod)) for name, func in own.items()}
    wide = {tensor for encoder in encoders.values() for tensor in encoder.unfit(formats)}
    formats = {name: format for name, format in formats.items() if name not in wide}
    changed = {name: encoder.function(formats) for name, encoder in encoders.items()}
    return tvm.IRModule(functions | changed, attrs=mod.attrs)


def _copy(source: Buffer, result: Buffer, span: nodes.Span | None) -> tuple[tile.Map, Node]:
    op = tile.Map.of(result, lambda *index: vector(fpu.COPY, nodes.load(source, index)), span)
    root = graph_of(op)
    assert root is not None
    return op, replace(root, may_be_nan=type_of(source).may_be_nan)


def _keeps_bits(op: tile.TileOp) -> bool:
    return isinstance(op, tile.Store) or (op.result is not None and type_of(op.result).keeps_bits)


def _ops_with_loops(body: Stmt, loops: tuple[Stmt, ...] = ()) -> Iterator[tuple[tile.TileOp, tuple[Stmt, ...]]]:
    for stmt in nodes.statements(body):
        if op := tile.parse(stmt):
            yield op, loops
            continue
        for inner in nodes.bodies(stmt):
            yield from _ops_with_loops(inner, (*loops, stmt) if isinstance(stmt, tirx.For | tirx.While) else loops)


def _written_out(exprs: list[Expr], names: list[Stmt]) -> list[Expr]:
    bound = {stmt.var: stmt.value for stmt in names}
    while named := {name: bound[name] for name in nodes.find(exprs, Var) if name in bound}:
        exprs = list(nodes.substitute(exprs, named))
    return exprs


class _Encoder:
    """Of one launch."""

    def __init__(self, func: PrimFunc, mod: Module) -> None:
        self.func, self.mod, self.launch = func, mod, LaunchType.of(func)
        self.loops = dict(_ops_with_loops(func.body))
        self.ops = list(self.loops)
        self.graphs = {op: graph_of(op) for op in self.ops}
        self.readers: dict[Buffer, list[tile.TileOp]] = defaultdict(list)
        for op in self.ops:
            for value in dict.fromkeys(op.operands):
                self.readers[value].append(op)
        self.transfers = {
            op: self.launch.tensors[op.window.source.name]
            for op in self.ops
            if isinstance(op, tile.Load | tile.Store) and op.window.source.name in self.launch.tensors
        }
        self.assumes_finite, written = bool(option(mod, "assume_finite")), written_tensors(mod)
        self.flushed = {
            op
            for op, view in self.transfers.items()
            if view.dtype == "float16" and view.tensor not in written
            if self.assumes_finite or view.tensor in self.launch.scanned
            if bears_flushing(op.result, self.ops, list(self.graphs.values()))
        }
        self.encoded: dict[Buffer, Buffer] = {}  # for each loaded value, the one that has its bits
        self.steps: dict[tile.TileOp, list[tile.TileOp]] = {op: [op] for op in self.ops}  # what each op becomes

    def unfit(self, formats: dict[str, Format]) -> Iterator[str]:
        """The tensors that this launch needs wide."""
        room = Room(self.func, self.mod)
        has_room = room.allows_intermediates and room.allowance.share > 0
        elements = nodes.find(self.func.body, (nodes.Load, tirx.BufferStore))
        touched = (each.source if isinstance(each, nodes.Load) else each.buffer for each in elements)
        by_element = {each.name for each in touched if nodes.scope_of(each) == nodes.GLOBAL}
        moved = {op.window.source.name for op in self.transfers}
        for name, view in self.launch.tensors.items():
            is_plain = view.placement is Placement.DRAM and view.format is Format.holding(view.dtype)
            if not is_plain or view.safe_value or name in by_element or name not in moved:
                yield view.tensor
        # The FPU reads both factors in one format, so a gemm with a wide tensor widens its other factor.
        loads = {op.result: op for op in self.transfers if isinstance(op, tile.Load)}
        gemms = [[loads.get(op.a), loads.get(op.b)] for op in self.ops if isinstance(op, tile.Gemm)]
        widened = {op for pair in gemms if all(pair) and not self.flushed.issuperset(pair) for op in pair}
        direct = {loads.get(x) for op in self.direct_gemms(loads) for x in (op.a, op.b)}
        beside_computed = {op for pair in gemms for op in pair if op in self.flushed} - direct
        for op, view in self.transfers.items():
            if view.tensor not in formats:
                continue
            if isinstance(op, tile.Store):
                if op.combine or not (has_room or self.maker_for_writer(op)):
                    yield view.tensor
                continue
            # A wide integer goes through the SFPU too, and a wide float need not.
            is_repeated = view.format.is_float and (op not in self.flushed or op in widened) and self.is_shared(op)
            # DRAM has time to spare for what many blocks share.
            is_repeated |= op in beside_computed and self.is_shared(op, _MANY_BLOCKS)
            if is_repeated or not (has_room or self.only_map(op)):
                yield view.tensor

    def is_shared(self, op: tile.Load, least: int = 2) -> bool:
        """Whether so many blocks make this very load. DRAM is then read once for them all."""
        (blocks,) = launches(self.func)
        names = nodes.find(self.func.body, tirx.Bind)
        steering = [*nodes.starts_of(op.window), *(loop.min for loop in self.loops[op] if isinstance(loop, tirx.For))]
        keyed = _written_out(steering, [stmt for stmt in names if tile.fetched(stmt) is None])
        keys = [stmt.var for stmt in names if tile.fetched(stmt) is not None]
        steering, places = _written_out(keyed, names), places_for(op, keyed[: len(op.window.region)], keys)
        # Where an axis has many more blocks than its keys have places to choose from, most blocks share.
        return any(
            estimate(extent) >= least * places and not nodes.mentions(keyed, [block])
            if nodes.mentions(steering, [block])
            else estimate(extent) >= least
            for block, extent in zip(blocks.block_vars, blocks.grid, strict=True)
        )

    def only_map(self, load: tile.Load) -> tile.Map | None:
        """The map that reads each tile of a loaded value once, if nothing else reads it."""
        readers = self.readers[load.result]
        if len(readers) != 1 or not isinstance(op := readers[0], tile.Map) or (root := self.graphs[op]) is None:
            return None
        reads = [node for node in root.walk() if load.result in set(node.sources)]
        if len(reads) != 1 or self.loops[op] != self.loops[load]:
            return None
        is_once = sorted(nodes.static_shape(op.result)) == sorted(nodes.static_shape(load.result))
        return op if is_once and reads[0].row in (fpu.COPY, fpu.TRANSPOSE) else None

    def plain_readers(self, load: tile.Load) -> list[tile.Map]:
        """The maps that read a loaded value, unless anything else does, or one spreads it."""
        readers = self.readers[load.result]
        maps = {op: root for op in readers if isinstance(op, tile.Map) and (root := self.graphs[op])}
        reads = (node for root in maps.values() for node in root.walk() if load.result in set(node.sources))
        is_plain = len(maps) == len(readers) and all(node.row in (fpu.COPY, fpu.TRANSPOSE) for node in reads)
        return list(maps) if is_plain else []

    def maker_for_writer(self, store: tile.Store) -> tile.Map | None:
        """The map whose result only this store takes."""
        makers = [op for op in self.ops if store.source.same_as(op.result)]
        is_own = len(makers) == 1 and len(self.readers[store.source]) == 1 and not tile.is_state(store.source)
        return makers[0] if is_own and isinstance(makers[0], tile.Map) and self.graphs[makers[0]] else None

    def function(self, formats: dict[str, Format]) -> PrimFunc:
        chosen = {op: formats[view.tensor] for op, view in self.transfers.items() if view.tensor in formats}
        if not chosen:
            return self.func
        loads = {op.result: op for op in chosen if isinstance(op, tile.Load)}
        stores = [op for op in chosen if isinstance(op, tile.Store)]
        self.encoded = {value: retyped(tile.like(value), format=chosen[op]) for value, op in loads.items()}
        direct = self.direct_gemms(loads)
        moved_on: list[Buffer] = []  # decoded copies whose every bit may be stored
        for gemm in direct:
            self.steps[gemm] = [replace(gemm, a=self.encoded.get(gemm.a, gemm.a), b=self.encoded.get(gemm.b, gemm.b))]
        for value, load in loads.items():
            self.steps[load] = [replace(load, result=self.encoded[value])]
            as_stored = [gemm for gemm in direct if not value.same_as(gemm.addend)]  # an addend is always decoded
            readers = [op for op in self.readers[value] if op not in as_stored]
            moves = [op for op in stores if readers == [op] and chosen[op] is chosen[load]]
            if moves and chosen[load] not in BYTES:
                stores.remove(moves[0])  # it goes straight to the writer
                self.steps[moves[0]] = [replace(moves[0], source=self.encoded[value])]
            elif reader := self.only_map(load):
                self.steps[reader] = [self.decoding(self.so_far(reader)[0], load)]
            elif not chosen[load].is_float and (maps := self.plain_readers(load)):
                for reader in maps:  # such a decoder takes less time than a read of 32 bits
                    self.steps[reader] = [self.decoding(self.so_far(reader)[0], load)]
            elif readers:
                self.steps[load].append(self.decoding(_copy(value, value, load.span)[0], load))
                if chosen[load].is_float and any(map(_keeps_bits, readers)):
                    moved_on.append(value)
        for store in stores:
            bits = retyped(tile.like(store.source), format=chosen[store], keeps_bits=True)
            self.steps[store] = [replace(store, source=bits)]
            if maker := self.maker_for_writer(store):
                self.steps[maker] = [self.encoding(*self.so_far(maker), store.source, bits)]
            else:
                self.steps[store].insert(0, self.encoding(*_copy(store.source, bits, store.span), store.source, bits))
        in_order = iter(self.steps.values())
        func = nodes.with_body(self.func, tile.rewrite_ops(self.func.body, lambda _: next(in_order)))
        func = with_types(func, {value: {"keeps_bits": True} for value in moved_on})
        func = with_types(func, {value: {"format": Format.PACKED_FLOAT16} for value in self.packed_halves(loads)})
        flushed = {op.window.source.name for op in self.flushed if op in chosen}
        views = {
            name: replace(view, format=formats[view.tensor], is_flushed=name in flushed)
            for name, view in self.launch.tensors.items()
            if view.tensor in formats
        }
        return LaunchType.update(func, tensors={**self.launch.tensors, **views})

    def so_far(self, op: tile.Map) -> tuple[tile.Map, Node]:
        """A map and its graph, with the changes that have been made."""
        (changed,) = self.steps[op]
        root = graph_of(changed)
        assert isinstance(changed, tile.Map) and root is not None
        return changed, root

    def direct_gemms(self, loads: dict[Buffer, tile.Load]) -> list[tile.Gemm]:
        """The FPU reads both factors in one format, so both must be float16 as it is stored."""
        gemms = (op for op in self.ops if isinstance(op, tile.Gemm))
        halves = {value for value, op in loads.items() if op in self.flushed} | self.packed_halves(loads)
        return [op for op in gemms if op.a in halves and op.b in halves]

    def packed_halves(self, loads: dict[Buffer, tile.Load]) -> set[Buffer]:
        """The values that the packer makes float16, as the FPU sums them or multiplies them by what is stored so."""

        def can_read(op: tile.TileOp) -> bool:
            if isinstance(op, tile.Gemm):
                return not self.flushed.isdisjoint([loads.get(op.a), loads.get(op.b)])
            return isinstance(op, tile.Reduce) and reduces_on_fpu(op, Tensix.of(self.mod))

        return {x for x, readers in self.readers.items() if type_of(x).suits_float16 and all(map(can_read, readers))}

    def decoding(self, op: tile.Map, load: tile.Load) -> tile.Map:
        """`op`, with its read of a loaded value made from that value's bits."""
        bits, own = self.encoded[load.result], type_of(load.result)
        is_finite = not (self.assumes_finite or own.may_be_nan or own.may_be_infinite)

        def decoded(node: Node, _original: Node) -> Node:
            if load.result not in set(node.sources):
                return simplified(node)
            assert node.row is not None
            element = [nodes.load(bits, node.tiles[0].indices)]
            if load in self.flushed:
                return node.call(fpu.COPY_THROUGH_FPU if node.row is fpu.COPY else node.row, (), element)
            fields = node.call(fpu.KEEPING_BITS[node.row], (), element)
            if codec := CODECS.get(format := format_of(bits)):
                return node.call(codec.decode_finite if is_finite else codec.decode, [fields])
            return decoded_byte(fields, format is Format.INT8)

        root = graph_of(op)
        assert root is not None
        return with_graph(op, root.rewritten(decoded))

    def encoding(self, op: tile.Map, root: Node, value: Buffer, bits: Buffer) -> tile.Map:
        """`op`, which makes `value`, as a map that makes its bits. An encoder rounds too."""
        format, own = format_of(bits), type_of(value)
        if codec := CODECS.get(format):
            if rounded_to(root.row) == format.value:
                root = root.operands[0]
            is_move = own.keeps_bits or any(isinstance(x, tile.Load) and value.same_as(x.result) for x in self.ops)
            has_nan = own.may_be_nan or (self.assumes_finite and is_move)
            root = root.call(codec.encode if has_nan else codec.encode_without_nan, [root])
        return with_graph(replace(op, result=bits), root.call(PAIR_BYTES, [root]) if format in BYTES else root)
