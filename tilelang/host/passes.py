"""Runs a list of passes, and shows their work to a user who asks."""

import sys
import traceback
from collections.abc import Sequence

from .. import limits
from ..codegen.cpu.runtime import interrupts
from ..errors import CompileError
from ..ir import nodes
from ..ir.nodes import Module, Pass
from ..targets import scopes
from ..targets.backend import Backend
from ..transform.check_counts import check_counts
from ..transform.run import run_in_order
from . import saved_ir, switches


def pipeline_of(backend: Backend) -> list[Pass]:
    """All that happens to verified kernel IR: what every target needs, and then the backend's own passes."""

    def resolve_scopes(mod: Module) -> Module:
        """Verifies what the kernel and its launches say about their target."""
        return scopes.resolve_scopes(mod, backend.latitude)

    def check_index_width(mod: Module) -> Module:
        """Refuses a tensor that is too large for the target's index, and a count that is too large for int32."""
        scopes.check_index_width(mod, backend.latitude)
        check_counts(mod["main"], {})
        return mod

    return [nodes.module_pass(resolve_scopes), nodes.module_pass(check_index_width), *backend.pipeline]


def pass_name(step: Pass) -> str:
    return str(step.info.name)


def lower(backend: Backend, mod: Module) -> Module:
    passes = pipeline_of(backend)
    if path := switches.initial_ir():
        saved_ir.save(path, mod, ())
    mod = run_passes(passes, mod)
    if path := switches.final_ir():
        saved_ir.save(path, mod, [pass_name(step) for step in passes])
    return mod


def run_passes(passes: Sequence[Pass], mod: Module, quietly: bool = False) -> Module:
    is_verbose = switches.verbose_passes() and not quietly

    def run(step: Pass, before: Module) -> Module:
        if interrupts.FLAG.get().is_set():
            raise KeyboardInterrupt
        after = _run_pass(step, before)
        if is_verbose:
            text = "# (unchanged)" if after.same_as(before) else saved_ir.listing(after)
            print(f"# ==== IR after {pass_name(step)} ====\n{text}\n", file=sys.stderr)
        return after

    return run_in_order(passes, mod, run)


def _run_pass(step: Pass, mod: Module) -> Module:
    try:
        return step(mod)
    except (CompileError, RuntimeError) as error:
        if isinstance(error, CompileError):
            message = str(error)
        elif "maximum recursion depth" in str(error):
            message = str(limits.too_deep(mod["main"].span))
        else:
            raise
        if switches.verbose_errors():
            frames = "".join(traceback.format_tb(error.__traceback__))
            message += f"\n\nThe pass {pass_name(step)} raised this:\n{frames}\nIts input was:\n{saved_ir.listing(mod)}"
    # Raised out here, the error has neither the frames of TVM's pass manager nor a chained copy.
    raise CompileError(message)
