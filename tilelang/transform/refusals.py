"""A pass with which a backend refuses, at the author's line, the parts of tile IR that it cannot lower."""

from collections.abc import Callable
from typing import TypeAlias

import tvm

from ..errors import CompileError
from ..ir import nodes, tile
from ..ir.nodes import Module, PrimFunc, Stmt

# Of a statement that has the feature: what cannot be done, and what to write instead.
Feature: TypeAlias = Callable[[Stmt], tuple[str, str] | None]


def atomic_stores(stmt: Stmt) -> tuple[str, str] | None:
    if isinstance(op := tile.parse(stmt), tile.Store) and op.combine:
        return "an atomic update", "write each block's part to a row of its own, and combine them in a second launch"
    return None


def scalar_code(stmt: Stmt) -> tuple[str, str] | None:
    op = tile.parse(stmt)
    return (op.reason, op.hint) if isinstance(op, tile.ScalarCode) else None


def fetches(stmt: Stmt) -> tuple[str, str] | None:
    if tile.fetched(stmt) is None:
        return None
    hint = "compute it from block indices, loop indices, sizes and integer arguments"
    return "an offset, trip count or branch that depends on data", hint


def refuse(target: str, *features: Feature) -> tvm.transform.Pass:
    def check(body: Stmt) -> None:
        for stmt in nodes.statements(body):
            for feature in features:
                if found := feature(stmt):
                    raise CompileError(f"{target} does not support {found[0]}", stmt.span, found[1])
            for inner in nodes.bodies(stmt):
                check(inner)

    def refuse_unsupported(func: PrimFunc, _mod: Module) -> PrimFunc:
        """Refuses the parts of tile IR that the target cannot lower."""
        check(func.body)
        return func

    return nodes.function_pass(refuse_unsupported)
