"""Rewrites a function so that its statements call the methods of `hooks.Hooks`."""

import __future__

import ast
import copy
import itertools
from collections.abc import Iterable, Sequence
from types import CodeType, FunctionType
from typing import Any

from ...errors import CompileError
from ...ir.nodes import Span
from .source import (
    Definition,
    cached_per_code,
    find_definition,
    local_names,
    own_nodes,
    parameters_of,
    unquoted,
)

HOOKS = "__hooks__"


@cached_per_code
def rewrite(func: FunctionType) -> tuple[CodeType, list[Span]]:
    """The new function's code, and the spans that it refers to by number.

    Every parameter becomes a plain one. The closure gains `HOOKS`, and the names of `Surroundings`.
    """
    definition = find_definition(func)
    free_names = {*func.__code__.co_freevars, *definition.annotation_names & definition.enclosing_names}
    function = copy.deepcopy(definition.node)
    rewriter = _Rewriter(definition)
    function.body = rewriter.block(function.body)
    function.args = _arguments(parameter.arg for parameter in parameters_of(function))
    function.decorator_list, function.returns = [], None

    module: Any = ast.parse(f"def enclosing({', '.join([HOOKS, *free_names])}): global {function.name}")
    outer = module.body[0]
    outer.body = [function] if function.name in free_names else [*outer.body, function]
    flags = func.__code__.co_flags & __future__.annotations.compiler_flag
    try:
        code = compile(ast.fix_missing_locations(module), definition.path, "exec", flags, dont_inherit=True)
    except SyntaxError as error:
        message = f"cannot trace `{function.name}`: {error.msg}"
        raise CompileError(message, definition.span(definition.node), "move part of it into a macro") from None
    return _inner_code(_inner_code(code)), rewriter.spans


def _inner_code(code: CodeType) -> CodeType:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]


def _arguments(names: Iterable[str] = ()) -> ast.arguments:
    plain = [ast.arg(name) for name in names]
    return ast.arguments(posonlyargs=[], args=plain, kwonlyargs=[], kw_defaults=[], defaults=[])


