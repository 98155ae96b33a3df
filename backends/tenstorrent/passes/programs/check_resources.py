"""Refuses a launch that needs more semaphores, or a kernel that needs more run-time arguments, than a core has."""

from tilelang.errors import CompileError
from tilelang.ir.nodes import Module, PrimFunc
from tilelang.targets.description import query

from ...ir.calls.dataflow import ALARM_ARGUMENTS
from ...ir.program import launch_of
from ...ir.tensors import is_handle
from ...ir.types import KernelType
from ..common.kinds import kernel_pass


@kernel_pass
def check_resources(func: PrimFunc, mod: Module) -> PrimFunc:
    kind, semaphores, span = KernelType.of(func).kind, launch_of(func, mod).semaphores, func.span
    are_global = bool(query(mod, "options", "pipe_global_semaphores_only"))
    if not are_global and len(semaphores) > (most := query(mod, "semaphores")):
        lines = [f"this launch needs {len(semaphores)} semaphores, and a core has {most}:"]
        lines += [f"    {semaphore.name} ({semaphore.source})" for semaphore in semaphores]
        hint = "combine into fewer tensors in one launch, or keep semaphores in L1 with pipe_global_semaphores_only"
        raise CompileError("\n".join(lines), span, hint)
    tensors = sum(map(is_handle, func.params))
    words = {"the core's number": 1, "tensors": tensors, "sizes and scalars": len(func.params) - 1 - tensors}
    if launch_of(func, mod).has_guards and kind != "compute":
        words["the alarm"] = ALARM_ARGUMENTS
    if semaphores and kind != "compute":
        words |= {"semaphores": len(semaphores) if are_global else 0, "coordinates": sum(query(mod, "grid"))}
    if (total := sum(words.values())) > (most := query(mod, "runtime_arguments")):
        uses = ", ".join(f"{count} for {use}" for use, count in words.items() if count)
        raise CompileError(
            f"the {kind} kernel needs {total} run-time arguments, and may have {most}: {uses}",
            span,
            "pass the scalars in a tensor, or split the kernel into two launches",
        )
    return func
