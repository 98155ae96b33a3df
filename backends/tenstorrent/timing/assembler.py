"""Translates one thread's share of a kernel, the very function that is printed, into the engine's instructions.

Only what bears on time is worked out: trip counts, conditions, page numbers and the like, but no tile's index.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, Span, Stmt, Var
from tilelang.ir.scalar_ops import as_choice

from ..ir.calls.row import DeviceCall
from ..ir.calls.table import device_call
from ..ir.machine import Machine
from . import instructions as op

_OPCODES = {
    tirx.Add: op.ADD, tirx.Sub: op.SUBTRACT, tirx.Mul: op.MULTIPLY, tirx.Min: op.MINIMUM, tirx.Max: op.MAXIMUM,
    tirx.Div: op.DIVIDE, tirx.Mod: op.MODULO, tirx.FloorDiv: op.FLOOR_DIVIDE, tirx.FloorMod: op.FLOOR_MODULO,
    tirx.And: op.AND, tirx.Or: op.OR, tirx.BitwiseAnd: op.AND, tirx.BitwiseOr: op.OR, tirx.BitwiseXor: op.XOR,
    tirx.LShift: op.SHIFT_LEFT, tirx.RShift: op.SHIFT_RIGHT,
    tirx.EQ: op.EQUAL, tirx.NE: op.EQUAL, tirx.LT: op.LESS, tirx.LE: op.LESS_OR_EQUAL,
    tirx.GT: op.LESS, tirx.GE: op.LESS_OR_EQUAL,
}  # fmt: skip
# A counter's step, a comparison and a branch that is taken; the pace of a call includes that of an innermost loop.
_TRIP_CYCLES = 5


@dataclass(frozen=True, eq=False)
class Register:
    """`sources` are the registers of the parameters, loop counters and mutable scalars that its value comes from."""

    number: int
    sources: frozenset[int] = frozenset()


Price: TypeAlias = Callable[[Machine], float]  # in cycles
Operand: TypeAlias = Register | Expr | int


class Site(NamedTuple):
    """What an instruction is part of. Just one instruction of each call `counts` it, and holds its `operations`."""

    name: str
    span: Span | None
    row: DeviceCall | None = None
    counts: bool = False
    operations: int = 0


class Instruction(NamedTuple):
    words: tuple[int, ...]
    site: Site | None = None


class Assembler:
    """`call` emits the instructions of a device call, and gives its value if it has one."""

    def __init__(self, params: Iterable[Var], call: Callable[["Assembler", DeviceCall, Expr], Register | None]) -> None:
        self.code: list[Instruction] = []
        self.constants: dict[int, Register] = {}
        self.prices: dict[int, Price] = {}  # by register
        self.register_count = 0
        self.steering: set[int] = set()  # the sources on which a branch, a trip count or a size depends
        self.taped: set[int] = set()  # the sources that are read from the tape
        self.changes = 0  # how many instructions so far carry a value from one trip to the next
        self.span: Span | None = None
        self.variables: dict[Var, Register] = {param: self._source() for param in params}
        self.read_id = self._register()  # the transaction that reads are part of
        self.known: dict[Var, int] = {}
        self._call = call

    def _register(self, sources: frozenset[int] = frozenset()) -> Register:
        self.register_count += 1
        return Register(self.register_count - 1, sources)

    def _source(self) -> Register:
        return self._register(frozenset([self.register_count]))

    def emit(self, opcode: int, *operands: Operand, site: Site | None = None) -> None:
        numbers = [self.value(operand).number for operand in operands]
        self.code.append(Instruction((opcode, *numbers), site))

    def price(self, cycles: Price) -> Register:
        """A register that holds ticks, whichever machine the code is then played on."""
        register = self._register()
        self.prices[register.number] = cycles
        return register

    def steer(self, operand: Operand) -> Register:
        register = self.value(operand)
        self.steering |= register.sources
        return register

    def from_tape(self) -> Register:
        self.changes += 1
        self.emit(op.READ_TAPE, result := self._source())
        self.taped.add(result.number)
        return result

    def calculate(self, opcode: int, *operands: Operand) -> Register:
        registers = [self.value(operand) for operand in operands]
        result = self._register(frozenset().union(*(register.sources for register in registers)))
        self.emit(opcode, result, *registers)
        return result

    def constant(self, expr: Expr | int) -> int | None:
        return self.known.get(expr) if isinstance(expr, nodes.Var) else nodes.as_int(expr)

    def value(self, expr: Any) -> Register:
        if isinstance(expr, Register):
            return expr
        if isinstance(expr, int | tirx.IntImm | tirx.FloatImm):
            number = 0 if isinstance(expr, tirx.FloatImm) else int(expr)
            if number not in self.constants:
                self.constants[number] = self._register()
            return self.constants[number]
        if isinstance(expr, Var | nodes.Load):
            return self.variables[expr if isinstance(expr, nodes.Var) else expr.source]
        kind = type(expr)
        if kind in _OPCODES:
            operands = (expr.b, expr.a) if kind in (tirx.GT, tirx.GE) else (expr.a, expr.b)
            result = self.calculate(_OPCODES[kind], *operands)
            return self.calculate(op.XOR, result, 1) if kind is tirx.NE else result
        if kind in (tirx.Not, tirx.BitwiseNot):
            return self.calculate(op.XOR, expr.a, 1 if kind is tirx.Not else -1)
        if kind is tirx.Cast:
            is_test = nodes.dtype_of(expr) == "bool"
            return self.calculate(op.SELECT, expr.value, 1, 0) if is_test else self.value(expr.value)
        if choice := as_choice(expr):
            return self.calculate(op.SELECT, *choice)
        if (row := device_call(expr)) and (returned := self._call(self, row, expr)):
            return returned
        raise CompileError(f"the timing model cannot work out `{expr}`", self.span)

    def body(self, body: Stmt | None) -> None:
        for stmt in nodes.statements(body):
            self.span = stmt.span or self.span
            self.statement(stmt)

    def statement(self, stmt: Stmt) -> None:
        if isinstance(stmt, tirx.For):
            self._loop(stmt)
        elif isinstance(stmt, tirx.While):
            test = self._apart(lambda: self._jump_unless(stmt.condition, 0))
            body = self._apart(lambda: self.body(stmt.body))
            self.code += [*test[:-1], _retargeted(test[-1], len(body) + 2), *body]
            self._jump_unless(0, -len(test) - len(body))
        elif isinstance(stmt, tirx.IfThenElse):
            self._branch(stmt)
        elif isinstance(stmt, tirx.Bind):
            self.variables[stmt.var] = (
                self._copy(stmt.value) if nodes.find(stmt.value, nodes.Load) else self.value(stmt.value)
            )
            if (number := self.constant(stmt.value)) is not None:
                self.known[stmt.var] = number
        elif isinstance(stmt, tirx.AllocBuffer):
            self.variables[stmt.buffer] = self._register()
            self.emit(op.ADD, self.variables[stmt.buffer], 0, 0)
        elif isinstance(stmt, tirx.BufferStore):
            self.changes += 1
            self.emit(op.ADD, self.variables[stmt.buffer], self.steer(stmt.value), 0)
        elif row := device_call(stmt):
            self._call(self, row, stmt.value)
        else:
            raise CompileError(f"the timing model cannot play `{stmt}`", self.span)

    def _copy(self, operand: Operand) -> Register:
        return self.calculate(op.ADD, operand, 0)

    def _apart(self, assemble: Callable[[], Any]) -> list[Instruction]:
        outer, self.code = self.code, []
        assemble()
        inner, self.code = self.code, outer
        return inner

    @contextmanager
    def counting(self, start: Operand, end: Operand, step: Operand) -> Iterator[Register]:
        """For code that is assembled by hand: a loop, of one trip at least, round what is emitted meanwhile."""
        counter, top = self._copy(start), len(self.code)
        yield counter
        numbers = [register.number for register in (counter, self.value(end), self.value(step))]
        self.code.append(Instruction((op.REPEAT, *numbers, top - len(self.code))))

    @contextmanager
    def provided(self, condition: Register, steers: bool = True) -> Iterator[None]:
        """Likewise, a branch. Unless it `steers`, the trips of a loop round it still count as alike."""
        top = len(self.code)
        yield
        number = (self.steer(condition) if steers else condition).number
        self.code.insert(top, Instruction((op.JUMP_UNLESS, number, 0, 0, len(self.code) - top + 1)))

    def _jump_unless(self, condition: Operand, distance: int) -> None:
        number = self.steer(condition).number
        self.code.append(Instruction((op.JUMP_UNLESS, number, 0, 0, distance)))

    def _branch(self, stmt: Stmt) -> None:
        changes = self.changes
        taken, other = (self._apart(lambda arm=arm: self.body(arm)) for arm in nodes.bodies(stmt))  # type: ignore[misc]
        if changes == self.changes and not _takes_time(taken + other) and not nodes.find(stmt.condition, nodes.Call):
            return
        if other:
            taken += self._apart(lambda: self._jump_unless(0, len(other) + 1))
        self._jump_unless(stmt.condition, len(taken) + 1)
        self.code += [*taken, *other]

    def _loop(self, loop: Stmt) -> None:
        span, changes = self.span, self.changes
        counter = self.variables[loop.loop_var] = self._source()
        body = self._apart(lambda: self.body(loop.body))
        if changes == self.changes and not _takes_time(body):
            return
        if any(instruction.words[0] in (op.REPEAT, op.WAIT) for instruction in body) and not _is_innermost(loop):
            body += self._apart(lambda: self.emit(op.ISSUE, _TRIP_CYCLES * op.TICKS, site=Site("loop", span)))
        is_alike = changes == self.changes and counter.number not in self.steering
        end = self.steer(
            self._copy(nodes.loop_end(loop)) if nodes.as_int(loop.extent) is None else nodes.loop_end(loop)
        )
        step, trips = self.steer(1 if loop.step is None else loop.step), self._register()
        self.emit(op.ADD, counter, self.steer(loop.min), 0)
        whole = [*body, Instruction((op.REPEAT, counter.number, end.number, step.number, -len(body)))]
        if is_alike:
            collapse = Instruction((op.COLLAPSE, counter.number, end.number, step.number, trips.number))
            whole = [collapse, *whole, Instruction((op.EXPAND, trips.number))]
        if (nodes.as_int(loop.extent) or 0) <= 0:  # it may have no trips
            self._jump_unless(self.calculate(op.LESS, Register(counter.number), end), len(whole) + 1)
        self.code += whole

    def initial_registers(self, machine: Machine) -> Mapping[int, int]:
        ticks = {number: round(cycles(machine) * op.TICKS) for number, cycles in self.prices.items()}
        return {register.number: value for value, register in self.constants.items()} | ticks


def _retargeted(jump: Instruction, distance: int) -> Instruction:
    return Instruction((*jump.words[:-1], distance))


def _takes_time(code: Iterable[Instruction]) -> bool:
    return any(instruction.site for instruction in code)


def _is_innermost(loop: Stmt) -> bool:
    """Whether it is a nest round plain calls, which the C++ compiler unrolls."""
    body = nodes.statements(loop.body)
    return len(body) == 1 and (not isinstance(body[0], tirx.For) or _is_innermost(body[0]))
