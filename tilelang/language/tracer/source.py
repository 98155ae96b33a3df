"""Finds a function's definition in its file, and the values of the names that it takes from around it."""

import ast
import inspect
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from tvm import ir

from ...errors import CompileError
from ...ir.nodes import Span


@dataclass(frozen=True, eq=False)
class Definition:
    """A `def` statement. The nodes are shared, so copy them before changing them."""

    node: ast.FunctionDef
    enclosing: tuple[ast.FunctionDef, ...]  # innermost first
    path: str
    lines: tuple[str, ...]

    def span(self, first: Any, last: Any = None) -> Span:
        """From the start of one node to the end of another."""
        last = last or first
        columns = (
            self._column(first.lineno, first.col_offset),
            self._column(last.end_lineno, last.end_col_offset),
        )
        return ir.Span(ir.SourceName(self.path), first.lineno, last.end_lineno, *columns)

    def _column(self, line: int, byte_offset: int) -> int:
        return len(self.lines[line - 1].encode()[:byte_offset].decode()) + 1

    def names_in_annotations(self) -> set[str]:
        """Locals of enclosing functions that annotations use. Python may not have put them in the closure."""
        used = {
            name.id
            for node in ast.walk(self.node)
            if isinstance(node, ast.arg | ast.AnnAssign) and node.annotation
            for name in ast.walk(unquoted(node.annotation))
            if isinstance(name, ast.Name)
        }
        return {name for function in self.enclosing for name in local_names(function) if name in used}

    def enclosing_values(self, names: set[str]) -> dict[str, Any]:
        """What `names` hold in those of the enclosing functions that are still running."""
        running: dict[ast.FunctionDef, dict[str, Any]] = {}
        frame = inspect.currentframe() if names else None
        while frame is not None:
            for function in self.enclosing:
                if frame.f_code.co_filename == self.path and _defines(function, frame.f_code):
                    running.setdefault(function, frame.f_locals)
            frame = frame.f_back
        scopes = [running[function] for function in reversed(self.enclosing) if function in running]
        return {name: scope[name] for scope in scopes for name in names if name in scope}


def find_definition(func: FunctionType) -> Definition:
    code = func.__code__
    linecache.checkcache(code.co_filename)
    lines = tuple(linecache.getlines(code.co_filename, func.__globals__))
    for node, enclosing in _functions_in("".join(lines)):
        if _defines(node, code):
            return Definition(node, enclosing, code.co_filename, lines)
    raise CompileError(
        f"cannot read the source of `{code.co_name}`, which tracing needs",
        ir.Span(ir.SourceName(code.co_filename), code.co_firstlineno, code.co_firstlineno, 1, 1),
        "define it with `def` in a file or a notebook cell, and import the file again if it has changed",
    )


def unquoted(annotation: ast.expr) -> ast.expr:
    """The expression inside an annotation that is written as a string."""
    if not (isinstance(annotation, ast.Constant) and isinstance(annotation.value, str)):
        return annotation
    try:
        inner = ast.parse(annotation.value, mode="eval").body
    except SyntaxError:
        return annotation
    for node in ast.walk(inner):
        ast.copy_location(node, annotation)
    return inner


def parameters_of(function: ast.FunctionDef) -> list[ast.arg]:
    given = function.args
    every = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    return [parameter for parameter in every if parameter]


def own_nodes(root: ast.AST) -> Iterator[ast.AST]:
    """The nodes under `root`, without the insides of nested scopes."""
    for node in ast.iter_child_nodes(root):
        yield node
        if not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Lambda | ast.comprehension):
            yield from own_nodes(node)


def local_names(function: ast.FunctionDef) -> set[str]:
    names = {parameter.arg for parameter in parameters_of(function)}
    for node in own_nodes(function):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return names


def _defines(function: ast.FunctionDef, code: CodeType) -> bool:
    first_line = min(node.lineno for node in (function, *function.decorator_list))
    return function.name == code.co_name and first_line <= code.co_firstlineno <= function.lineno


@lru_cache(maxsize=16)
def _functions_in(text: str) -> list[tuple[ast.FunctionDef, tuple[ast.FunctionDef, ...]]]:
    try:
        pending: list[tuple[ast.AST, tuple[ast.FunctionDef, ...]]] = [(ast.parse(text), ())]
    except SyntaxError:
        return []
    found = []
    while pending:
        node, enclosing = pending.pop()
        if isinstance(node, ast.FunctionDef):
            found.append((node, enclosing))
            enclosing = (node, *enclosing)
        pending += [
            (child, enclosing) for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)
        ]
    return found
