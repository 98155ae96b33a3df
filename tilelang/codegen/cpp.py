"""The base of a C++ printer: control flow, scalars, safe names, and a comment for each line of the kernel."""

import math
import re
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from tvm import tirx

from ..errors import source_line
from ..ir import nodes
from ..ir.nodes import Expr, Span, Stmt
from ..ir.numbers import float32_text
from .printer import OPERATORS, Printer

_LONGEST_LOOP_LINE = 100
_TYPES = {"bool": "bool", "int32": "int32_t", "int64": "int64_t", "float32": "float"}
_RESERVED = frozenset(
    """alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char char8_t class compl concept
    const consteval constexpr constinit const_cast continue decltype default delete do double dynamic_cast else enum
    errno explicit export extern false float for friend goto if inline int linux long mutable namespace new noexcept
    not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires return short
    signed sizeof static static_assert static_cast std stderr stdin stdout struct switch template this thread_local
    throw true try typedef typeid typename typeof union unix unsigned using virtual void volatile wchar_t while xor
    xor_eq floor_div floor_mod""".split()  # noqa: SIM905
)
_FLOOR_DIVISION = """\
// Python's // and %, for operands that may be negative.
template <typename Int>
inline Int floor_div(Int a, Int b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
template <typename Int>
inline Int floor_mod(Int a, Int b) { return a - floor_div(a, b) * b; }
"""


def comment(text: str) -> str:
    """A one-line comment that no text can end or continue."""
    printable = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text).rstrip()
    return f"// {printable} ..." if printable.endswith(("\\", "??/")) else f"// {printable}"


def float_literal(value: float) -> str:
    with np.errstate(over="ignore"):
        single = np.float32(value)
    if math.isfinite(single):
        return f"{float32_text(value)}f"
    infinity = "-__builtin_inff()" if value < 0 else "__builtin_inff()"
    return '__builtin_nanf("")' if math.isnan(single) else infinity


class CppPrinter(Printer):
    operators = OPERATORS | {tirx.Div: "/", tirx.Mod: "%", tirx.And: "&&", tirx.Or: "||"}
    forms = {  # noqa: RUF012
        tirx.Select: "({} ? {} : {})",
        tirx.Not: "!{}",
        tirx.BitwiseNot: "~{}",
        tirx.Min: "std::min<{type}>({}, {})",
        tirx.Max: "std::max<{type}>({}, {})",
        tirx.FloorDiv: "floor_div<{type}>({}, {})",
        tirx.FloorMod: "floor_mod<{type}>({}, {})",
    }

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        super().__init__()
        self._reserved = _RESERVED.union(reserved)
        self._cited: tuple[str, int] | None = None
        self.definitions: dict[str, None] = {}  # what the code needs before it, in order of first use

    @abstractmethod
    def call(self, call: Expr) -> str: ...

    def identifier(self, wish: str) -> str:
        name = re.sub(r"_+", "_", re.sub(r"[^A-Za-z0-9_]", "_", wish)).strip("_") or "unnamed"
        # Macros have capitals, and a header may define any of them.
        is_safe = name[0].islower() and name not in self._reserved and not name.endswith("_t")
        return name if is_safe else f"var_{name}"

    def type_of(self, value: Expr) -> str:
        dtype = nodes.dtype_of(value)
        if dtype not in _TYPES and not nodes.is_float(dtype):
            self.refuse(f"{value} in {dtype}")
        return _TYPES.get(dtype, "float")

    def expr(self, expr: Expr, least_level: int = 0) -> str:
        if isinstance(expr, tirx.FloorDiv | tirx.FloorMod):
            self.definitions[_FLOOR_DIVISION] = None
        return super().expr(expr, least_level)

    def atom(self, expr: Expr) -> str:
        if isinstance(expr, tirx.FloatImm):
            return float_literal(expr.value)
        if isinstance(expr, tirx.IntImm):
            return (
                str(bool(expr.value)).lower()
                if nodes.dtype_of(expr) == "bool"
                else f"{expr.value}{'LL' if nodes.dtype_of(expr) == 'int64' else ''}"
            )
        if isinstance(expr, tirx.Cast):
            return f"static_cast<{self.type_of(expr)}>({self.expr(expr.value)})"
        return self.call(expr)

    def string(self, text: str) -> str:
        """Octal escapes, unlike hexadecimal ones, end by themselves. `??` would start a trigraph."""
        escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\t": "\\t"}
        parts = (
            escapes.get(c) or (c if c.isprintable() else "".join(f"\\{b:03o}" for b in c.encode(errors="replace")))
            for c in text
        )
        return '"' + re.sub(r"(?<=\?)\?", r"\\?", "".join(parts)) + '"'

    def cite(self, span: Span | None) -> None:
        if span is None:
            return
        path, number, text = source_line(span)
        if (path, number) != self._cited:
            self._cited = path, number
            if self.lines and self.lines[-1] and not self.lines[-1].endswith("{"):
                self.line("")
            self.line(comment(f"{Path(path).name}:{number}: {text.strip()}"))

    def block(self, head: str, body: Stmt) -> None:
        self.line(f"{head} {{")
        with self.indented():
            self.body(body)
        self.line("}")

    def statement(self, stmt: Stmt) -> None:
        self.cite(stmt.span)
        if isinstance(stmt, tirx.For):
            self.loop(stmt)
        elif isinstance(stmt, tirx.While):
            self.block(f"while ({self.expr(stmt.condition)})", stmt.body)
        elif isinstance(stmt, tirx.IfThenElse):
            self.block(f"if ({self.expr(stmt.condition)})", stmt.then_case)
            if stmt.else_case is not None:
                self.lines.pop()
                self.block("} else", stmt.else_case)
        elif isinstance(stmt, tirx.Bind):
            self.line(f"const {self.type_of(stmt.var)} {self.name(stmt.var)} = {self.expr(stmt.value)};")
        elif isinstance(stmt, tirx.AllocBuffer):
            self.line(f"{self.type_of(stmt.buffer)} {self.name(stmt.buffer)} = 0;")
        elif isinstance(stmt, tirx.BufferStore):
            self.line(f"{self.name(stmt.buffer)} = {self.expr(stmt.value)};")
        else:
            self.line(f"{self.expr(stmt.value)};")

    def loop_stop(self, loop: Stmt) -> str:
        return self.expr(nodes.loop_end(loop), 4)

    def loop(self, loop: Stmt) -> None:
        outer = dict(self._names)
        name = self.name(loop.loop_var)
        step = f"++{name}" if loop.step is None else f"{name} += {self.expr(loop.step)}"
        start, stop = self.expr(loop.min), self.loop_stop(loop)
        head = f"for ({self.type_of(loop.loop_var)} {name} = {start}; {name} < {stop}; {step})"
        one_line = f"{head} {self.expr(loop.body.value)};" if isinstance(loop.body, tirx.Evaluate) else None
        if one_line and len(one_line) <= _LONGEST_LOOP_LINE:
            self.line(one_line)
        else:
            self.block(head, loop.body)
        self._names = outer
