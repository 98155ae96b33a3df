"""The bytes of scalar code: indices, conditions and subroutines. The figures are bounds, from builds at -O2 and -O3."""

from collections.abc import Hashable

from tvm import tirx

from tilelang.ir import evaluate, nodes, ops
from tilelang.ir.nodes import Buffer, Expr, Stmt
from tilelang.ir.numbers import numpy_dtype
from tilelang.ir.scalar_ops import REINTERPRET, scalar_op
from tilelang.ir.threefry import THREEFRY

from ..formats import is_narrow_float
from ..scalar.costs import SPEND
from ..scalar.memories import BLOCK, SCRATCH, TENSOR, is_memory
from ..scalar.rectangles import SETTLE
from ..scalar.subroutine import Subroutine

INSTRUCTION = 4
_LOOP, _BRANCH = 20, 8

_INTEGER = {tirx.Div: 20, tirx.Mod: 28, tirx.FloorDiv: 44, tirx.FloorMod: 52, tirx.Mul: 8}
_INTEGER |= {tirx.Min: 12, tirx.Max: 12, tirx.LShift: 12, tirx.RShift: 12, tirx.Select: 16, tirx.And: 8, tirx.Or: 8}
_LIBRARY_CALL = 16  # with its arguments' moves
_SMALL_FLOAT = 160  # rounding to one, or reading its bits
_ELEMENT = {TENSOR: 92, BLOCK: 64, SCRATCH: 20}  # finding one
_DYNAMIC_SHAPE = 48  # more, for each element
_RECTANGLE, _DECLARATION, _FRAME = 56, {TENSOR: 48, BLOCK: 8, SCRATCH: 8}, 64

# What a binary has once, however often it is used. The cores have no instructions for floats or for 64-bit division.
_SOFT_FLOAT = {tirx.Add: 1150, tirx.Sub: 1150, tirx.Mul: 900, tirx.Div: 950, "compare": 600, "convert": 1300}
_WIDE_FLOAT_FACTOR = 2
_WIDE_DIVISION, _LIBRARY_HELPERS = 1450, 720
_TENSOR_READ, _TENSOR_WRITE, _TENSOR_SETTLE, _COPY, _FILL = 260, 520, 320, 680, 300
_TRANSFERS = 700  # the NoC's calls, and the copy within L1, that all memories use
_SERIES = 1400  # a function of cpp/scalar_functions.h, with those that it calls
_THREEFRY = 200
_SHORT_SERIES = ("abs", "copysign", "isnan")
_SERIES_IN_DOUBLE = ("sin", "cos", "tan", "pow", "exp10")


