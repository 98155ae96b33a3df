"""The passes that put each launch to the static verifiers. What those cannot decide, the simulator checks.

They need the three kernels, with their calls in their final order.
"""

from tilelang.ir import nodes
from tilelang.ir.nodes import Module

from ...ir.program import Program
from ...ir.verify import kernels, pipes


@nodes.module_pass
def verify_kernels(mod: Module) -> Module:
    """Checks the device programs' queues, DST sections, inits, formats and barriers."""
    program = Program(mod)
    for launch in program.launches:
        kernels.verify(launch, program.tensix)
    return mod


@nodes.module_pass
def verify_pipes(mod: Module) -> Module:
    """Plays the kernels' waits and signals across cores, to check pipes, combines and reading ahead."""
    for launch in Program(mod).launches:
        pipes.verify(launch)
    return mod
