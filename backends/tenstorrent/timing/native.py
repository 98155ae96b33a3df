"""Compiles a method that is plain integer Python into machine code, by way of TIR and TVM's LLVM.

The method may use `if`, `while`, `for` over a `range`, `break`, `min` and `max`, integer constants of its module,
attributes that are integers or flat int64 arrays, and other such methods, which return only in their last statement.
Assigning to an integer attribute does not outlast the call. Nothing checks an index.
TVMScript could say the same, but takes seconds to parse it, and could not also be run and type-checked as Python.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
import tvm
from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Buffer, Expr, Stmt

_OPERATORS: dict[type, Callable[[Expr, Expr], Expr]] = {
    ast.Add: tirx.Add, ast.Sub: tirx.Sub, ast.Mult: tirx.Mul, ast.FloorDiv: tirx.FloorDiv, ast.Mod: tirx.FloorMod,
    ast.BitAnd: tirx.BitwiseAnd, ast.BitOr: tirx.BitwiseOr, ast.BitXor: tirx.BitwiseXor,
    ast.LShift: tirx.LShift, ast.RShift: tirx.RShift, ast.And: tirx.And, ast.Or: tirx.Or,
    ast.Eq: tirx.EQ, ast.NotEq: tirx.NE, ast.Lt: tirx.LT, ast.LtE: tirx.LE, ast.Gt: tirx.GT, ast.GtE: tirx.GE,
}  # fmt: skip
_EXTREMES = {"min": tirx.Min, "max": tirx.Max}
_LEFT_TO_LLVM = ["tirx.StmtSimplify", "tirx.CommonSubexprElim", "tirx.NarrowDataType"]


def run_natively(instance: Any, method: str) -> None:
    """Does what calling the method would. Both sides of `and`, `or` and `a if b else c` are always evaluated."""
    function, arrays, integers = _compile(instance.__class__, method)
    held = [getattr(instance, name) for name in arrays]
    assert all(array.dtype == np.int64 and array.flags.c_contiguous for array in held)
    function(
        np.array([*(array.ctypes.data for array in held), *(getattr(instance, name) for name in integers)], np.int64)
    )


def has_compiled() -> bool:
    return _compile.cache_info().currsize > 0


@cache
def _compile(owner: type, method: str) -> tuple[Callable[..., None], list[str], list[str]]:
    """The function takes one table of addresses and values: TVM's checks on each argument are slow to compile."""
    translator = _Translator(owner)
    translator.inline(method, [])
    arrays, integers = translator.arrays, translator.integers
    table = nodes.buffer("table", [len(arrays) + len(integers)], "int64", data_alignment=8)
    prologue = [tirx.AllocBuffer(variable) for variable in translator.variables]
    for place, array in enumerate(arrays.values()):
        prologue.append(tirx.DeclBuffer(array, data=tirx.reinterpret(array.data.ty, nodes.load(table, [place]))))
    for place, integer in enumerate(integers.values(), len(arrays)):
        prologue.append(nodes.store(integer, [0], nodes.load(table, [place])))
    func = tirx.PrimFunc([table], nodes.seq([*prologue, *translator.body])).with_attr("global_symbol", method)
    with tvm.transform.PassContext(disabled_pass=_LEFT_TO_LLVM):
        library = tvm.compile(func, "llvm", tir_pipeline="tirx")
    return library.jit()[method], list(arrays), list(integers)


@cache
def _definition(owner: type, method: str) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(getattr(owner, method)))).body[0]


