"""Sends the word that a fetch gives to each other kernel that uses it, through a circular buffer for that pair.

Needs each call to be marked with its kernel. Afterwards a kernel binds every fetched word that it uses.
"""

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Stmt, Var

from ...ir.calls import queues, scalar
from ...ir.calls.row import KERNELS
from ...ir.tensix import Tensix
from ...ir.types import LaunchType
from ..common.kinds import launch_pass
from ..common.sections import fetched_word, in_kernel, kernel_body, kernel_of


@launch_pass
def share_fetches(func: PrimFunc, mod: Module) -> PrimFunc:
    if not LaunchType.of(func).subroutines:
        return func
    side = Tensix.of(mod).tile
    used = {kernel: set(nodes.find(kernel_body(func.body, kernel), Var)) for kernel in KERNELS}
    mailboxes: dict[str, Buffer] = {}

    def shared(section: Stmt) -> Stmt:
        owner, binding = kernel_of(section), nodes.statements(section.body)[-1:]
        if not owner or (word := fetched_word(section)) is None:
            return section
        parts, span = [section], section.span
        for kernel in (kernel for kernel in KERNELS if kernel != owner and word in used[kernel]):
            name = f"{owner}_to_{kernel}"
            box = mailboxes.setdefault(name, tile.new_value(name, (1, 1, side, side), "int32"))
            reserve, push, wait, pop = (
                row.stmt(box, 1, span=span) for row in (queues.RESERVE, queues.PUSH, queues.WAIT, queues.POP)
            )
            parts.append(in_kernel(owner, [reserve, scalar.SEND_WORD.stmt(box, span=span), push], span))
            parts.append(in_kernel(kernel, [wait, scalar.RECEIVE_WORD.stmt(box, span=span), pop, *binding], span))
        return nodes.seq(parts)

    return nodes.with_body(func, nodes.rewrite(func.body, tirx.AttrStmt, shared))