class ScalarCode:
    """Of one binary. `once` gathers what its code refers to."""

    def __init__(self) -> None:
        self.once: dict[Hashable, int] = {}

    def expr(self, expr: Expr) -> int:
        return self._new_code(expr, {}, set())[0]

    def _new_code(self, expr: Expr, numbers: dict[object, int], computed: set[int]) -> tuple[int, int]:
        """The bytes that `expr` adds, and its value number. GCC computes equal parts once, except across a branch."""
        operands, sizes = evaluate.operands(expr), []
        key: list[object] = [type(expr), nodes.op_name(expr)]
        if isinstance(expr, nodes.Load) or not operands:
            leaf = expr.value if isinstance(expr, tirx.IntImm) else expr
            return self._leaf(expr), numbers.setdefault((type(expr), leaf), len(numbers))
        for place, operand in enumerate(operands):
            is_conditional = place > 0 and evaluate.choice(expr)
            size, number = self._new_code(operand, numbers, set(computed) if is_conditional else computed)
            sizes.append(size)
            key.append(number)
        if nodes.op_name(expr) == nodes.ARGUMENT_LIST:
            return sum(sizes), numbers.setdefault(expr, len(numbers))
        number = numbers.setdefault((*key, nodes.dtype_of(expr)), len(numbers))
        if number in computed:
            return 0, number
        computed.add(number)
        return sum(sizes) + self._operation(expr, operands), number

    def _leaf(self, expr: Expr) -> int:
        if isinstance(expr, nodes.Load):
            if not is_memory(expr.source):
                return INSTRUCTION
            self._need_tensor(expr.source, "read", _TENSOR_READ)
            return self._element(expr.source, expr.indices)
        if isinstance(expr, tirx.IntImm | tirx.FloatImm):
            return 0 if isinstance(expr, tirx.IntImm) and -2048 <= expr.value < 2048 else 2 * INSTRUCTION
        return 0

    def _operation(self, expr: Expr, operands: list[Expr]) -> int:
        kind, source, result = type(expr), nodes.dtype_of(operands[-1]), nodes.dtype_of(expr)
        words = 2 if "64" in source + result else 1
        rounding = _SMALL_FLOAT if is_narrow_float(result) and not evaluate.choice(expr) else 0
        if evaluate.choice(expr):
            return words * _INTEGER.get(kind, _INTEGER[tirx.Select])
        if nodes.op_name(expr) == REINTERPRET:
            return rounding + _SMALL_FLOAT * is_narrow_float(source)
        if nodes.op_name(expr) == THREEFRY:
            self.once[THREEFRY] = _THREEFRY
            return 2 * _LIBRARY_CALL
        if op := scalar_op(expr):
            if op.name not in _SHORT_SERIES:
                self.once["series", op.name, words] = words * _SERIES
                for dtype in {source, "float64" if op.name in _SERIES_IN_DOUBLE else source}:
                    self._need_floats(dtype, *_SOFT_FLOAT)
            self._need_floats(source, "compare")
            return words * 3 * _LIBRARY_CALL + rounding
        if kind is tirx.Cast:
            if nodes.is_float(source) == nodes.is_float(result) and (words == 1 or not nodes.is_float(source)):
                return INSTRUCTION * words + rounding
            self._need_floats("float64" if words == 2 else "float32", "convert", "compare")
            if words == 2 and "int64" in source + result:
                self._need_floats("float64", tirx.Add, tirx.Sub, tirx.Mul)
            return words * _LIBRARY_CALL * (1 if nodes.is_float(result) else 6) + rounding
        if nodes.is_float(source):
            is_test = kind in (*evaluate.COMPARISONS, tirx.Min, tirx.Max)
            kinds = [kind] if kind in _SOFT_FLOAT else ["compare"] if is_test else list(_SOFT_FLOAT)
            self._need_floats(source, *kinds)
            if len(kinds) > 1:
                self.once["series", "fmod", words] = words * _SERIES
            return words * _LIBRARY_CALL * (1 if kind in (*_SOFT_FLOAT, *evaluate.COMPARISONS) else 4) + rounding
        if kind in evaluate.DIVISIONS and words == 2:
            self.once |= {("divide", source, part): _WIDE_DIVISION for part in ("quotient", "remainder")}
            self.once["library helpers"] = _LIBRARY_HELPERS
        narrowing = 2 * INSTRUCTION if result != "bool" and numpy_dtype(result).itemsize < 4 else 0
        return (1 if words == 1 else 4) * _INTEGER.get(kind, INSTRUCTION) + narrowing

    def _need_floats(self, dtype: str, *kinds: Hashable) -> None:
        factor = _WIDE_FLOAT_FACTOR if dtype == "float64" else 1
        self.once |= {(kind, factor): factor * size for kind, size in _SOFT_FLOAT.items() if kind in kinds}
        self.once["library helpers"] = _LIBRARY_HELPERS

    def _need_tensor(self, memory: Buffer, method: str, size: int) -> None:
        if nodes.scope_of(memory) == TENSOR:
            self.once[method, _type_of(memory)] = size

    def _element(self, memory: Buffer, index: list[Expr]) -> int:
        dynamic = _DYNAMIC_SHAPE if any(nodes.as_int(extent) is None for extent in list(memory.shape)[1:]) else 0
        return _ELEMENT.get(nodes.scope_of(memory), 4 * INSTRUCTION) + dynamic + sum(map(self.expr, index))

    def subroutine(self, subroutine: Subroutine) -> int:
        declarations = sum(_DECLARATION.get(nodes.scope_of(memory), 0) for memory in subroutine.memories)
        self.once["transfers"] = _TRANSFERS
        return _FRAME + declarations + self._body(subroutine.func.body)

    def _body(self, body: Stmt) -> int:
        return sum(self._statement(s) + sum(map(self._body, nodes.bodies(s))) for s in nodes.statements(body))

    def _statement(self, stmt: Stmt) -> int:
        if nodes.op_name(stmt) == SETTLE:
            self._need_tensor(stmt.value.args[0], "settle", _TENSOR_SETTLE)
            return _LIBRARY_CALL
        if args := ops.COPY.match(stmt) or ops.FILL.match(stmt):
            parts = [args[role] for role in ("dst", "src") if role in args]
            self.once[tuple(_type_of(part.source) for part in parts)] = _COPY if "src" in args else _FILL
            for part in parts:
                self._need_tensor(part.source, "write" if part is parts[0] else "read part", _TENSOR_WRITE)
                self._need_tensor(part.source, "settle", _TENSOR_SETTLE)
            indices = [index for part in parts for index in nodes.starts_of(part)] + nodes.extents_of(parts[0])
            return _RECTANGLE + sum(map(self.expr, indices))
        if isinstance(stmt, tirx.BufferStore) and is_memory(stmt.buffer):
            self._need_tensor(stmt.buffer, "set", _TENSOR_WRITE)
            return self._element(stmt.buffer, list(stmt.indices)) + self.expr(stmt.value)
        return 0 if nodes.op_name(stmt) == SPEND else self.header(stmt)

    def header(self, stmt: Stmt) -> int:
        """Of a statement that is no call, without its bodies."""
        if isinstance(stmt, tirx.For):
            entry = _BRANCH if nodes.as_int(stmt.extent) is None else 0
            return _LOOP + entry + self.expr(stmt.min) + self.expr(stmt.extent)
        if isinstance(stmt, tirx.While):
            return _LOOP + 2 * self.expr(stmt.condition)
        if isinstance(stmt, tirx.IfThenElse):
            return _BRANCH + self.expr(stmt.condition)
        return INSTRUCTION + (self.expr(stmt.value) if isinstance(stmt, tirx.Bind | tirx.BufferStore) else 0)


def _type_of(memory: Buffer) -> tuple[Hashable, ...]:
    """Equal where memories have one C++ type. Two tensors may differ in theirs by where they lie."""
    if nodes.scope_of(memory) == TENSOR:
        return (str(memory.name),)
    return nodes.scope_of(memory), nodes.dtype_of(memory), *map(int, list(memory.shape)[1:])
