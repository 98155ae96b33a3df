"""Gives each value a circular buffer, and checks that they all fit a core.

A buffer that a data mover fills or drains is `num_stages` blocks deep in a pipelined loop, and elsewhere two
if it is used again. If L1 or the indices run short, values share buffers where their lives do not
overlap, and then depths that the author did not ask for drop to one.

float32 that is read both by the FPU and exactly, past its 19-bit registers, needs two indices on one buffer.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tvm import tirx

from tilelang.errors import CompileError, source_line
from tilelang.ir import nodes
from tilelang.ir.launch import NUM_STAGES
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Span, Stmt, Var
from tilelang.target.description import query

from ..calls import table
from ..calls.queues import POP, PUSH, RESERVE, WAIT
from ..calls.row import DeviceCall
from ..calls.scalar import WORKSPACE
from ..formats import BFLOAT8, STORAGE, page_bytes
from .buffer_needs import Need, l1_budget, needs_of
from .kernels import kernel_of
from .placement import BLOCKS
from .tensix import Tensix
from .tiled_values import tile_count
from .vectors.expr import CONSTANT

CIRCULAR_BUFFERS = "tt.circular_buffers"  # function attribute

_QUEUE_CALLS = (RESERVE, PUSH, WAIT, POP)


@dataclass
class _Queue:
    values: list[Buffer]
    span: Span | None
    first: int  # places in program order
    last: int = 0
    depth: int = 1
    spare_depth: int = 0  # more blocks that help, but that nobody asked for
    need: Need = field(default_factory=Need)
    producer: str = ""
    consumer: str = ""
    reads: set[bool] = field(default_factory=set)  # for each read by the compute kernel, whether it bypasses the FPU

    def storage(self, tensix: Tensix) -> str:
        if self.need.storage:
            return self.need.storage
        is_temporary = self.producer == self.consumer == "compute"
        return "bfloat16" if is_temporary and not tensix.dst_is_32_bit else STORAGE[nodes.dtype_of(self.values[0])]

    def modes(self, tensix: Tensix) -> list[bool]:
        """For each index, whether it unpacks straight to DST."""
        can = tensix.dst_is_32_bit and self.storage(tensix) not in ("bfloat16", BFLOAT8)
        return sorted({can and bypasses for bypasses in self.reads}) or [False]

    def pages(self) -> int:
        return (self.depth + self.spare_depth) * tile_count(self.values[0])

    def size(self, tensix: Tensix) -> int:
        return self.pages() * page_bytes(self.storage(tensix), tensix.tile)


@nodes.function_pass
def assign_buffers(func: PrimFunc, mod: Module) -> PrimFunc:
    if BLOCKS not in func.attrs:
        return func
    tensix, blocks = Tensix.of(mod), nodes.as_int(func.attrs[BLOCKS])
    queues, needs = _find_queues(func.body, blocks is None or blocks > math.prod(query(mod, "grid"))), needs_of(func)
    for queue in queues:
        queue.need = need = needs.get(queue.values[0], queue.need)
        if need.blocks:
            queue.depth, queue.spare_depth = need.blocks, 0
        elif need.wished_blocks:
            queue.spare_depth = max(need.wished_blocks - queue.depth, 0)
    queues = _fitting(queues, tensix, mod)
    variables: dict[Buffer, dict[bool, Var]] = {}
    bindings: list[Stmt] = []
    described = []
    for queue in queues:
        name, modes = queue.values[0].name, queue.modes(tensix)
        by_mode = {mode: nodes.var(f"cb_{name}_exact" if mode and len(modes) > 1 else f"cb_{name}") for mode in modes}
        variables.update(dict.fromkeys(queue.values, by_mode))
        numbers = range(len(bindings), len(bindings) + len(modes))
        bindings += [tirx.Bind(v, nodes.const(n), queue.span) for v, n in zip(by_mode.values(), numbers, strict=True)]
        described.append(_describe(queue, tensix, numbers))

    def index_of(value: Buffer, mode: bool) -> Var:
        return variables[value][mode if mode in variables[value] else not mode]

    def with_indices(call: nodes.Call, mode: bool | None = None) -> nodes.Call:
        row = table.device_call(call)
        if row is None:
            return call
        wanted = row.unpacks_to_dst if mode is None else mode
        return row.expr(*(index_of(x, wanted) if nodes.is_buffer(x) else x for x in call.args))

    def on_every_index(stmt: Stmt) -> Stmt:
        if table.device_call(stmt) not in _QUEUE_CALLS:
            return stmt
        return nodes.seq(
            tirx.Evaluate(with_indices(stmt.value, mode), stmt.span) for mode in variables[stmt.value.args[0]]
        )

    body = nodes.rewrite(nodes.rewrite(func.body, tirx.Evaluate, on_every_index), nodes.Call, with_indices)
    return nodes.with_body(func, nodes.seq([*bindings, body])).with_attr(CIRCULAR_BUFFERS, described)


def _calls(body: Stmt, stages: int | None) -> Iterator[tuple[str, Stmt, DeviceCall, int | None]]:
    """Each call with its kernel, and the `num_stages` around it: 0 in a plain loop, and None in no loop."""
    for stmt in nodes.statements(body):
        if kernel := kernel_of(stmt):
            calls = ((call, table.device_call(call)) for call in nodes.find(stmt.body, tirx.Evaluate))
            yield from ((kernel, call, row, stages) for call, row in calls if row)
        is_loop = isinstance(stmt, tirx.While) or (isinstance(stmt, tirx.For) and stmt.step is None)
        asked = int(getattr(stmt, "annotations", {}).get(NUM_STAGES, 0)) if is_loop else 0
        for inner in nodes.bodies(stmt):
            yield from _calls(inner, (asked or stages or 0) if is_loop else stages)


def _find_queues(body: Stmt, has_many_blocks: bool) -> list[_Queue]:
    queues: dict[Buffer, _Queue] = {}
    reserved: set[Buffer] = set()
    for place, (kernel, stmt, row, stages) in enumerate(_calls(body, None)):
        for name, value in row.arguments(stmt.value).items():
            if not nodes.is_buffer(value):
                continue
            queue = queues.setdefault(value, _Queue([value], stmt.span, place))
            queue.last = place
            if row is RESERVE:
                queue.producer = kernel
                reserved.add(value)
            elif row is WAIT:
                queue.consumer = kernel
            elif row is PUSH:
                reserved.remove(value)
            elif name in (row.formats or ()):
                queue.reads.add(row.unpacks_to_dst)
                if value in reserved:
                    queue.depth = 2  # a state that is read while its next contents are written
            if kernel != "compute" and nodes.scope_of(value) not in (CONSTANT, WORKSPACE):
                queue.depth = stages or 1
                queue.spare_depth = int(not stages and (stages == 0 or has_many_blocks))
    return list(queues.values())


def _sharing(queues: list[_Queue], tensix: Tensix) -> list[_Queue]:
    """Queues with blocks of one size can take turns, as every push and pop then keeps to the wrap rule."""

    def kind(queue: _Queue) -> tuple[Any, ...]:
        if nodes.scope_of(queue.values[0]) == WORKSPACE:
            return (queue.first,)  # it is in use throughout
        return tile_count(queue.values[0]), queue.storage(tensix), queue.producer, queue.consumer

    shared: list[_Queue] = []
    for queue in queues:
        free = (q for q in shared if q.last < queue.first and kind(q) == kind(queue))
        free = (q for q in free if not q.need.pinned and not queue.need.pinned)
        if host := max(free, key=lambda q: q.modes(tensix) == queue.modes(tensix), default=None):
            host.values, host.reads = host.values + queue.values, host.reads | queue.reads
            host.last, host.depth = queue.last, max(host.depth, queue.depth)
            host.spare_depth = int(host.depth == 1 and queue.producer != queue.consumer)
        else:
            shared.append(replace(queue))
    return shared


def _fitting(queues: list[_Queue], tensix: Tensix, mod: Module) -> list[_Queue]:
    budget, most_indices = l1_budget(mod), query(mod, "l1", "circular_buffers")
    shared = _sharing(queues, tensix)
    shallower = ([replace(queue, spare_depth=min(queue.spare_depth, most)) for queue in shared] for most in (1, 0))
    for attempt in (queues, shared, *shallower):
        size, count = sum(q.size(tensix) for q in attempt), sum(len(q.modes(tensix)) for q in attempt)
        if size <= budget and count <= most_indices:
            return attempt
    if size > budget:
        problem = f"this launch needs {size:,} bytes of L1 for its buffers, and a core has {budget:,}"
        hint = "use smaller blocks or fewer num_stages, or loop over the long axis in blocks"
    else:
        problem = f"this launch needs {count} circular buffers, and a core has {most_indices}"
        hint = "keep fewer buffers live at once, or split the kernel into two launches"
    lines = [f"{problem}:"]
    for queue in attempt:
        row = _describe(queue, tensix, range(0))
        lines.append(
            f"    {row['name']}: {queue.size(tensix):,} bytes, {row['pages']} {row['storage']} tiles ({row['source']})"
        )
    raise CompileError("\n".join(lines), max(attempt, key=lambda queue: queue.size(tensix)).span, hint)


def _describe(queue: _Queue, tensix: Tensix, numbers: range) -> dict[str, Any]:
    path, line, _ = source_line(queue.span) if queue.span else ("", 0, "")
    return {
        "name": ", ".join(dict.fromkeys(value.name for value in queue.values)),
        "source": f"{Path(path).name}:{line}",
        "storage": queue.storage(tensix),
        "pages": queue.pages(),
        "kept": bool(queue.need.blocks),
        "page_bytes": page_bytes(queue.storage(tensix), tensix.tile),
        "indices": [{"index": n, "unpack_to_dst": mode} for n, mode in zip(numbers, queue.modes(tensix), strict=False)],
    }
