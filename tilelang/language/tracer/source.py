"""Finds a function's definition in its file, and the values of the names that it takes from around it."""

import ast
import inspect
import linecache
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import CodeType, FrameType, FunctionType
from typing import Any, TypeVar

from tvm import ir

from ...errors import CompileError
from ...ir.nodes import Span

_Result = TypeVar("_Result")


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

    @cached_property
    def annotation_names(self) -> set[str]:
        """The outside names that annotations use. The code may lack them, as few annotations are compiled."""
        everywhere = (node for node in ast.walk(self.node) if isinstance(node, ast.arg | ast.AnnAssign))
        return _names_in(everywhere) - local_names(self.node) | _names_in(parameters_of(self.node))

    @cached_property
    def enclosing_names(self) -> set[str]:
        return {name for function in self.enclosing for name in local_names(function)}


_REMEMBERED_FRAMES: ContextVar[tuple[FrameType, ...]] = ContextVar("remembered_frames", default=())


class Surroundings:
    """The locals of enclosing functions that only annotations use, which Python leaves out of a closure.

    Make it while those functions are running: it keeps their frames, and so sees later assignments too.
    """

    def __init__(self, func: FunctionType) -> None:
        definition = find_definition(func)
        self.names = definition.annotation_names & definition.enclosing_names - {*func.__code__.co_freevars}
        self._frames: list[FrameType] = []  # innermost first
        candidates = [*_running_frames(), *_REMEMBERED_FRAMES.get()] if self.names else []
        for function in definition.enclosing:
            in_file = (frame for frame in candidates if frame.f_code.co_filename == definition.path)
            self._frames += [frame for frame in in_file if _defines(function, frame.f_code)][:1]

    def values(self) -> dict[str, Any]:
        scopes = [frame.f_locals for frame in reversed(self._frames)]
        return {name: scope[name] for scope in scopes for name in self.names if name in scope}

    @contextmanager
    def remembered(self) -> Iterator[None]:
        """Lets functions that are defined meanwhile see these frames, although they have returned."""
        token = _REMEMBERED_FRAMES.set((*self._frames, *_REMEMBERED_FRAMES.get()))
        try:
            yield
        finally:
            _REMEMBERED_FRAMES.reset(token)


def _running_frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def cached_per_code(compute: Callable[[FunctionType], _Result]) -> Callable[[FunctionType], _Result]:
    """Goes by the identity of a function's code, since equal code objects may differ in annotations."""
    results: dict[int, _Result] = {}

    def cached(func: FunctionType) -> _Result:
        key = id(func.__code__)
        if key not in results:
            results[key] = compute(func)
            weakref.finalize(func.__code__, results.pop, key, None)
        return results[key]

    return cached


@cached_per_code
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


def _names_in(annotated: Iterable[ast.arg | ast.AnnAssign]) -> set[str]:
    annotations = [unquoted(node.annotation) for node in annotated if node.annotation]
    return {node.id for each in annotations for node in ast.walk(each) if isinstance(node, ast.Name)}


def _defines(function: ast.FunctionDef, code: CodeType) -> bool:
    first_line = min([function.lineno, *(decorator.lineno for decorator in function.decorator_list)])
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
        pending += [(child, enclosing) for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return found
