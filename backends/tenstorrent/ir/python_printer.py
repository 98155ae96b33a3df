"""Translates a kernel into Python, once, so that running it costs no more than its calls."""

import re
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from tvm import tirx

from tilelang import limits
from tilelang.codegen.printer import OPERATORS, Printer
from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, PrimFunc, Span, Stmt

from .calls.row import DeviceCall
from .calls.table import CALLS, device_call


def _divide(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _remainder(a: int, b: int) -> int:
    return a - _divide(a, b) * b


def _wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


class PythonPrinter(Printer):
    """The function takes a `host` object, on which the subclass makes its calls, and then the kernel's arguments."""

    operators = OPERATORS | {tirx.And: "and", tirx.Or: "or"}
    forms = {  # noqa: RUF012
        tirx.Select: "({1} if {0} else {2})",
        tirx.Not: "(not {})",
        tirx.BitwiseNot: "(~{})",
        tirx.Min: "min({}, {})",
        tirx.Max: "max({}, {})",
        tirx.Div: "divide({}, {})",
        tirx.Mod: "remainder({}, {})",
        tirx.FloorDiv: "(({}) // ({}))",
        tirx.FloorMod: "(({}) % ({}))",
    }

    def __init__(self) -> None:
        super().__init__()
        self.spans: list[Span | None] = []  # for each line of Python
        self.variants: dict[DeviceCall, str] = {}

    def row(self, row: DeviceCall) -> str:
        """The name that the function knows a row by."""
        return self.variants.setdefault(row, f"{row.name}_{len(self.variants)}") if row.variant else row.name

    @abstractmethod
    def device_call(self, row: DeviceCall, args: list[Expr]) -> None: ...

    def compile(self, func: PrimFunc, prologue: str, **names: Any) -> Callable[..., Any]:
        self.line(f"def kernel(host, {', '.join(map(self.name, func.params))}):")
        with self.indented():
            self.line(prologue)
            self.body(func.body)
        # Only names of our own making, and quoted strings, reach this text.
        scope: dict[str, Any] = {"divide": _divide, "remainder": _remainder, "wrapped": _wrapped, **CALLS, **names}
        scope |= {"inf": float("inf"), "nan": float("nan")}
        scope |= {name: row for row, name in self.variants.items()}
        try:
            exec(compile("\n".join(self.lines), "<device program>", "exec"), scope)
        except SyntaxError as error:
            if "too many" not in error.msg:  # blocks, levels of indentation or parentheses
                raise
            raise limits.too_deep(self.spans[(error.lineno or 1) - 1] or func.span) from None
        function: Callable[..., Any] = scope["kernel"]
        return function

    def identifier(self, wish: str) -> str:
        return "v_" + re.sub(r"[^A-Za-z0-9]", "_", wish)

    def line(self, text: str) -> None:
        super().line(text)
        self.spans.append(self.span)

    def expr(self, expr: Expr, least_level: int = 0) -> str:
        # Python's integers have no end. `wrap_integers` has seen to the narrower ones.
        if isinstance(expr, tirx.Mul | tirx.LShift) and nodes.dtype_of(expr) == "int64":
            return f"wrapped({super().expr(expr)})"
        return super().expr(expr, least_level)

    def atom(self, expr: Expr) -> str:
        dtype = nodes.dtype_of(expr)
        if isinstance(expr, tirx.FloatImm | tirx.IntImm):
            return f"({expr.value!r})"
        if isinstance(expr, tirx.Cast):
            return (
                f"{'float' if nodes.is_float(dtype) else 'bool' if dtype == 'bool' else 'int'}({self.expr(expr.value)})"
            )
        if (row := device_call(expr)) is None:
            self.refuse(expr)
        return f"host.{row.name}({', '.join(map(self.expr, expr.args))})"

    def block(self, head: str, body: Stmt) -> None:
        self.line(f"{head}:")
        with self.indented():
            start = len(self.lines)
            self.body(body)
            if len(self.lines) == start:
                self.line("pass")

    def string(self, text: str) -> str:
        return ascii(text)

    def argument_list(self, arguments: list[str]) -> str:
        return f"({', '.join(arguments)},)" if arguments else "()"

    def loop_range(self, loop: Stmt) -> str:
        step = 1 if loop.step is None else self.expr(loop.step)
        return f"range({self.expr(loop.min)}, {self.expr(nodes.loop_end(loop))}, {step})"

    def statement(self, stmt: Stmt) -> None:
        if isinstance(stmt, tirx.For):
            self.block(f"for {self.name(stmt.loop_var)} in {self.loop_range(stmt)}", stmt.body)
        elif isinstance(stmt, tirx.While):
            self.block(f"while {self.expr(stmt.condition)}", stmt.body)
        elif isinstance(stmt, tirx.IfThenElse):
            self.block(f"if {self.expr(stmt.condition)}", stmt.then_case)
            self.block("else", stmt.else_case)
        elif isinstance(stmt, tirx.Bind):
            self.line(f"{self.name(stmt.var)} = {self.expr(stmt.value)}")
        elif isinstance(stmt, tirx.AllocBuffer):
            self.line(f"{self.name(stmt.buffer)} = 0")
        elif isinstance(stmt, tirx.BufferStore):
            self.line(f"{self.name(stmt.buffer)} = {self.expr(stmt.value)}")
        elif row := device_call(stmt):
            self.device_call(row, list(stmt.value.args))
        else:
            self.refuse(stmt)
