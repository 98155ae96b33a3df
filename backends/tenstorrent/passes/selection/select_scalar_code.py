"""Turns scalar code, fetches, and the loads and stores of scratch into subroutines and the calls that run them.

Needs the result of `wait_and_pop`. The writer runs them all, which keeps them in order with its stores, except that the
reader fetches from the tensors that the launch only reads. `share_fetches` then tells the other kernels.
"""

import math
from collections import defaultdict

import tvm
from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import accesses, indices, nodes, tile
from tilelang.ir.launch import launches, safe_value
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Span, Stmt, Var
from tilelang.ir.numbers import numpy_dtype

from ...ir.calls import dataflow, queues, scalar, table
from ...ir.calls.row import DeviceCall
from ...ir.formats import Format
from ...ir.scalar.memories import BLOCK, TENSOR, WORD, Memory
from ...ir.scalar.subroutine import STAGING_BYTES, Subroutine, make_subroutine
from ...ir.tensix import Tensix
from ...ir.tensors import Placement
from ...ir.types import LaunchType
from ...ir.values import tile_count, with_types
from ..common.element_loops import element_loops
from ..common.runs import mapping_of
from ..common.sections import in_kernel, kernel_of
from .place_scratch import Alias, aliases

_ALIGNMENT = 64


@nodes.module_pass
def select_scalar_code(mod: Module) -> Module:
    functions = nodes.functions_of(mod)
    for name, func in list(functions.items()):
        if not any(map(_is_scalar, nodes.find(func.body, (tirx.AttrStmt, tirx.Evaluate, tirx.Bind)))):
            continue
        (launch,) = launches(func)
        selector = _Selector(func, launch.body)
        body = selector.with_workspaces(selector.body(launch.body), Tensix.of(mod).tile)
        subroutines = {f"{name}_subroutine_{number}": each.func for number, each in enumerate(selector.subroutines)}
        func = nodes.with_body(func, launch.with_body(body).to_stmt())
        func = with_types(func, {value: {"is_for_scalar_code": True} for value in selector.queued})
        functions[name] = LaunchType.update(func, subroutines=list(subroutines))
        functions |= {
            symbol: subroutine.with_attr("global_symbol", symbol) for symbol, subroutine in subroutines.items()
        }
    return tvm.IRModule(functions, attrs=mod.attrs)


def _is_scalar(stmt: Stmt) -> bool:
    op = tile.parse(stmt)
    if isinstance(op, tile.Load | tile.Store):
        return tile.is_scratch(op.window.source)
    return isinstance(op, tile.ScalarCode) or tile.fetched(stmt) is not None


def _is_pop(stmt: Stmt, value: Buffer) -> bool:
    return (
        bool(kernel_of(stmt)) and table.device_call(stmt.body) is queues.POP and value.same_as(stmt.body.value.args[0])
    )


