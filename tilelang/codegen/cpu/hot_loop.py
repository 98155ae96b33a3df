"""The one way in which a hot loop of the compiler's own becomes machine code: as a kernel for the cpu target."""

from collections.abc import Sequence

import tvm
from tvm import tirx

from ...ir import nodes
from ...ir.launch import Launch
from ...ir.nodes import Span, Stmt, Var
from ...targets.backend import Executable
from ...targets.description import attach
from .backend import BACKEND
from .lowering.guard_global_accesses import guard_global_accesses
from .lowering.insert_checks import insert_checks
from .lowering.poll_for_interrupts import DURATION, poll_for_interrupts

_PRECAUTIONS = (insert_checks, guard_global_accesses, poll_for_interrupts)


def compile_hot_loop(
    name: str, params: Sequence[Var], body: Stmt, span: Span | None = None, is_trusted: bool = False
) -> Executable:
    """`body` is kernel IR, which runs as one block of one thread.

    The callers of one that `is_trusted` see to it that each index is in bounds, and that each call is brief.
    """
    launch = Launch((nodes.var("block"),), (nodes.const(1),), (1,), body, span)
    func = tirx.PrimFunc(params, launch.to_stmt(), span=span).with_attr({"global_symbol": name, DURATION: "brief"})
    options = {option.name: option.default for option in BACKEND.options}
    mod = attach(tvm.IRModule({"main": func}), BACKEND.describe({}), options)
    for step in BACKEND.pipeline:
        if not (is_trusted and any(step is other for other in _PRECAUTIONS)):
            mod = step(mod)
    return BACKEND.load(mod, None)
