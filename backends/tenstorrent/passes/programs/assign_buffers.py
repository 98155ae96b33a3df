"""Gives each value a circular buffer, and checks that they all fit a core.

Temporaries whose lives do not overlap always share. If L1 or the indices run short, so do other values, and then
depths that the author did not ask for drop. Each step tries first-fit, and then an exact search. If all fail,
the passes start again, and spend less of L1 on speed.

float32 that is read both by the FPU and exactly, past its 19-bit registers, needs two indices on one buffer.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import tvm
from tvm import tirx

from tilelang.errors import CompileError, file_and_line
from tilelang.ir import nodes
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Stmt, Var

from ...ir import l1
from ...ir.calls import table
from ...ir.calls.queues import QUEUE_CALLS
from ...ir.queues import CircularBuffer, Queue
from ...ir.tensix import option
from ...ir.types import LaunchType
from ...ir.values import tile_counts
from ..common.room import next_attempt
from .buffers.colouring import Colour, Inconclusive, exact_fit, first_fit, total
from .buffers.lives import Life, find_lives

_SEARCH_LIMIT = "dfb_exact_coloring_search_limit"
_SHORT_SEARCH = 2000  # states, for a search that could only save some depth or some speed


@nodes.module_pass
def assign_buffers(mod: Module) -> Module:
    functions = nodes.functions_of(mod)
    launches = {name: func for name, func in functions.items() if LaunchType.find(func)}
    for name, func in sorted(launches.items(), key=lambda item: LaunchType.of(item[1]).number):
        scoped, retry = nodes.as_seen_by(func, mod), next_attempt(func, mod)
        try:
            functions[name] = _with_queues(func, _fitting(func, scoped, is_last_attempt=retry is None))
        except _NoRoom as shortage:
            if retry is None:
                raise shortage.error(LaunchType.of(func), scoped) from None
            return mod.with_attr(nodes.RETRY, retry)
    return tvm.IRModule(functions, attrs=mod.attrs)


def _with_queues(func: PrimFunc, colours: Sequence[Colour]) -> PrimFunc:
    variables: dict[Buffer, dict[bool, Var]] = {}
    padded: dict[Buffer, int] = {}  # the tiles that a smaller value is queued as
    queues: list[Queue] = []
    bindings, address = [], 0
    for colour in colours:
        first, by_mode = colour.lives[0], {}
        place = address, first.format, colour.pages, first.page_bytes
        buffer = CircularBuffer(_names(colour), *place, file_and_line(first.span), first.is_kept)
        for mode in sorted(colour.modes):
            suffix = "_exact" if mode and len(colour.modes) > 1 else ""
            by_mode[mode] = nodes.var(f"cb_{first.value.name}{suffix}")
            bindings.append(tirx.Bind(by_mode[mode], nodes.const(len(queues)), first.span))
            queues.append(Queue(len(queues), by_mode[mode], buffer, mode))
        variables |= {life.value: by_mode for life in colour.lives}
        padded |= {life.value: colour.tiles for life in colour.lives if life.tiles < colour.tiles}
        address += buffer.bytes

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
    return LaunchType.update(nodes.with_body(func, nodes.seq([*bindings, body])), queues=queues)


def _deepened(lives: Sequence[Life], most: float) -> list[Life]:
    return [replace(life, depth=life.depth + int(min(life.spare_depth, most))) for life in lives]


def _fitting(func: PrimFunc, mod: Module, is_last_attempt: bool) -> list[Colour]:
    launch = LaunchType.of(func)
    blocks = nodes.as_int(launch.dealt_to.blocks)
    lives = find_lives(func, mod, blocks is None or blocks > math.prod(launch.dealt_to.grid))
    room = l1.capacity(mod).minus(l1.Usage(l1.semaphore_bytes(launch, mod)))
    colours = first_fit(_deepened(lives, math.inf), may_slow=False)
    deepest = max((life.spare_depth for life in lives), default=0)
    for spare in sorted({deepest, min(deepest, 1), 0}, reverse=True):
        deepened, limit = _deepened(lives, spare), option(mod, _SEARCH_LIMIT)
        if total(colours).fits(room) or total(colours := first_fit(deepened, may_slow=True)).fits(room):
            return colours
        try:
            if found := exact_fit(
                deepened, room, limit if is_last_attempt and not spare else min(limit, _SHORT_SEARCH)
            ):
                return found
        except Inconclusive:
            if not spare:
                raise _NoRoom(colours, is_proven=False) from None
    raise _NoRoom(colours, is_proven=True)


@dataclass
class _NoRoom(Exception):
    colours: Sequence[Colour]
    is_proven: bool

    def error(self, launch: LaunchType, mod: Module) -> CompileError:
        room, semaphores = l1.capacity(mod), l1.semaphore_bytes(launch, mod)
        needed = total(self.colours).plus(l1.Usage(semaphores))
        by_size = sorted(self.colours, key=lambda colour: -colour.cost.bytes)
        if needed.bytes > room.bytes:
            has = "l1_budget allows" if option(mod, "l1_budget") else "a core has"
            problem = f"{needed.bytes:,} bytes of L1 for its buffers, and {has} {room.bytes:,}"
            hints = [f"shrink {_names(by_size[0])} first: {_ways_to_shrink(by_size[0], room.bytes / needed.bytes)}"]
            hints += [f"or leave {name} on" for name in ("resize_blocks", "compiler_dfbs") if not option(mod, name)]
        else:
            problem = f"{needed.queues} circular buffers, and a core has {room.queues}"
            hints = ["keep fewer buffers live at once, or split the kernel into two launches"]
        lines = [f"this launch needs {problem}:", *map(_line, by_size)]
        if semaphores:
            lines.append(f"    global semaphores: {semaphores:,} bytes")
        if not self.is_proven:
            states = option(mod, _SEARCH_LIMIT)
            lines.append(f"The search for a better assignment was inconclusive after {states:,} states")
            hints.append(f"or raise {_SEARCH_LIMIT}")
        if not option(mod, "reuse_user_dfbs"):
            hints.append("or leave reuse_user_dfbs on")
        return CompileError("\n".join(lines), by_size[0].lives[0].span, "; ".join(hints))


def _ways_to_shrink(colour: Colour, share: float) -> str:
    """`share` is how much of all the buffers there is room for."""
    value = max(colour.lives, key=lambda life: life.tiles).value
    *across, along = sorted(tile_counts(value))
    side, stages = (
        nodes.static_shape(value)[-1],
        ", or use fewer num_stages" if colour.depth > l1.DOUBLE_BUFFERED else "",
    )
    if along == 1:
        return f"it has only one tile, so keep fewer buffers live at once{stages}"
    if math.prod(across) > 1:
        return f"use smaller blocks, or loop over the long axis in blocks{stages}"
    # A loop adds a second block to each buffer that is loaded or stored.
    length = side * 2 ** int(math.log2(max(along * share / l1.DOUBLE_BUFFERED, 1)))
    return (
        f"it takes as much room as {side} rows however few it has, and its long axis is needed whole; "
        f"loop over that axis, at most {length:,} elements at a time{stages}"
    )


def _line(colour: Colour) -> str:
    size = f"{colour.cost.bytes:,} bytes, {colour.pages} {colour.lives[0].format} tiles"
    if colour.depth > 1:
        size += f" in {colour.depth} blocks"
    if len(colour.modes) > 1:
        size += ", two indices"
    sources = dict.fromkeys(file_and_line(life.span) for life in colour.lives)
    return f"    {_names(colour)}: {size} ({', '.join(sources)})"


def _names(colour: Colour) -> str:
    return ", ".join(dict.fromkeys(life.value.name for life in colour.lives))
