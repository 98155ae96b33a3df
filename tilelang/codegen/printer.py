"""Prints scalar TIR as source code: the part that is the same for every language with infix operators."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import ClassVar, NoReturn

from tvm import ir, tirx

from ..errors import CompileError
from ..ir import nodes
from ..ir.nodes import Expr, Span, Stmt, Var
from ..ir.scalar_ops import as_choice

# Operators of one level associate to the left. Those that C++ and Python rank differently share level 0,
# where every operand that is not an atom gets parentheses.
_LEVELS = {tirx.Mul: 5, tirx.Div: 5, tirx.Mod: 5, tirx.Add: 4, tirx.Sub: 4, tirx.And: 2, tirx.Or: 1}
_LEVELS |= dict.fromkeys((tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE), 3)
_ATOM = 6
# Comparisons do not chain, and compilers warn of a bare `and` inside an `or`.
_OPERAND_LEVELS = {0: (_ATOM, _ATOM), 1: (3, 3), 3: (4, 4)}

OPERATORS = {
    tirx.Add: "+", tirx.Sub: "-", tirx.Mul: "*",
    tirx.EQ: "==", tirx.NE: "!=", tirx.LT: "<", tirx.LE: "<=", tirx.GT: ">", tirx.GE: ">=",
    tirx.BitwiseAnd: "&", tirx.BitwiseOr: "|", tirx.BitwiseXor: "^", tirx.LShift: "<<", tirx.RShift: ">>",
}  # fmt: skip


class Printer(ABC):
    """`forms` has a format string over the operands and their `type` for each node that is not an infix operator."""

    operators: ClassVar[Mapping[type, str]]
    forms: ClassVar[Mapping[type, str]]

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.span: Span | None = None
        self._depth = 0
        self._names: dict[Var, str] = {}

    @abstractmethod
    def identifier(self, wish: str) -> str:
        """A legal identifier that resembles `wish`."""

    @abstractmethod
    def atom(self, expr: Expr) -> str:
        """A constant, a cast or a call, in a form that needs no parentheses."""

    @abstractmethod
    def statement(self, stmt: Stmt) -> None: ...

    def string(self, text: str) -> str:
        self.refuse(repr(text))

    def argument_list(self, arguments: list[str]) -> str:
        return ", ".join(arguments)

    def type_of(self, value: Expr) -> str:
        return nodes.dtype_of(value)

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text if text else "")

    @contextmanager
    def indented(self) -> Iterator[None]:
        """A nested scope. The names that it declares are free again afterwards."""
        outer = dict(self._names)
        self._depth += 1
        yield
        self._depth -= 1
        self._names = outer

    def name(self, variable: Var) -> str:
        if variable not in self._names:
            taken, stem = set(self._names.values()), self.identifier(variable.name)
            candidates = (f"{stem}_{n}" if n > 1 else stem for n in range(1, len(taken) + 2))
            self._names[variable] = next(name for name in candidates if name not in taken)
        return self._names[variable]

    def body(self, body: Stmt | None) -> None:
        for stmt in nodes.statements(body):
            self.span = stmt.span or self.span
            self.statement(stmt)

    def refuse(self, what: object) -> NoReturn:
        hint = "keep indices, trip counts and conditions to int32 arithmetic"
        raise CompileError(f"this target's scalar code cannot compute `{what}`", self.span, hint)

    def expr(self, expr: Expr, least_level: int = 0) -> str:
        kind = type(expr)
        if isinstance(expr, Var | nodes.Load):
            return self.name(expr if isinstance(expr, nodes.Var) else expr.source)
        if isinstance(expr, ir.StringImm):
            return self.string(str(expr.value))
        if nodes.op_name(expr) == nodes.ARGUMENT_LIST:
            return self.argument_list([self.expr(argument) for argument in expr.args])
        if choice := as_choice(expr):
            return self.forms[tirx.Select].format(*(self.expr(part, 1) for part in choice))
        if kind in (tirx.Not, tirx.BitwiseNot):
            return self.forms[kind].format(self.expr(expr.a, _ATOM))
        if kind not in self.forms and kind not in self.operators:
            return self.atom(expr)
        if nodes.dtype_of(expr.a) not in ("int32", "int64", "bool"):
            self.refuse(expr)
        if kind in self.forms:
            return self.forms[kind].format(self.expr(expr.a), self.expr(expr.b), type=self.type_of(expr))
        level = _LEVELS.get(kind, 0)
        left, right = _OPERAND_LEVELS.get(level, (level, level + 1))
        text = f"{self.expr(expr.a, left)} {self.operators[kind]} {self.expr(expr.b, right)}"
        return f"({text})" if level < least_level else text
