"""Makes a failed assertion leave a mark in a tensor, since a core has no other way to tell the host.

Needs kernel IR. The tensor becomes a parameter, and the program's type has the error's text for each of its elements.
An assertion outside the launches is the host's to check, and is dropped.
"""

from tvm import tirx

from tilelang.errors import located
from tilelang.ir import nodes
from tilelang.ir.interpreter import assertion_message
from tilelang.ir.nodes import Module, PrimFunc, Stmt
from tilelang.ir.signature import scalar_vars
from tilelang.transform.probes import places, replaced

from ...ir.types import FLAG_DTYPE, FLAGS, ProgramType


def preconditions(func: PrimFunc) -> list[Stmt]:
    """The assertions outside the launches that read only scalars and sizes."""
    outside = (stmt for stmt in nodes.statements(func.body) if isinstance(stmt, tirx.AssertStmt))
    return [stmt for stmt in outside if set(nodes.find(stmt.condition, nodes.Var)) <= set(scalar_vars(func))]


@nodes.function_pass
def flag_assertions(func: PrimFunc, _mod: Module) -> PrimFunc:
    if dropped := set(preconditions(func)):
        kept = (stmt for stmt in nodes.statements(func.body) if stmt not in dropped)
        func = ProgramType.update(nodes.with_body(func, nodes.seq(kept)), has_preconditions=True)
    found = [place for place in places(func) if isinstance(place.stmt, tirx.AssertStmt) and place.around]
    if not found:
        return func
    flags, changes = nodes.buffer(FLAGS, (len(found), 1, 1), FLAG_DTYPE), {}
    for number, place in enumerate(found):
        stmt = place.stmt
        mark = nodes.store(flags, [number, 0, 0], nodes.const(1, FLAG_DTYPE), stmt.span)
        text = "".join(str(part.value) for part in stmt.message_parts)
        failure = nodes.seq([mark, nodes.assertion(nodes.const(False, "bool"), text, stmt.span)])
        changes[place.path] = tirx.IfThenElse(tirx.Not(stmt.condition), failure, None, stmt.span)
    texts = [located(assertion_message(place.stmt), place.stmt.span) for place in found]
    return ProgramType.update(replaced(func, changes, [flags]), assertions=texts)
