"""A subroutine: one piece of scalar code as a function of its own, which a data mover calls.

Its parameters are memories and then scalars. Its body is kernel IR without parallel loops, in which each read and
write of a tensor is guarded and each conversion to and from a memory's format is written out. The printer and the
simulator both take it as it is.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tvm import tirx

from tilelang.ir import accesses, evaluate, indices, nodes, ops, tile
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Module, PrimFunc, Span, Stmt, Var

from ..types import LaunchType
from . import costs
from .memories import BLOCK, TENSOR, WORD, Memory, is_memory
from .rectangles import SETTLE, as_transfers

# A subroutine's workspace starts with this much for each of its tensors, which cpp/scalar_memories.h lays out.
STAGING_BYTES = 12288


@dataclass(frozen=True, eq=False)
class Subroutine:
    func: PrimFunc

    @staticmethod
    def all_of(launch: LaunchType, mod: Module) -> list["Subroutine"]:
        return [Subroutine(mod[name]) for name in launch.subroutines]

    @property
    def memories(self) -> list[Buffer]:
        return [param for param in self.func.params if is_memory(param)]

    @property
    def tensors(self) -> list[Buffer]:
        return [memory for memory in self.memories if nodes.scope_of(memory) == TENSOR]

    @property
    def arguments(self) -> list[Var]:
        """Those that a call gives: a tensor, a block's address, scratch's offset in the workspace, or a scalar."""
        return [param for param in self.func.params if not (is_memory(param) and nodes.scope_of(param) == WORD)]

    @cached_property
    def block_places(self) -> list[int]:
        return [n for n, param in enumerate(self.arguments) if is_memory(param) and nodes.scope_of(param) == BLOCK]

    @cached_property
    def prints(self) -> bool:
        return any(map(ops.Print.match, nodes.find(self.func.body, tirx.Evaluate)))

    @cached_property
    def is_open_ended(self) -> bool:
        """Whether only a run can tell what a call costs."""
        return any(nodes.op_name(call) == costs.SPEND for call in nodes.find(self.func.body, nodes.Call))

    @property
    def reason(self) -> str:
        return str(self.func.attrs["reason"])

    @property
    def is_atomic(self) -> bool:
        """Whether no other core may run such a subroutine at the same time."""
        return bool(self.func.attrs["is_atomic"])

    @property
    def cycles(self) -> int:
        """The modelled cost of a call, but for the loops that `costs.SPEND`."""
        return int(self.func.attrs["cycles"])

    @property
    def span(self) -> Span | None:
        return self.func.span


def make_subroutine(code: tile.ScalarCode, memories: Mapping[Buffer, Memory], analyzer: Analyzer) -> Subroutine:
    body = _Lowering(memories, analyzer).body(code.body)
    stacks = [variable for variable in dict.fromkeys(nodes.find(body, Var)) if is_memory(variable)]
    stored = {store.buffer for store in nodes.find(body, tirx.BufferStore)}
    stored |= {args["dst"].source for stmt in nodes.find(body, tirx.Evaluate) if (args := ops.FILL.match(stmt))}
    settles = [nodes.call_stmt(SETTLE, [s], code.span) for s in stacks if s in stored and nodes.scope_of(s) == TENSOR]
    body, cycles = costs.priced(_with_variables_first(nodes.seq([body, *settles])), analyzer)
    own = {*stacks, *accesses.allocated(body), *(loop.loop_var for loop in nodes.find(body, tirx.For))}
    own |= {binding.var for binding in nodes.find(body, tirx.Bind)}
    used = nodes.find([body, [list(stack.shape) for stack in stacks]], Var)
    params = [*stacks, *(variable for variable in dict.fromkeys(used) if variable not in own)]
    is_atomic = any(nodes.scope_of(u.target.source) == nodes.GLOBAL for u in ops.AtomicUpdate.all_in(code.body))
    attributes = {"reason": code.reason, "cycles": cycles, "is_atomic": is_atomic, nodes.FINISHED: True}
    return Subroutine(tirx.PrimFunc(params, body, span=code.span).with_attr(attributes))


def _with_variables_first(body: Stmt) -> Stmt:
    """A variable starts at zero once, and not on each pass of a loop around its declaration."""
    allocations = {stmt.buffer: stmt for stmt in nodes.find(body, tirx.AllocBuffer)}
    return nodes.seq([*allocations.values(), nodes.rewrite(body, tirx.AllocBuffer, lambda _: nodes.seq([]))])


class _Lowering:
    def __init__(self, memories: Mapping[Buffer, Memory], analyzer: Analyzer) -> None:
        self.memories, self.analyzer = memories, analyzer

    def body(self, body: Stmt) -> Stmt:
        return nodes.seq([self.statement(stmt) for stmt in nodes.statements(body)])

    def statement(self, stmt: Stmt) -> Stmt:
        if update := ops.AtomicUpdate.match(stmt):
            return self.body(update.as_plain())
        if accesses.is_parallel(stmt):
            transfers = as_transfers(stmt, self.memories, self.analyzer)
            return self.serial(stmt) if transfers is None else self.reading_memories(transfers)
        setup: list[Stmt] = []
        header = nodes.header(stmt)
        if isinstance(stmt, tirx.BufferStore):
            value, index = self.named(stmt.value, setup, stmt), self.index(stmt.buffer, stmt.indices, setup, stmt)
            header = nodes.store(stmt.buffer, index, value, stmt.span)
        elif isinstance(stmt, tirx.Bind):
            header = tirx.Bind(stmt.var, self.named(stmt.value, setup, stmt), stmt.span)
        elif isinstance(stmt, tirx.For) and nodes.find(stmt.extent, nodes.Load):
            setup.append(tirx.Bind(trips := nodes.var("trips", nodes.dtype_of(stmt.extent)), stmt.extent, stmt.span))
            header = nodes.loop(stmt.loop_var, trips, header.body, span=stmt.span)
            self.analyzer.update(trips, self.analyzer.const_int_bound(stmt.extent))
        new = self.reading_memories(header)
        if isinstance(new, tirx.BufferStore) and new.buffer in self.memories:
            new = self.store(new)
        new = nodes.with_bodies(new, list(map(self.body, nodes.bodies(stmt)))) if nodes.bodies(stmt) else new
        return nodes.seq([*map(self.reading_memories, setup), new])

    def serial(self, loop: Stmt) -> Stmt:
        """Each iteration of a parallel loop starts from the values that the variables had before it."""
        own = accesses.allocated(loop.body)
        shared = [variable for variable in accesses.private_variables(loop) if variable not in own]
        saved = [tirx.Bind(nodes.var(v.name, nodes.dtype_of(v)), nodes.load(v, [0]), loop.span) for v in shared]
        restore = [nodes.store(v, [0], binding.var, loop.span) for v, binding in zip(shared, saved, strict=True)]
        plain = nodes.loop(loop.loop_var, loop.extent, nodes.seq([*restore, loop.body]), span=loop.span)
        return nodes.seq([*saved, self.statement(plain), *restore])

    def named(self, expr: Expr, setup: list[Stmt], stmt: Stmt) -> Expr:
        """`expr`, with a name for each index that reads memory and is sure to be computed. A guard repeats it."""
        if isinstance(expr, nodes.Load):
            return nodes.load(expr.source, self.index(expr.source, expr.indices, setup, stmt))
        if not (operands := evaluate.operands(expr)) or not nodes.find(nodes.indices_in(expr), nodes.Load):
            return expr
        certain = 1 if evaluate.choice(expr) else len(operands)
        return evaluate.with_operands(
            expr, [self.named(x, setup, stmt) for x in operands[:certain]] + operands[certain:]
        )

    def index(self, buffer: Buffer, index: Sequence[Expr], setup: list[Stmt], stmt: Stmt) -> list[Expr]:
        named = []
        for position in index:
            position = self.named(position, setup, stmt)
            if any(load.source in self.memories for load in nodes.find(position, nodes.Load)):
                setup.append(
                    tirx.Bind(nodes.var(f"{buffer.name}_index", nodes.dtype_of(position)), position, stmt.span)
                )
                position = setup[-1].var
            named.append(position)
        return named

    def reading_memories(self, root: Any) -> Any:
        def load(element: nodes.Load) -> Expr:
            memory = self.memories.get(element.source)
            return element if memory is None else memory.load(element.indices, self.analyzer)

        return nodes.rewrite(root, nodes.Load, load)

    def store(self, new: Stmt) -> Stmt:
        memory = self.memories[new.buffer]
        store = nodes.store(memory.stack, memory.place(new.indices), memory.stored(new.value), new.span)
        inside = indices.all_of(memory.bounds(new.indices, self.analyzer))
        return store if inside is None else tirx.IfThenElse(inside, store, None, new.span)
