"""Gives each value a circular buffer, and checks that they all fit a core.

Temporaries whose lives do not overlap always share. If L1 or the indices run short, so do other values, and then
depths that the author did not ask for drop. Each step tries first-fit, and then an exact search.

float32 that is read both by the FPU and exactly, past its 19-bit registers, needs two indices on one buffer.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tvm import tirx

from tilelang.errors import CompileError, source_line
from tilelang.ir import nodes
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Stmt, Var
from tilelang.targets.description import query

from ...ir.calls import table
from ...ir.tensix import option
from ..common.buffer_needs import l1_budget
from ..movement.placement import BLOCKS
from ..movement.semaphores import SEMAPHORES
from .buffers.colouring import CircularBuffer, Cost, Inconclusive, exact_fit, first_fit, total
from .buffers.lives import QUEUE_CALLS, Life, find_lives

CIRCULAR_BUFFERS = "tt.circular_buffers"  # function attribute

_SEARCH_LIMIT = "dfb_exact_coloring_search_limit"
_STATES_FOR_DEPTH = 2000  # the most for a search that could only save some depth
_GLOBAL_SEMAPHORE_BYTES = 16  # a word, at L1's alignment


@nodes.function_pass
def assign_buffers(func: PrimFunc, mod: Module) -> PrimFunc:
    if BLOCKS not in func.attrs:
        return func
    blocks = nodes.as_int(func.attrs[BLOCKS])
    lives = find_lives(func, mod, blocks is None or blocks > math.prod(query(mod, "grid")))
    semaphores = len(func.attrs.get(SEMAPHORES, ())) * option(mod, "pipe_global_semaphores_only")
    variables: dict[Buffer, dict[bool, Var]] = {}
    padded: dict[Buffer, int] = {}  # the tiles that a smaller value is queued as
    bindings: list[Stmt] = []
    described = []
    for buffer in _fitting(lives, semaphores * _GLOBAL_SEMAPHORE_BYTES, mod):
        first, modes = buffer.lives[0], sorted(buffer.modes)
        name = f"cb_{first.value.name}"
        by_mode = {mode: nodes.var(f"{name}_exact" if mode and len(modes) > 1 else name) for mode in modes}
        variables |= {life.value: by_mode for life in buffer.lives}
        padded |= {life.value: buffer.tiles for life in buffer.lives if life.tiles < buffer.tiles}
        described.append(_describe(buffer, len(bindings)))
        bindings += [tirx.Bind(v, nodes.const(n), first.span) for n, v in enumerate(by_mode.values(), len(bindings))]

    def index_of(value: Buffer, mode: bool) -> Var:
        return variables[value][mode if mode in variables[value] else not mode]

    def with_indices(call: nodes.Call) -> nodes.Call:
        row = table.device_call(call)
        if row is None:
            return call
        return row.expr(*(index_of(x, row.unpacks_to_dst) if nodes.is_buffer(x) else x for x in call.args))

    def on_every_index(stmt: Stmt) -> Stmt:
        if (row := table.device_call(stmt)) not in QUEUE_CALLS:
            return stmt
        value, count = stmt.value.args
        return nodes.seq(row.stmt(cb, padded.get(value, count), span=stmt.span) for cb in variables[value].values())

    body = nodes.rewrite(nodes.rewrite(func.body, tirx.Evaluate, on_every_index), nodes.Call, with_indices)
    return nodes.with_body(func, nodes.seq([*bindings, body])).with_attr(CIRCULAR_BUFFERS, described)


def _deepened(lives: Sequence[Life], most: float) -> list[Life]:
    return [replace(life, depth=life.depth + int(min(life.spare_depth, most))) for life in lives]


def _fitting(lives: Sequence[Life], taken: int, mod: Module) -> list[CircularBuffer]:
    """`taken` is the bytes of the budget that semaphores have."""
    room, limit = Cost(l1_budget(mod) - taken, query(mod, "l1", "circular_buffers")), option(mod, _SEARCH_LIMIT)
    buffers = first_fit(_deepened(lives, math.inf), may_slow=False)
    deepest = max((life.spare_depth for life in lives), default=0)
    for spare in sorted({deepest, min(deepest, 1), 0}, reverse=True):
        deepened = _deepened(lives, spare)
        if total(buffers).fits(room) or total(buffers := first_fit(deepened, may_slow=True)).fits(room):
            return buffers
        try:
            if found := exact_fit(deepened, room, min(limit, _STATES_FOR_DEPTH) if spare else limit):
                return found
        except Inconclusive:
            if not spare:
                raise _shortage(buffers, room, taken, mod, is_proven=False) from None
    raise _shortage(buffers, room, taken, mod, is_proven=True)


def _shortage(buffers: Sequence[CircularBuffer], room: Cost, taken: int, mod: Module, is_proven: bool) -> CompileError:
    needed, by_size = total(buffers), sorted(buffers, key=lambda buffer: -buffer.cost.bytes)
    if needed.bytes > room.bytes:
        has = "l1_budget allows" if option(mod, "l1_budget") else "a core has"
        problem = f"{needed.bytes + taken:,} bytes of L1 for its buffers, and {has} {room.bytes + taken:,}"
        ways = "use smaller blocks or fewer num_stages, or loop over the long axis in blocks"
        hints = [f"shrink {_names(by_size[0])} first: {ways}"]
    else:
        problem = f"{needed.indices} circular buffers, and a core has {room.indices}"
        hints = ["keep fewer buffers live at once, or split the kernel into two launches"]
    lines = [f"this launch needs {problem}:"]
    for buffer in by_size:
        size = f"{buffer.cost.bytes:,} bytes, {buffer.pages} {buffer.lives[0].storage} tiles"
        size += f" in {buffer.depth} blocks" * (buffer.depth > 1) + ", two indices" * (len(buffer.modes) > 1)
        lines.append(f"    {_names(buffer)}: {size} ({', '.join(dict.fromkeys(map(_source, buffer.lives)))})")
    lines += [f"    global semaphores: {taken:,} bytes"] * (taken > 0)
    if not is_proven:
        lines.append(f"The search for a better assignment was inconclusive after {option(mod, _SEARCH_LIMIT):,} states")
        hints.append(f"or raise {_SEARCH_LIMIT}")
    if not option(mod, "reuse_user_dfbs"):
        hints.append("or leave reuse_user_dfbs on")
    return CompileError("\n".join(lines), by_size[0].lives[0].span, "; ".join(hints))


def _names(buffer: CircularBuffer) -> str:
    return ", ".join(dict.fromkeys(life.value.name for life in buffer.lives))


def _source(life: Life) -> str:
    path, line, _ = source_line(life.span) if life.span else ("", 0, "")
    return f"{Path(path).name}:{line}"


def _describe(buffer: CircularBuffer, first_index: int) -> dict[str, Any]:
    first = buffer.lives[0]
    return {
        "name": _names(buffer),
        "source": _source(first),
        "storage": first.storage,
        "pages": buffer.pages,
        "kept": first.is_kept,
        "page_bytes": first.page_bytes,
        "indices": [{"index": n, "unpack_to_dst": mode} for n, mode in enumerate(sorted(buffer.modes), first_index)],
    }
