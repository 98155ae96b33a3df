"""Reads a method that is plain integer Python as kernel IR, which the cpu target then compiles.

So one source is both interpreted, which starts at once, and compiled, which takes seconds and then runs fast.
The method may use `if`, `while`, `for` over a `range`, `break`, `min` and `max`, and integer constants of its module.
It may read attributes that are integers, and index those that are flat int64 arrays. It may call other such methods
and functions, which return only in their last statement.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
from tvm import tirx

from tilelang.codegen.cpu.hot_loop import compile_hot_loop
from tilelang.ir import accesses, nodes
from tilelang.ir.nodes import Buffer, Expr, Stmt, Var
from tilelang.targets.backend import Arguments, Executable

_OPERATORS: dict[type, Callable[[Expr, Expr], Expr]] = {
    ast.Add: tirx.Add, ast.Sub: tirx.Sub, ast.Mult: tirx.Mul, ast.FloorDiv: tirx.FloorDiv, ast.Mod: tirx.FloorMod,
    ast.BitAnd: tirx.BitwiseAnd, ast.BitOr: tirx.BitwiseOr, ast.BitXor: tirx.BitwiseXor,
    ast.LShift: tirx.LShift, ast.RShift: tirx.RShift, ast.And: tirx.And, ast.Or: tirx.Or,
    ast.Eq: tirx.EQ, ast.NotEq: tirx.NE, ast.Lt: tirx.LT, ast.LtE: tirx.LE, ast.Gt: tirx.GT, ast.GtE: tirx.GE,
}  # fmt: skip
# Every array is declared this long, and every index is masked to fit. The cpu target then adds no test of an index,
# which would double the time to compile.
_LENGTH = 1 << 40
_EXTREMES = {"min": tirx.Min, "max": tirx.Max}


def run_compiled(instance: Any, method: str) -> None:
    """Does what calling the method would, but both sides of `a if b else c` are evaluated."""
    executable, array_names, integer_names = _compile(instance.__class__, method)
    arrays = {name: getattr(instance, name) for name in array_names}
    assert all(array.dtype == np.int64 and array.flags.c_contiguous for array in arrays.values())
    scalars: dict[str, int | float] = {name: int(getattr(instance, name)) for name in integer_names}
    executable.run(Arguments(arrays, scalars, frozenset()))


def has_compiled() -> bool:
    return _compile.cache_info().currsize > 0


@cache
def _compile(owner: type, method: str) -> tuple[Executable, list[str], list[str]]:
    translator = _Translator(owner)
    translator.inline(getattr(owner, method), [])
    arrays, integers = translator.arrays, translator.integers
    body = nodes.seq([*map(tirx.AllocBuffer, translator.variables), *translator.body])
    return compile_hot_loop(method, [*arrays.values(), *integers.values()], body), list(arrays), list(integers)


@cache
def _definition(function: Callable[..., Any]) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]


@cache
def _assigned(function: Callable[..., Any]) -> set[str]:
    names = (node for node in ast.walk(_definition(function)) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _is_plain(value: Expr) -> bool:
    """Whether it costs nothing to read again, and no function that it is passed to can change it."""
    if isinstance(value, nodes.Load):
        return accesses.is_variable(value.source)
    return isinstance(value, Var | tirx.IntImm)


class _Translator:
    def __init__(self, owner: type) -> None:
        self.owner = owner
        self.arrays: dict[str, Buffer] = {}
        self.integers: dict[str, Var] = {}
        self.variables: list[Buffer] = []
        self.body: list[Stmt] = []
        self.scope: dict[str, Expr] = {}  # what each name stands for in the function that is being read
        self.globals: dict[str, Any] = {}

    def inline(self, function: Callable[..., Any], arguments: list[Expr]) -> Expr | None:
        definition, outer = _definition(function), (self.scope, self.globals)
        self.scope, self.globals = {}, function.__globals__
        parameters = [parameter.arg for parameter in definition.args.args if parameter.arg != "self"]
        for name, value in zip(parameters, arguments, strict=True):
            # Each variable lengthens the compilation, so a parameter has one only if it needs it.
            if name in _assigned(function) or not _is_plain(value):
                self.assign(ast.Name(name), value)
            else:
                self.scope[name] = value
        *statements, last = definition.body
        self.body.append(self.block(statements if isinstance(last, ast.Return) else definition.body))
        result = self.integer(last.value) if isinstance(last, ast.Return) else None
        if result is not None and not _is_plain(result):
            result = self.hold(result)
        self.scope, self.globals = outer
        return result

    def variable(self, name: str) -> Buffer:
        self.variables.append(nodes.buffer(name, [1], "int64", nodes.VARIABLE))
        return self.variables[-1]

    def hold(self, value: Expr) -> Expr:
        """The value as it is now."""
        self.body.append(nodes.store(held := self.variable("held"), [0], value))
        return nodes.load(held, [0])

    def place(self, node: Any) -> tuple[Buffer, list[Expr | int]]:
        if isinstance(node, ast.Subscript):
            name = node.value.attr  # type: ignore[attr-defined]
            if name not in self.arrays:
                self.arrays[name] = nodes.buffer(name, [nodes.const(_LENGTH, "int64")], "int64")
            return self.arrays[name], [tirx.BitwiseAnd(self.integer(node.slice), nodes.const(_LENGTH - 1, "int64"))]
        if node.id not in self.scope:
            self.scope[node.id] = nodes.load(self.variable(node.id), [0])
        return self.scope[node.id].source, [0]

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
                self.body.append(tirx.Break())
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
                return nodes.const(self.globals[name], "int64")
            case ast.Attribute(attr=name):
                return self.integers.setdefault(name, nodes.var(name, "int64"))
            case ast.Name(id=name):
                return self.scope[name]
            case ast.Subscript():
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
            case ast.Call(func=ast.Name(id=name), args=args) if name in _EXTREMES:
                return reduce(_EXTREMES[name], map(self.integer, args))
            case ast.Call(func=ast.Name(id=name), args=args):
                return self.inline(self.globals[name], [self.integer(argument) for argument in args])
            case ast.Call(func=ast.Attribute(attr=method), args=args):
                return self.inline(getattr(self.owner, method), [self.integer(argument) for argument in args])
        raise NotImplementedError(ast.unparse(node))
