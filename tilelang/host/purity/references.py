"""The names that a function takes from outside itself, each with the attributes that it reads from them."""

import ast
import dis
import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import NamedTuple

from ...errors import CompileError
from ...language.tracer.source import cached_per_code, find_definition, parameters_of, unquoted

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_CELL_LOADS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")


class Use(NamedTuple):
    """`np.random.rand` is a use of `np`, with the attributes `random` and `rand`."""

    attributes: tuple[str, ...]
    is_declaration: bool = False  # it is in an annotation, and neither called nor passed to a call


@dataclass
class References:
    globals: dict[str, set[Use]] = field(default_factory=dict)
    cells: dict[int, set[Use]] = field(default_factory=dict)  # by position in the closure
    imports: set[str] = field(default_factory=set)  # a relative one starts with a dot


@cached_per_code
def references(func: FunctionType) -> References:
    found, free = References(), func.__code__.co_freevars

    def note(name: str, use: Use, is_cell: bool) -> None:
        if not is_cell:
            found.globals.setdefault(name, set()).add(use)
        elif name in free:
            found.cells.setdefault(free.index(name), set()).add(use)

    for code in _codes(func.__code__):
        steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps):
            if step.opname in _GLOBAL_LOADS + _CELL_LOADS:
                following = (steps[later] for later in range(at + 1, len(steps)))
                reads = itertools.takewhile(lambda each: each.opname in ("LOAD_ATTR", "LOAD_METHOD"), following)
                note(step.argval, Use(tuple(each.argval for each in reads)), step.opname in _CELL_LOADS)
            elif step.opname == "IMPORT_NAME":
                level, binds_package = steps[at - 2].argval, steps[at + 1].opname != "IMPORT_FROM"
                found.imports.add("." * level + (step.argval.partition(".")[0] if binds_package else step.argval))
    with suppress(CompileError):  # without source it cannot be traced, so its annotations do not matter
        for name, use in _uses_in_annotations(func):
            note(name, use, name in free)
    return found


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _uses_in_annotations(func: FunctionType) -> Iterator[tuple[str, Use]]:
    """Few annotations are compiled, and the tracer evaluates the rest."""
    definition = find_definition(func)
    evaluated = [each for each in parameters_of(definition.node) if type(func.__annotations__.get(each.arg)) is not str]
    for node in ast.walk(definition.node):
        if isinstance(node, ast.arg | ast.AnnAssign) and node.annotation and node not in evaluated:
            uses = _uses_in(unquoted(node.annotation), is_declaration=True)
            yield from ((name, use) for name, use in uses if name in definition.annotation_names)


def _uses_in(node: ast.AST, is_declaration: bool) -> Iterator[tuple[str, Use]]:
    attributes: tuple[str, ...] = ()
    while isinstance(node, ast.Attribute):
        attributes = node.attr, *attributes
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id, Use(attributes, is_declaration)
    for child in ast.iter_child_nodes(node):
        yield from _uses_in(child, is_declaration and not isinstance(node, ast.Call))
