"""The forms of one kernel, each a program of its own.

The *fast* form counts on moderate numbers. The *exact* form counts on nothing, and runs where the host's scan or a
guard has found others. For tensors that the host cannot scan, the fast form is compiled again with more guards.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import tvm
from tvm import tirx

from tilelang import pass_warnings
from tilelang.ir import nodes
from tilelang.ir.launch import NUM_STAGES
from tilelang.ir.nodes import Module, PrimFunc, Stmt
from tilelang.targets.description import OPTIONS, attach, own_entries
from tilelang.targets.scopes import resolve_scopes
from tilelang.transform.run import run_in_order

from .chips import LATITUDE
from .emit.kernels import print_kernel
from .ir.program import Program
from .ir.types import FLAGS, ProgramType
from .passes.pipeline import PIPELINE

# The exact form is seldom run. It must keep NaN, and should fit wherever the fast one does.
_EXACT_OPTIONS = {
    "fp32_dest_acc_en": True,
    "math_approx_mode": False,
    "merge_trips": False,
    "compiler_dfbs": True,
    "reuse_user_dfbs": True,
    "strict_f32_acc": False,
    "separate_output_region": False,
    "dst_capacity": 0,
}


@dataclass(frozen=True, eq=False)
class Form:
    """`built` and `code` are what ttnn and the simulator keep of it from one call to the next."""

    program: Program
    sources: Mapping[str, str]
    built: dict[int, Any] = field(default_factory=dict)
    code: dict[Any, Any] = field(default_factory=dict)

    @staticmethod
    def of(mod: Module, sources: Mapping[str, str] | None = None) -> "Form":
        program = Program(mod)
        kernels = ((launch, form) for launch in program.launches for k in launch.kernels for form in k.forms or [k])
        return Form(program, sources or {form.file: print_kernel(form, launch, program) for launch, form in kernels})

    @property
    def unrepeatable(self) -> list[str]:
        """The tensors that a second run would not leave as if it had been the only one."""
        views = [view for launch in self.program.launches for view in launch.tensors.values()]
        is_steered = any(launch.is_steered_by_results for launch in self.program.launches)
        read = {view.tensor for view in views if view.is_read}
        return sorted({view.tensor for view in views if view.is_written and (is_steered or view.tensor in read)})

    @property
    def updates_in_place(self) -> bool:
        return bool(set(self.unrepeatable) - {FLAGS})


def compiled_again(kernel: Module, main: PrimFunc, options: Mapping[str, Any] | None = None) -> Module:
    """`main` in the place of a module of kernel IR, through all the passes."""
    own = own_entries(kernel)
    given = own.pop(OPTIONS) | dict(options or {})
    with pass_warnings.muted():
        return run_in_order(PIPELINE, resolve_scopes(attach(tvm.IRModule({"main": main}), own, given), LATITUDE))


def guarded_form(kernel: Module, unscanned: tuple[str, ...]) -> Form:
    return Form.of(compiled_again(kernel, ProgramType.update(kernel["main"], unscanned=unscanned)))


def exact_form(kernel: Module) -> Form:
    main = nodes.with_body(kernel["main"], nodes.rewrite(kernel["main"].body, tirx.For, _without_stages))
    return Form.of(compiled_again(kernel, ProgramType.update(main, is_exact=True), _EXACT_OPTIONS))


def _without_stages(loop: Stmt) -> Stmt:
    if NUM_STAGES not in loop.annotations:
        return loop
    annotations = {key: value for key, value in loop.annotations.items() if key != NUM_STAGES}
    parts = loop.loop_var, loop.min, loop.extent, loop.kind, loop.body, loop.thread_binding, annotations, loop.step
    return tirx.For(*parts, span=loop.span)


def followed_by_exact(
    fast: Mapping[str, Any], exact: Mapping[str, Any] | None, unrepeatable: list[str]
) -> dict[str, Any]:
    """The description of one call that makes both forms' launches. Those of `exact` only run after an alarm."""
    spares = {name: f"{name} (spare)" for name in unrepeatable}

    def after_alarm(launch: Mapping[str, Any]) -> dict[str, Any]:
        views = {
            name: {**view, "tensor": spares.get(view["tensor"], view["tensor"])}
            for name, view in launch["views"].items()
        }
        return {**launch, "views": views, "after_alarm": True}

    return {
        **fast,
        "tensors": {**fast["tensors"], **{spare: fast["tensors"][name] for name, spare in spares.items()}},
        "spares": {spare: name for name, spare in spares.items()},
        "launches": [*fast["launches"], *map(after_alarm, exact["launches"] if exact else [])],
    }