class _Selector:
    def __init__(self, func: PrimFunc, body: Stmt) -> None:
        self.views, self.analyzer = LaunchType.of(func).tensors, indices.analyzer_for(func)
        self.aliases = list(aliases(body))
        self.memories = {each: Memory.on_chip(each) for each in filter(tile.is_scratch, accesses.allocated(body))}
        self.places: dict[Buffer, Expr] = {}  # what a call gives for each memory
        self.queued: list[Buffer] = []  # the values whose blocks subroutines read or write
        for alias in self.aliases:
            self.memories[alias.scratch] = self.block(alias.scratch, alias.value, alias.is_result)
        tensors = {param.name: param for param in func.params}
        for view in dict.fromkeys(nodes.find(body, Var)):
            if nodes.is_buffer(view) and nodes.scope_of(view) == nodes.GLOBAL and view.name in self.views:
                described = self.views[view.name]
                if described.placement in (Placement.MAILBOX, Placement.GATHER, Placement.GUARD) or mapping_of(
                    func, view
                ):
                    continue
                self.memories[view] = Memory.in_dram(
                    view, described.layout, safe_value(func, tensors[described.tensor])
                )
                self.places[self.memories[view].stack] = nodes.var(view.name, "handle")
        self.workspaces = {kernel: nodes.var("workspace") for kernel in ("reader", "writer")}
        self.subroutines: list[Subroutine] = []
        self.kernels: list[str] = []

    def block(self, scratch: Buffer, value: Buffer, is_result: bool) -> Memory:
        memory = Memory.on_chip(scratch, value)
        self.queued.append(value)
        self.places[memory.stack] = (dataflow.WRITE_POINTER if is_result else dataflow.READ_POINTER).expr(value)
        return memory

    def body(self, body: Stmt) -> Stmt:
        statements = nodes.statements(body)
        before: dict[Stmt, list[Stmt]] = defaultdict(list)
        after: dict[Stmt, list[Stmt]] = defaultdict(list)
        replaced: set[Stmt] = set()
        for alias in (alias for alias in self.aliases if any(map(alias.first.same_as, statements))):
            if alias.is_result:
                before[alias.first].append(self.queue_call(queues.RESERVE, alias.value, alias.first.span))
                after[alias.last].insert(0, self.queue_call(queues.PUSH, alias.value, alias.last.span))
                replaced.add(alias.last)
            else:
                pops = self.early_pops(alias, statements)
                after[alias.last] += pops
                replaced.update([alias.first, *pops])
        parts = []
        for stmt in statements:
            parts += [*before[stmt], *([] if stmt in replaced else self.statement(stmt)), *after[stmt]]
        return nodes.seq(parts)

    @staticmethod
    def early_pops(alias: Alias, statements: list[Stmt]) -> list[Stmt]:
        """The value's pop, if that comes before the last use of the scratch."""
        first, last = (next(n for n, s in enumerate(statements) if s.same_as(end)) for end in (alias.first, alias.last))
        return [stmt for stmt in statements[first:last] if _is_pop(stmt, alias.value)]

    @staticmethod
    def queue_call(row: DeviceCall, value: Buffer, span: Span | None) -> Stmt:
        return in_kernel("writer", [row.stmt(value, tile_count(value), span=span)], span)

    def statement(self, stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, tirx.AllocBuffer) and tile.is_scratch(stmt.buffer):
            return []
        if not _is_scalar(stmt):
            return [nodes.with_bodies(stmt, list(map(self.body, nodes.bodies(stmt))))]
        op = tile.parse(stmt)
        if isinstance(op, tile.ScalarCode):
            return [in_kernel("writer", self.run(op, "writer"), op.span)]
        return self.transfer(op) if isinstance(op, tile.Load | tile.Store) else [self.fetch(stmt)]

    def transfer(self, op: tile.Load | tile.Store) -> list[Stmt]:
        scratch, is_load = op.window.source, isinstance(op, tile.Load)
        value, block = op.result if isinstance(op, tile.Load) else op.source, tile.like(scratch)
        self.memories[block] = self.block(block, value, is_load)
        copy = tile.Load(block, op.window, (), op.span) if is_load else tile.Store(block, op.window, (), op.span)
        reason = f"a copy of {scratch.name} {'from' if is_load else 'for'} scalar code"
        call = in_kernel(
            "writer", self.run(tile.ScalarCode(element_loops(copy), reason, "", op.span), "writer"), op.span
        )
        if not is_load:
            return [call]
        return [self.queue_call(queues.RESERVE, value, op.span), call, self.queue_call(queues.PUSH, value, op.span)]

    def fetch(self, stmt: Stmt) -> Stmt:
        element, word = stmt.value, nodes.buffer("word", [1], "int64")
        self.memories[word] = Memory(word, nodes.buffer("word", [1, 1, 1], "int64", WORD), (None, 0))
        is_constant = not tile.is_scratch(element.source) and not self.views[element.source.name].is_written
        kernel, reason = "reader" if is_constant else "writer", f"an element of {element.source.name} that steers"
        code = tile.ScalarCode(nodes.store(word, [0], nodes.cast(element, "int64"), stmt.span), reason, "", stmt.span)
        binding = tirx.Bind(stmt.var, nodes.cast(scalar.WORD.expr(), nodes.dtype_of(element)), stmt.span)
        return in_kernel(kernel, [*self.run(code, kernel), binding], stmt.span)

    def run(self, code: tile.ScalarCode, kernel: str) -> list[Stmt]:
        own = accesses.allocated(code.body)
        outer = [v for v in dict.fromkeys(nodes.find(code.body, Var)) if nodes.is_buffer(v) and v not in own]
        values = {v: nodes.var(v.name, nodes.dtype_of(v)) for v in outer if accesses.is_variable(v)}
        body = nodes.rewrite(code.body, nodes.Load, lambda load: values.get(load.source, load))
        subroutine = make_subroutine(tile.ScalarCode(body, code.reason, "", code.span), self.memories, self.analyzer)
        for param in subroutine.arguments:
            if not nodes.is_buffer(param) and nodes.dtype_of(param) == "float64":
                message = f"{param.name} is float64, and Tenstorrent's run-time arguments have 32 bits"
                raise CompileError(message, code.span, "make it float32, or pass it in a tensor")
        given = self.places | {value: nodes.load(variable, [0]) for variable, value in values.items()}
        arguments = nodes.argument_list(given.get(param, param) for param in subroutine.arguments)
        self.subroutines.append(subroutine)
        self.kernels.append(kernel)
        return [
            scalar.RUN_SUBROUTINE.stmt(len(self.subroutines) - 1, self.workspaces[kernel], arguments, span=code.span)
        ]

    def with_workspaces(self, body: Stmt, side: int) -> Stmt:
        """A workspace has the staging areas that its subroutines share, and then all the scratch."""
        placed: dict[Var, Expr | int] = {}
        for kernel, placeholder in self.workspaces.items():
            subroutines = [
                subroutine for subroutine, own in zip(self.subroutines, self.kernels, strict=True) if own == kernel
            ]
            size = STAGING_BYTES * max((len(subroutine.tensors) for subroutine in subroutines), default=0)
            for memory in dict.fromkeys(memory for subroutine in subroutines for memory in subroutine.memories):
                if nodes.scope_of(memory) not in (TENSOR, BLOCK, WORD):
                    placed[memory] = size
                    size += math.prod(nodes.static_shape(memory)) * numpy_dtype(nodes.dtype_of(memory)).itemsize
                    size += -size % _ALIGNMENT
            pages = max(-(-size // Format.INT32.page_bytes(side)), 1)
            placed[placeholder] = nodes.buffer(f"{kernel}_workspace", (pages, side, side), "int32", scalar.WORKSPACE)
        return nodes.substitute(body, placed)