class _Translator:
    def __init__(self, owner: type) -> None:
        self.owner = owner
        self.arrays: dict[str, Buffer] = {}
        self.integers: dict[str, Buffer] = {}
        self.variables: list[Buffer] = []
        self.body: list[Stmt] = []
        self.scope: dict[str, Buffer] = {}
        self.constants: dict[str, Any] = {}

    def inline(self, method: str, arguments: list[Expr]) -> Expr | None:
        definition, outer = _definition(self.owner, method), (self.scope, self.constants)
        self.scope, self.constants = {}, getattr(self.owner, method).__globals__
        for parameter, value in zip(definition.args.args[1:], arguments, strict=True):
            self.assign(ast.Name(parameter.arg), value)
        *statements, last = definition.body
        self.body.append(self.block(statements if isinstance(last, ast.Return) else definition.body))
        result = self.hold(self.integer(last.value)) if isinstance(last, ast.Return) else None
        self.scope, self.constants = outer
        return result

    def variable(self, name: str) -> Buffer:
        self.variables.append(nodes.buffer(name, [1], "int64", nodes.LOCAL))
        return self.variables[-1]

    def hold(self, value: Expr) -> Expr:
        self.body.append(nodes.store(held := self.variable("held"), [0], value))
        return nodes.load(held, [0])

    def place(self, node: Any) -> tuple[Buffer, list[Expr | int]]:
        if isinstance(node, ast.Subscript):
            name = node.value.attr  # type: ignore[attr-defined]
            if name not in self.arrays:
                self.arrays[name] = nodes.buffer(name, [nodes.const(2**40, "int64")], "int64", data_alignment=8)
            return self.arrays[name], [self.integer(node.slice)]
        known, name = (self.integers, node.attr) if isinstance(node, ast.Attribute) else (self.scope, node.id)
        if name not in known:
            known[name] = self.variable(name)
        return known[name], [0]

    def assign(self, target: Any, value: Expr) -> None:
        buffer, indices = self.place(target)
        self.body.append(nodes.store(buffer, indices, value))

    def block(self, statements: list[ast.stmt]) -> Stmt:
        outer, self.body = self.body, []
        for statement in statements:
            self.statement(statement)
        inner, self.body = self.body, outer
        return tirx.stmt_seq(*inner) if inner else tirx.Evaluate(0)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                for target, held in zip(targets, [self.hold(self.integer(v)) for v in values], strict=True):
                    self.assign(target, held)
            case ast.Assign(targets=[target], value=value):
                self.assign(target, self.integer(value))
            case ast.AugAssign(target=target, op=op, value=value):
                self.assign(target, self.integer(ast.BinOp(target, op, value)))
            case ast.If(test=test, body=body, orelse=orelse):
                condition = self.condition(test)
                self.body.append(tirx.IfThenElse(condition, self.block(body), self.block(orelse) if orelse else None))
            case ast.While(test=test, body=body):
                self.body.append(tirx.While(self.condition(test), self.block(body)))
            case ast.For(target=target, iter=ast.Call(args=[*start, stop]), body=body):
                self.assign(target, self.integer(start[0]) - 1 if start else nodes.const(-1, "int64"))
                last = self.hold(self.integer(stop) - 1)
                step = ast.AugAssign(target, ast.Add(), ast.Constant(1))  # type: ignore[arg-type]
                self.body.append(tirx.While(self.integer(target) < last, self.block([step, *body])))
            case ast.Break():
                self.body.append(tirx.Evaluate(tirx.break_loop()))
            case ast.Expr(value=value):
                if not isinstance(value, ast.Constant):
                    self.expression(value)
            case _:
                raise NotImplementedError(ast.unparse(node))

    def integer(self, node: Any) -> Expr:
        return nodes.cast(self.expression(node), "int64")

    def condition(self, node: Any) -> Expr:
        value = self.expression(node)
        return value if nodes.dtype_of(value) == "bool" else tirx.NE(value, nodes.const(0, "int64"))

    def expression(self, node: Any) -> Any:
        match node:
            case ast.Constant(value=int(value)):
                return nodes.const(value, "int64")
            case ast.Name(id=name) if name not in self.scope:
                return nodes.const(self.constants[name], "int64")
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return nodes.load(*self.place(node))
            case ast.Compare(left=a, ops=[ast.In()], comparators=[ast.Tuple(elts=options)]):
                return reduce(tirx.Or, (tirx.EQ(self.integer(a), self.integer(option)) for option in options))
            case ast.BinOp(left=a, op=op, right=b) | ast.Compare(left=a, ops=[op], comparators=[b]):
                return _OPERATORS[type(op)](self.integer(a), self.integer(b))
            case ast.BoolOp(op=op, values=values):
                return reduce(_OPERATORS[type(op)], map(self.condition, values))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return tirx.Not(self.condition(operand))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self.integer(operand)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return tirx.Select(self.condition(test), self.integer(body), self.integer(orelse))
            case ast.Call(func=ast.Name(id=name), args=args):
                return reduce(_EXTREMES[name], map(self.integer, args))
            case ast.Call(func=ast.Attribute(attr=method), args=args):
                return self.inline(method, [self.integer(argument) for argument in args])
        raise NotImplementedError(ast.unparse(node))


def integers(size: int, value: int = 0) -> np.ndarray:
    return np.full(max(size, 1), value, np.int64) if value else np.zeros(max(size, 1), np.int64)