def _load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _set(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _hook(method: str, *args: Any) -> ast.expr:
    values = [arg if isinstance(arg, ast.expr) else ast.Constant(arg) for arg in args]
    return ast.Call(ast.Attribute(_load(HOOKS), method, ast.Load()), values, [])


def _deferred(value: ast.expr) -> ast.expr:
    return ast.Lambda(_arguments(), value)


def _with(manager: ast.expr, target: ast.expr | None, body: list[ast.stmt]) -> ast.stmt:
    return ast.With([ast.withitem(manager, target)], body)


def _names_of(target: ast.expr | None) -> str | tuple[str, ...] | None:
    """What the user calls the variables of a loop or a launch."""
    if isinstance(target, ast.Tuple | ast.List) and not any(isinstance(e, ast.Starred) for e in target.elts):
        return tuple(part.id if isinstance(part, ast.Name) else "i" for part in target.elts)
    return target.id if isinstance(target, ast.Name) else None


class _Rewriter(ast.NodeTransformer):
    def __init__(self, definition: Definition) -> None:
        self.spans: list[Span] = []
        self._definition = definition
        self._locals = local_names(definition.node)
        self._parameters = {parameter.arg for parameter in parameters_of(definition.node)}
        self._temporaries = (f"__value{number}__" for number in itertools.count())
        for node in own_nodes(definition.node):
            if isinstance(node, ast.Yield | ast.YieldFrom):
                raise CompileError("a kernel or macro cannot be a generator", definition.span(node))

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for stmt in statements:
            self.spans.append(self._definition.span(stmt, _end_of_header(stmt)))
            mark = ast.Expr(_hook("at", len(self.spans) - 1))
            new = self.visit(stmt)
            result += [ast.copy_location(part, stmt) for part in (mark, *(new if isinstance(new, list) else [new]))]
        return result

    # Assignments

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        first = node.targets[0]
        if len(node.targets) == 1 and not isinstance(first, ast.Tuple | ast.List):
            return [self._assign(first, self.visit(node.value))]
        # Every value is held before any is stored, so that `a[i], a[j] = a[j], a[i]` swaps.
        leaves: list[tuple[ast.expr, str]] = []
        unpack = ast.Assign([self._pattern(target, leaves) for target in node.targets], self.visit(node.value))
        holds = [
            _set(held, _hook("hold", target.id if isinstance(target, ast.Name) else "value", _load(held)))
            for target, held in leaves
        ]
        return [unpack, *holds, *(self._assign(target, _load(held)) for target, held in leaves)]

    def _pattern(self, target: ast.expr, leaves: list[tuple[ast.expr, str]]) -> ast.expr:
        if isinstance(target, ast.Tuple | ast.List):
            return ast.Tuple([self._pattern(part, leaves) for part in target.elts], ast.Store())
        if isinstance(target, ast.Starred):
            return ast.Starred(self._pattern(target.value, leaves), ast.Store())
        leaves.append((target, next(self._temporaries)))
        return ast.Name(leaves[-1][1], ast.Store())

    def _assign(self, target: ast.expr, value: ast.expr) -> ast.stmt:
        if isinstance(target, ast.Name):
            return _set(target.id, _hook("assign", target.id, value, _deferred(_load(target.id))))
        return ast.Assign([self._place(target)], value)

    def _place(self, target: Any) -> Any:
        """An item or attribute that is assigned to."""
        self.generic_visit(target)
        target.value = _hook("container", target.value)
        return target

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt | list[ast.stmt]:
        if not isinstance(node.target, ast.Name):
            return ast.AugAssign(self._place(node.target), node.op, self.visit(node.value))
        held = next(self._temporaries)
        return [
            _set(held, self.visit(_load(node.target.id))),
            ast.AugAssign(ast.Name(held, ast.Store()), node.op, self.visit(node.value)),
            self._assign(node.target, _load(held)),
        ]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        annotation = _deferred(unquoted(node.annotation))
        if node.value is not None:
            return self._assign(node.target, _hook("annotated", self.visit(node.value), annotation))
        if isinstance(node.target, ast.Name) and node.target.id in self._parameters:
            return _set(node.target.id, _hook("declare", node.target.id, _load(node.target.id), annotation))
        return ast.Pass()

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        name = node.target.id
        node.value = _hook("assign", name, self.visit(node.value), _deferred(_load(name)))
        return node

    def _bound(self, target: ast.expr | None) -> list[ast.stmt]:
        names = [node for node in ast.walk(target) if isinstance(node, ast.Name)] if target else []
        return [ast.Expr(_hook("bind", n.id, _load(n.id))) for n in names if isinstance(n.ctx, ast.Store)]

    # Control flow

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        branch = next(self._temporaries)
        result = [_set(branch, _hook("branch", self.visit(node.test)))]
        for side, body in ((True, node.body), (False, node.orelse)):
            if body:
                leave = ast.Expr(_hook("leave_arm", _load(branch), side))
                result.append(ast.If(_hook("enter_arm", _load(branch), side), [*self.block(body), leave], []))
        return result

    def visit_For(self, node: ast.For) -> ast.stmt:
        iterable = self.visit(node.iter)
        if isinstance(iterable, ast.Call):
            iterable.func = _hook("loop_maker", iterable.func)
        manager = _hook("loop", iterable, _names_of(node.target), bool(node.orelse))
        return self._loop(manager, node.target, node)

    def visit_While(self, node: ast.While) -> ast.stmt:
        manager = _hook("while_loop", _deferred(self.visit(node.test)), bool(node.orelse))
        return self._loop(manager, ast.Name(next(self._temporaries), ast.Store()), node)

    def _loop(self, manager: ast.expr, target: ast.expr, node: ast.For | ast.While) -> ast.stmt:
        passes = next(self._temporaries)
        loop = ast.For(target, _load(passes), self._bound(target) + self.block(node.body), self.block(node.orelse))
        return _with(manager, ast.Name(passes, ast.Store()), [loop])

    def visit_With(self, node: ast.With) -> ast.stmt:
        managers = [(self.visit(item.context_expr), item.optional_vars) for item in node.items]
        body = self.block(node.body)
        for manager, target in reversed(managers):
            body = [_with(_hook("enter", manager, _names_of(target)), target, self._bound(target) + body)]
        return body[0]

    def visit_Break(self, node: ast.Break) -> ast.stmt:
        return ast.If(_hook("jump", "break"), [node], [])

    def visit_Continue(self, node: ast.Continue) -> ast.stmt:
        return ast.If(_hook("jump", "continue"), [node], [])

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        return ast.Return(_hook("returned", node.value and self.visit(node.value)))

    def visit_Raise(self, node: ast.Raise) -> list[ast.stmt]:
        return [ast.Expr(_hook("raising")), node]

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        message = self.visit(node.msg) if node.msg else ast.Constant(f"assert {ast.unparse(node.test)}")
        return ast.Expr(_hook("check", self.visit(node.test), _deferred(message)))

    def visit_Try(self, node: ast.Try) -> ast.stmt:
        node.body, node.orelse, node.finalbody = map(self.block, (node.body, node.orelse, node.finalbody))
        for handler in node.handlers:
            handler.body = self.block(handler.body)
        return node

    def visit_Match(self, node: ast.Match) -> ast.stmt:
        node.subject = self.visit(node.subject)
        for case in node.cases:
            case.body = self.block(case.body)
        return node

    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        return node  # plain Python, unless its own decorator traces it

    visit_ClassDef = visit_AsyncFunctionDef = visit_FunctionDef

    # Expressions

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if not isinstance(node.ctx, ast.Load):
            return node
        return _hook("read", node.id, node) if node.id in self._locals else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = node.func.id if isinstance(node.func, ast.Name) else None
        self.generic_visit(node)
        if name in ("min", "max"):
            node.func = _hook("extremum", node.func)
        elif name == "print":
            node.args = [_text(arg, node.func) if isinstance(arg, ast.JoinedStr) else arg for arg in node.args]
            node.func = _hook("printer", node.func)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _hook("negate", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        if _binds_a_name(*node.values[1:]):
            return node
        result = node.values[-1]
        for value in reversed(node.values[:-1]):
            result = _hook("connect", type(node.op).__name__.lower(), value, _deferred(result))
        return result

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        if _binds_a_name(node.body, node.orelse):
            return node
        return _hook("choose", node.test, _deferred(node.body), _deferred(node.orelse))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        is_simple = len(node.ops) == 1 and not isinstance(node.ops[0], ast.In | ast.NotIn)
        if is_simple or _binds_a_name(*node.comparators):
            return node
        relations = tuple(type(op).__name__ for op in node.ops)
        return _hook("compare", node.left, relations, *map(_deferred, node.comparators))


def _text(string: ast.JoinedStr, printer: ast.expr) -> ast.expr:
    """An f-string whose plain fields stay values, since they may be known only at run time."""

    def part(field: ast.expr) -> ast.expr:
        if isinstance(field, ast.FormattedValue):
            return field.value if field.conversion == -1 and not field.format_spec else ast.JoinedStr([field])
        return field

    return _hook("text", printer, *map(part, string.values))


def _binds_a_name(*values: ast.expr) -> bool:
    """Such an expression cannot move into a lambda, which would keep the name to itself."""
    return any(isinstance(node, ast.NamedExpr) for value in values for node in ast.walk(value))


def _end_of_header(stmt: ast.stmt) -> ast.AST:
    match stmt:
        case ast.If(test=last) | ast.While(test=last) | ast.For(iter=last):
            return last
        case ast.With(items=items):
            return items[-1].context_expr
    return stmt
