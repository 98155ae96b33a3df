"""Makes the function return the number of the assertion that failed, or else 0.

Another thread or an outlined body cannot return from the function, so there a failure leaves its number, and stops.

Needs every assertion to be in place.
"""

from tvm import tirx

from ....ir import nodes
from ....ir.nodes import Buffer, Expr, Module, PrimFunc, Stmt
from ..calls import LOCK, STOP, THREADED, UNLOCK, is_outlined
from ..exprs import INDEX, as_index

FAILURES = "tl.cpu.failures"  # function attribute: the message of each number from 1 on


@nodes.function_pass
def number_failures(func: PrimFunc, _mod: Module) -> PrimFunc:
    numbers: dict[str, int] = {}

    def lower(body: Stmt, failure: Buffer | None, is_locked: bool) -> Stmt:
        out = []
        for stmt in nodes.statements(body):
            is_locked = {LOCK: True, UNLOCK: False}.get(nodes.op_name(stmt) or "", is_locked)
            if isinstance(stmt, tirx.AssertStmt):
                number = as_index(numbers.setdefault(str(stmt.message_parts[0].value), len(numbers) + 1))
                out.append(
                    tirx.IfThenElse(tirx.Not(stmt.condition), _leave(number, failure, is_locked), None, stmt.span)
                )
            elif _is_a_function(stmt) and nodes.find(stmt, tirx.AssertStmt):
                first = nodes.buffer("failure", (1,), INDEX, nodes.VARIABLE)
                out += [tirx.AllocBuffer(first), nodes.store(first, [0], as_index(0))]
                out.append(nodes.with_bodies(stmt, [lower(stmt.body, first, False)]))
                out.append(tirx.IfThenElse(first[0] > 0, _leave(first[0], failure, is_locked), None))
            else:
                out.append(nodes.with_bodies(stmt, [lower(inner, failure, is_locked) for inner in nodes.bodies(stmt)]))
        return nodes.seq(out)

    body = nodes.seq([lower(func.body, None, False), tirx.Return(as_index(0))])
    return nodes.with_body(func, body).with_attr(FAILURES, list(numbers))


def _is_a_function(stmt: Stmt) -> bool:
    return is_outlined(stmt) or (isinstance(stmt, tirx.For) and THREADED in stmt.annotations)


def _leave(number: Expr, failure: Buffer | None, is_locked: bool) -> Stmt:
    if failure is None:
        return tirx.Return(number)
    unlock = [nodes.call_stmt(UNLOCK, [])] if is_locked else []
    return nodes.seq([nodes.store(failure, [0], number), *unlock, nodes.call_stmt(STOP, [])])
