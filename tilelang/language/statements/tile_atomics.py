"""Chooses the thread that makes each update of a shaped atomic whose source is a thread's own buffer.

Shaped operands count once for each block, so the threads that get there take the elements in turn, as on a GPU. Where
the destination differs between threads, each updates its own. Which of the two holds is known when the launch ends.
"""

import numpy as np
from tvm import tirx

from ...errors import CompileError
from ...ir import indices, nodes, threads
from ...ir.definitions import Definitions
from ...ir.evaluate import Evaluator
from ...ir.nodes import Expr, Stmt, Var

_TURN = "tl.turn"  # (the element's number, the indices of the destination's corner) -> whether it is this thread's
nodes.register_op(_TURN, has_effects=False)


def is_own_turn(number: Expr, corner: tuple[Expr, ...]) -> Expr:
    return nodes.call(_TURN, [number, *corner], "bool")


def with_turns(body: Stmt, thread: Var | None, count: int) -> Stmt:
    if thread is None or not threads.calls(body, _TURN):
        return body
    varying, definitions = threads.varying_values(body), Definitions(body, kept=[thread])
    everyone = Evaluator({thread: np.arange(count)})

    def narrowed(arriving: np.ndarray | None, condition: Expr) -> np.ndarray | None:
        """Which threads go on past a condition, or None if only a run can tell."""
        for part in indices.conjuncts(condition):
            if arriving is not None and nodes.mentions(part, varying):
                test = definitions.expand(part)
                is_static = set(nodes.find(test, Var)) == {thread} and not threads.calls(test, *threads.COLLECTIVES)
                arriving = arriving & everyone.value(test, np.False_) if is_static else None
        return arriving

    def turn(stmt: Stmt, arriving: np.ndarray | None) -> Stmt:
        number, *corner = stmt.condition.args
        if nodes.mentions(corner, varying):
            return stmt.then_case
        if arriving is None:
            raise CompileError(
                "a shaped atomic counts once for the block, but which threads get here is known only at run time",
                stmt.span,
                "for each thread to make its own updates, loop over the elements",
            )
        first = int(arriving.argmax())
        run = max(int(np.append(arriving[first:], False).argmin()), 1)
        return tirx.IfThenElse(tirx.EQ(thread, first + number % run), stmt.then_case, None, stmt.span)

    def visit(body: Stmt, arriving: np.ndarray | None) -> Stmt:
        parts = []
        for stmt in nodes.statements(body):
            if not isinstance(stmt, tirx.IfThenElse):
                inside = None if nodes.bodies(stmt) and threads.diverges(stmt, varying) else arriving
                parts.append(nodes.with_bodies(stmt, [visit(inner, inside) for inner in nodes.bodies(stmt)]))
            elif nodes.op_name(stmt.condition) == _TURN:
                parts.append(turn(stmt, arriving))
            else:
                sides = zip(nodes.bodies(stmt), (stmt.condition, tirx.Not(stmt.condition)), strict=True)
                parts.append(nodes.with_bodies(stmt, [visit(arm, narrowed(arriving, test)) for arm, test in sides]))
        return nodes.seq(parts)

    return visit(body, np.ones(count, bool))
