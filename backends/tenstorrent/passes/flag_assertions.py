"""Makes a failed assertion leave a mark in a tensor, since a core has no other way to tell the host.

Needs kernel IR. The tensor becomes the last parameter, and `ASSERTIONS` has the error's text for each of its elements.
"""

from tvm import tirx

from tilelang.errors import located
from tilelang.ir import nodes
from tilelang.ir.interpreter import assertion_message
from tilelang.ir.nodes import Module, PrimFunc
from tilelang.transform.probes import places, replaced

ASSERTIONS = "tt.assertions"  # function attribute
FLAGS = "failed assertions"
FLAG_DTYPE = "bfloat16"  # a wider tensor would change how exactly the kernel computes


@nodes.function_pass
def flag_assertions(func: PrimFunc, _mod: Module) -> PrimFunc:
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
    return replaced(func, changes, [flags]).with_attr(ASSERTIONS, texts)
