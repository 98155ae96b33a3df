"""Prints a subroutine as a C++ function. A float narrower than float32 is a `float` that each operation rounds."""

import math
from collections.abc import Iterable
from pathlib import Path

from tvm import tirx

from tilelang.codegen.cpp import CppPrinter, comment
from tilelang.errors import source_line
from tilelang.ir import evaluate, nodes, ops
from tilelang.ir.nodes import Buffer, Expr, Region, Stmt
from tilelang.ir.numbers import convert, numpy_dtype
from tilelang.ir.scalar_ops import REINTERPRET, as_choice, scalar_op
from tilelang.ir.threefry import THREEFRY

from ..ir.calls.printing import MOVER, say, stop
from ..ir.calls.row import helper_source
from ..ir.calls.sfpu_steps import float_format
from ..ir.calls.table import device_call
from ..ir.formats import is_narrow_float
from ..ir.scalar.costs import SPEND
from ..ir.scalar.memories import BLOCK, TENSOR, WORD, is_memory
from ..ir.scalar.rectangles import SETTLE
from ..ir.scalar.subroutine import STAGING_BYTES, Subroutine

# Kernels are built with -ffast-math, and signed integers must wrap.
_OPTIONS_ON = '#pragma GCC push_options\n#pragma GCC optimize("wrapv", "no-unsafe-math-optimizations")\n'
_OPTIONS_OFF = "#pragma GCC pop_options\n"
_OWN_NAMES = (
    "workspace", "steering_word", "elements_of", "copy_rectangle", "fill_rectangle", "shift_left", "shift_right",
    "greater_of", "lesser_of", "to_integer", "round_to_odd", "series",
)  # fmt: skip
_ON_FLOATS = {
    tirx.Mod: "series::fmod({0}, {1})",
    tirx.FloorDiv: "series::floor({0} / {1})",
    tirx.FloorMod: "({0} - series::floor({0} / {1}) * {1})",
}
_HELPERS = {tirx.Max: "greater_of", tirx.Min: "lesser_of", tirx.LShift: "shift_left", tirx.RShift: "shift_right"}
_ATOM = 6


def subroutine_name(subroutine: Subroutine, number: int) -> str:
    return (
        f"subroutine_{number}_of_line_{source_line(subroutine.span)[1]}" if subroutine.span else f"subroutine_{number}"
    )


def print_subroutines(subroutines: Iterable[tuple[int, Subroutine]]) -> list[str]:
    """The definitions that a kernel needs in order to call these, which come with their numbers."""
    needs: dict[str, None] = {}
    texts, headers = [], set[str | None]()
    for number, subroutine in subroutines:
        printer = _SubroutinePrinter()
        printer.function(subroutine, subroutine_name(subroutine, number))
        needs |= printer.definitions
        headers |= printer.headers
        texts.append("\n".join([*printer.lines, ""]))
    includes = [f'#include "{header}"\n' for header in sorted(filter(None, headers))]
    return [*includes, _OPTIONS_ON, *needs, *texts, _OPTIONS_OFF] if texts else []


def _type(dtype: str) -> str:
    if nodes.is_float(dtype):
        return "double" if dtype == "float64" else "float"
    return dtype if dtype == "bool" else f"{dtype}_t"


