"""Refuses a launch that needs more semaphores, or a kernel that needs more run-time arguments, than a core has."""

from tilelang.errors import CompileError
from tilelang.ir import nodes
from tilelang.ir.nodes import Module, PrimFunc
from tilelang.targets.description import query

from ..common.sections import is_tensor_handle
from ..movement.semaphores import SEMAPHORES
from .split_kernels import KERNEL


@nodes.function_pass
def check_resources(func: PrimFunc, mod: Module) -> PrimFunc:
    if KERNEL not in func.attrs:
        return func
    semaphores, span = nodes.plain(func.attrs.get(SEMAPHORES, [])), func.span
    are_global = bool(query(mod, "options", "pipe_global_semaphores_only"))
    if not are_global and len(semaphores) > (most := query(mod, "semaphores")):
        lines = [f"this launch needs {len(semaphores)} semaphores, and a core has {most}:"]
        lines += [f"    {semaphore['name']} ({semaphore['source']})" for semaphore in semaphores]
        hint = "combine into fewer tensors in one launch, or keep semaphores in L1 with pipe_global_semaphores_only"
        raise CompileError("\n".join(lines), span, hint)
    tensors = sum(map(is_tensor_handle, func.params))
    words = {"the core's number": 1, "tensors": tensors, "sizes and scalars": len(func.params) - 1 - tensors}
    if semaphores and func.attrs[KERNEL] != "compute":
        words |= {"semaphores": len(semaphores) * are_global, "coordinates": sum(query(mod, "grid"))}
    if (total := sum(words.values())) > (most := query(mod, "runtime_arguments")):
        uses = ", ".join(f"{count} for {use}" for use, count in words.items() if count)
        raise CompileError(
            f"the {func.attrs[KERNEL]} kernel needs {total} run-time arguments, and may have {most}: {uses}",
            span,
            "pass the scalars in a tensor, or split the kernel into two launches",
        )
    return func
