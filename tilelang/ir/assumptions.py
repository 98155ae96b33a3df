"""`T.assume`, which is traced as an assertion. The host checks those that it can, and no target sees any."""

from tvm import tirx

from . import nodes
from .nodes import Expr, PrimFunc, Span, Stmt

MESSAGE = "this `T.assume` does not hold"


def assumption(condition: Expr, span: Span) -> Stmt:
    return nodes.assertion(condition, MESSAGE, span)


def assumptions_in(body: Stmt) -> list[Stmt]:
    return [stmt for stmt in nodes.find(body, tirx.AssertStmt) if _is_assumption(stmt)]


def without_assumptions(func: PrimFunc) -> PrimFunc:
    def without(body: Stmt) -> Stmt:
        kept = (stmt for stmt in nodes.statements(body) if not _is_assumption(stmt))
        return nodes.seq(nodes.with_bodies(stmt, [without(inner) for inner in nodes.bodies(stmt)]) for stmt in kept)

    return nodes.with_body(func, without(func.body)) if assumptions_in(func.body) else func


def _is_assumption(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.AssertStmt) and [str(part.value) for part in stmt.message_parts] == [MESSAGE]