class _SubroutinePrinter(CppPrinter):
    def __init__(self) -> None:
        super().__init__(_OWN_NAMES)
        self.headers: set[str | None] = set()
        self.need("scalar_memories")

    def need(self, helper: str) -> None:
        self.definitions[helper_source(helper)] = None

    def identifier(self, wish: str) -> str:
        name = super().identifier(wish)
        return f"var_{name}" if name.startswith(("tt_", "noc_", "l1_")) else name

    def type_of(self, value: Expr) -> str:
        return _type(nodes.dtype_of(value))

    def function(self, subroutine: Subroutine, name: str) -> None:
        params, views = ["[[maybe_unused]] uint32_t workspace"], list[tuple[Buffer, str]]()
        for param in subroutine.arguments:
            if not is_memory(param):
                params.append(f"{self.type_of(param)} {self.name(param)}")
                continue
            is_tensor = nodes.scope_of(param) == TENSOR
            given = self.name(nodes.var(f"{param.name}_{'tensor' if is_tensor else 'at'}"))
            params.append(f"const Accessor{len(views)}& {given}" if is_tensor else f"uint32_t {given}")
            views.append((param, given))
        path = f"{Path(source_line(subroutine.span)[0]).name}: " if subroutine.span else ""
        self.line(comment(f"{path}{subroutine.reason}"))
        if types := [f"typename Accessor{n}" for n, (view, _) in enumerate(views) if nodes.scope_of(view) == TENSOR]:
            self.line(f"template <{', '.join(types)}>")
        self.line(f"__attribute__((noinline)) void {name}({', '.join(params)}) {{")
        with self.indented():
            for memory, given in views:
                self.line(self.declaration(memory, given, subroutine))
            self.body(subroutine.func.body)
        self.line("}")

    def declaration(self, memory: Buffer, given: str, subroutine: Subroutine) -> str:
        element = "BFloat16" if nodes.dtype_of(memory) == "bfloat16" else self.type_of(memory)
        name, extents = self.name(memory), ", ".join(map(self.expr, list(memory.shape)[1:]))
        if nodes.scope_of(memory) == TENSOR:
            offset = next(n for n, tensor in enumerate(subroutine.tensors) if tensor.same_as(memory)) * STAGING_BYTES
            return f"auto {name} = elements_of<{element}>({given}, workspace + {offset}, {extents});"
        if nodes.scope_of(memory) == BLOCK:
            return f"const Block<{element}, {extents}> {name}({given});"
        return f"const Scratch<{element}, {extents}> {name}(workspace + {given});"

    # Statements

    def statement(self, stmt: Stmt) -> None:
        if nodes.op_name(stmt) == SPEND:
            return
        if isinstance(stmt, tirx.AssertStmt):
            self.body(stop(stmt))
        elif printed := ops.Print.match(stmt):
            self.body(say(MOVER, stmt.span, *printed.items))
        elif isinstance(stmt, tirx.AllocBuffer):
            self.line(f"[[maybe_unused]] {self.type_of(stmt.buffer)} {self.name(stmt.buffer)} = 0;")
        elif isinstance(stmt, tirx.Bind):
            self.cite(stmt.span)
            self.line(
                f"[[maybe_unused]] const {self.type_of(stmt.var)} {self.name(stmt.var)} = {self.expr(stmt.value)};"
            )
        elif (text := self.simple_statement(stmt)) is not None:
            self.cite(stmt.span)
            self.line(f"{text};")
        else:
            super().statement(stmt)

    def simple_statement(self, stmt: Stmt) -> str | None:
        if isinstance(stmt, tirx.Break | tirx.Continue):
            return type(stmt).__name__.lower()
        if isinstance(stmt, tirx.BufferStore) and is_memory(stmt.buffer):
            if nodes.scope_of(stmt.buffer) == WORD:
                return f"steering_word = {self.expr(stmt.value)}"
            return f"{self.name(stmt.buffer)}.set({self.at(stmt.indices)}, {self.expr(stmt.value)})"
        if nodes.op_name(stmt) == SETTLE:
            return f"{self.name(stmt.value.args[0])}.settle()"
        if args := ops.COPY.match(stmt) or ops.FILL.match(stmt):
            extents = ", ".join(map(self.expr, nodes.extents_of(args["dst"])[1:]))
            if "src" in args:
                return f"copy_rectangle({self.corner(args['dst'])}, {self.corner(args['src'])}, {extents})"
            return f"fill_rectangle({self.corner(args['dst'])}, {extents}, {self.expr(args['value'])})"
        return None

    def loop(self, loop: Stmt) -> None:
        outer, name = dict(self._names), self.name(loop.loop_var)
        self.block(
            f"for ({self.type_of(loop.loop_var)} {name} = 0; {name} < {self.expr(loop.extent, 4)}; ++{name})", loop.body
        )
        self._names = outer

    def at(self, index: Iterable[Expr]) -> str:
        return f"{{{', '.join(map(self.expr, index))}}}"

    def corner(self, part: Region) -> str:
        return f"{self.name(part.source)}, {self.at(nodes.starts_of(part))}"

    # Expressions

    def expr(self, expr: Expr, least_level: int = 0) -> str:
        if isinstance(expr, nodes.Load) and is_memory(expr.source):
            return f"{self.name(expr.source)}.get({self.at(expr.indices)})"
        if isinstance(expr, tirx.BitwiseNot):
            operand, dtype = self.expr(expr.a, _ATOM), nodes.dtype_of(expr)
            return f"(!{operand})" if dtype == "bool" else self.narrowed(f"(~{operand})", dtype)
        if isinstance(expr, tirx.Not):
            return f"(!{self.expr(expr.a, _ATOM)})"
        if type(expr) not in evaluate.BINARY_OPS or as_choice(expr):
            return super().expr(expr, least_level)
        kind, dtype = type(expr), nodes.dtype_of(expr.a)
        is_plain_shift = nodes.as_int(expr.b) in range(8 * numpy_dtype(dtype).itemsize) and kind is tirx.RShift
        if kind in _HELPERS and not is_plain_shift:
            self.need("scalar_arithmetic")
            helper = f"{_HELPERS[kind]}<{'int32_t' if dtype == 'bool' else _type(dtype)}>"
            return f"{helper}({self.expr(expr.a)}, {self.expr(expr.b)})"
        if dtype in ("int32", "int64"):
            return super().expr(expr, least_level)
        if kind in (tirx.FloorDiv, tirx.FloorMod) and dtype.startswith("int"):
            return self.narrowed(super().expr(kind(nodes.cast(expr.a, "int32"), nodes.cast(expr.b, "int32"))), dtype)
        a, b = self.expr(expr.a, _ATOM), self.expr(expr.b, _ATOM)
        if dtype == "bool":
            a, b = f"int32_t{{{a}}}", f"int32_t{{{b}}}"
        if nodes.is_float(dtype) and kind in _ON_FLOATS:
            self.need("scalar_functions")
            text = _ON_FLOATS[kind].format(a, b)
        else:
            text = f"({a} {self.operators[{tirx.FloorDiv: tirx.Div, tirx.FloorMod: tirx.Mod}.get(kind, kind)]} {b})"
        return text if kind in evaluate.COMPARISONS else self.narrowed(text, dtype)

    def narrowed(self, text: str, dtype: str) -> str:
        """The result of an operation, which C++ has done in 32 bits at least."""
        if is_narrow_float(dtype):
            return f"{self.format_of(dtype)}::round({text})"
        if dtype == "bool":
            return f"({text} != 0)"
        return f"static_cast<{_type(dtype)}>({text})" if numpy_dtype(dtype).itemsize < 4 else text

    def format_of(self, dtype: str) -> str:
        name = f"As{dtype.title().replace('_', '')}"
        self.need("small_floats")
        self.definitions[f"using {name} = {float_format(dtype)};\n"] = None
        return name

    def atom(self, expr: Expr) -> str:
        dtype = nodes.dtype_of(expr)
        if isinstance(expr, tirx.Cast):
            return self.cast(expr.value, dtype)
        if isinstance(expr, tirx.FloatImm):
            value = float(convert(expr.value, dtype))
            if dtype == "float64":
                return f"({value!r})" if math.isfinite(value) else f"double{{{super().atom(expr)}}}"
            text = super().atom(nodes.const(value, "float32"))
            return f"({text})" if text.startswith("-") else text
        if isinstance(expr, tirx.IntImm) and dtype != "bool":
            value = int(convert(int(expr.value), dtype))
            if dtype == "int32" and value > -(2**31):
                return str(value) if value >= 0 else f"({value})"
            return f"{_type(dtype)}({value % 2**64:#x}ull)" if abs(value) >= 2**31 else f"{_type(dtype)}({value})"
        return super().atom(expr)

    def cast(self, value: Expr, dtype: str) -> str:
        source = nodes.dtype_of(value)
        if dtype == "bool":
            return f"({self.expr(value, _ATOM)} != 0)"
        if _type(source) == _type(dtype) and not is_narrow_float(dtype):
            return self.expr(value, _ATOM)
        text = self.expr(value)
        if is_narrow_float(dtype):
            # An integer of over 24 bits is beyond the range of all but bfloat16.
            if source == "float64" or (dtype == "bfloat16" and "int" in source and numpy_dtype(source).itemsize > 2):
                text = f"round_to_odd({text})"
            return self.narrowed(text, dtype)
        if nodes.is_float(source) and not nodes.is_float(dtype):
            self.need("scalar_arithmetic")
            text = f"to_integer<{_type(dtype if numpy_dtype(dtype).itemsize >= 4 else 'int32')}>({text})"
            return self.narrowed(text, dtype)
        return f"static_cast<{_type(dtype)}>({text})"

    def call(self, call: Expr) -> str:
        dtype, operands = nodes.dtype_of(call), [self.expr(operand) for operand in call.args]
        if row := device_call(call):
            self.headers.add(row.header)
            self.definitions.update(dict.fromkeys(map(helper_source, row.helpers)))
            return row.cpp.format(**dict(zip(row.params, operands, strict=True)))
        if nodes.op_name(call) == REINTERPRET:
            return self.reinterpreted(operands[0], nodes.dtype_of(call.args[0]), dtype)
        if nodes.op_name(call) == THREEFRY:
            self.need("scalar_threefry")
            return f"threefry({', '.join(operands)})"
        if (op := scalar_op(call)) is None:
            self.refuse(call)
        self.need("scalar_functions")
        text = f"series::{op.name}<{self.type_of(call.args[0])}>({', '.join(operands)})"
        return text if op.is_test else self.narrowed(text, dtype)

    def reinterpreted(self, text: str, source: str, dtype: str) -> str:
        word = f"uint{8 * numpy_dtype(dtype).itemsize}_t"
        if is_narrow_float(source):
            text = f"{self.format_of(source)}::encode({text})"
        elif nodes.is_float(source):
            text = f"__builtin_bit_cast({word}, {_type(source)}({text}))"
        if is_narrow_float(dtype):
            return f"{self.format_of(dtype)}::decode({text})"
        if nodes.is_float(dtype):
            return f"__builtin_bit_cast({_type(dtype)}, {word}({text}))"
        return f"static_cast<{_type(dtype)}>({text})"
