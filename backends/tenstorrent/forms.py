"""The forms of one kernel, each a program of its own.

The *fast* form counts on moderate numbers. The *exact* form counts on nothing, and runs where the host's scan or a
guard has found others. For tensors that the host cannot scan, the fast form is compiled again with more guards. A
*wide* form is the fast one with some tensors not encoded: those of ttnn, and float16 that is too small for the FPU.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import tvm
from tvm import tirx
from tvm_ffi.serialization import from_json_graph_str, to_json_graph_str

from tilelang import pass_warnings
from tilelang.errors import CompileError
from tilelang.ir import nodes
from tilelang.ir.launch import NUM_STAGES
from tilelang.ir.nodes import Module, PrimFunc, Stmt
from tilelang.ir.signature import callers_params, tensor_params
from tilelang.targets.backend import Cached, uncached
from tilelang.targets.description import OPTIONS, attach, own_entries
from tilelang.targets.scopes import resolve_scopes
from tilelang.transform.run import run_in_order
from tilelang.transform.variables import loops_on_floats

from .chips import LATITUDE
from .emit.description import describe
from .emit.kernels import print_kernel
from .ir.formats import BYTES, ENCODED
from .ir.moderate import MODERATE
from .ir.program import Program
from .ir.tensors import Layout
from .ir.types import FLAGS, ProgramType
from .passes.pipeline import PIPELINE
from .runtime.launcher import passes_scan, too_small_for_fpu
from .runtime.tensors import is_row_major, own_dtype

_MODULE = "module.json"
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
_LAST_RESORT = {"resize_blocks": True} | dict.fromkeys(
    ["maximize_dst", "combine_pack_tiles", "block_matmul", "fpu_binary_ops", "multicast"], False
)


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
        written = {view.tensor for view in views if view.is_written} - set(self.program.type.temporaries)
        return sorted(written if is_steered else written & read)

    @property
    def has_encoded(self) -> bool:
        return any(view.format in ENCODED for launch in self.program.launches for view in launch.tensors.values())

    @property
    def has_flushed(self) -> bool:
        return any(view.is_flushed for launch in self.program.launches for view in launch.tensors.values())

    @property
    def updates_in_place(self) -> bool:
        return bool(set(self.unrepeatable) - {FLAGS})


def as_files(mod: Module, sources: Mapping[str, str]) -> dict[str, bytes]:
    """For the cache. Printing the kernels again would take most of the time to load them."""
    return {file: text.encode() for file, text in {**sources, _MODULE: to_json_graph_str(mod)}.items()}


def from_files(files: Mapping[str, bytes]) -> tuple[Module, dict[str, str]]:
    texts = {name: data.decode() for name, data in files.items()}
    return from_json_graph_str(texts.pop(_MODULE)), texts


def compiled_again(kernel: Module, main: PrimFunc, options: Mapping[str, Any] | None = None) -> Module:
    """`main` in the place of a module of kernel IR, through all the passes."""
    own = own_entries(kernel)
    given = own.pop(OPTIONS) | dict(options or {})
    with pass_warnings.muted():
        return run_in_order(PIPELINE, resolve_scopes(attach(tvm.IRModule({"main": main}), own, given), LATITUDE))


class Forms:
    """`kernel` is the kernel IR of `fast`. The other forms are compiled from it when they are first needed.

    Each of them may encode the tensors that `are_bytes`, as the caller's ttnn tensors have that dtype.
    """

    def __init__(
        self, fast: Form, kernel: Module | None, cached: Cached = uncached, are_bytes: Collection[str] = ()
    ) -> None:
        self.fast, self._kernel, self._cached, self._are_bytes = fast, kernel, cached, are_bytes
        self._on_device: dict[tuple[str, ...], Form] = {}  # by the tensors that the host has not scanned
        self._for_ttnn: dict[tuple[tuple[str, ...], ...], Forms] = {}  # by the row-major tensors, and the bytes
        # By the tensors that are not to be encoded, and whether none may be folded.
        self._wide: dict[tuple[tuple[str, ...], bool], Form] = {((), False): fast}

    def for_tensors(self, tensors: Mapping[str, Any]) -> "Forms":
        """As `for_ttnn`, given a device's tensors by name."""
        row_major = [name for name, tensor in tensors.items() if is_row_major(tensor)]
        return self.for_ttnn(row_major, {name: own_dtype(tensor) for name, tensor in tensors.items()})

    def for_ttnn(self, row_major: Collection[str] = (), dtypes: Mapping[str, str] | None = None) -> "Forms":
        """The forms for a call on ttnn tensors, which use each as it lies where they can. `dtypes` are ttnn's own."""
        views = [view for launch in self.fast.program.launches for view in launch.tensors.values()]
        read_as_bytes = {view.tensor: view.format for view in views if view.format in BYTES and not view.is_written}
        are_bytes = (name for name, format in read_as_bytes.items() if (dtypes or {}).get(name) == format)
        key = tuple(sorted(row_major)), tuple(sorted(set(are_bytes).difference(row_major)))
        if key not in self._for_ttnn:
            main = self.fast.program.main
            ranks = {each.name: len(each.shape) for each in filter(nodes.is_buffer, callers_params(main))}
            unlike = {view.tensor for view in views if view.layout != Layout.native(ranks.get(view.tensor, 0))}
            tiled = tuple(sorted((unlike & ranks.keys()) - set(row_major)))
            self._for_ttnn[key] = self._using(tiled, *key) if tiled or any(key) else self
        return self._for_ttnn[key]

    def _using(self, tiled: tuple[str, ...], row_major: tuple[str, ...], are_bytes: tuple[str, ...]) -> "Forms":
        """If those do not fit a core, these forms serve, on rearranged tensors."""
        assert self._kernel is not None
        wide = tuple(name for name in self._narrow_params if name not in are_bytes)
        changes = {"tiled": tiled, "row_major": row_major, "wide": wide, "is_on_device": True}
        main = ProgramType.update(self._kernel["main"], **changes)
        try:
            fast = self._form_of(main)
        except CompileError:
            return self
        return Forms(fast, tvm.IRModule({"main": main}, attrs=self._kernel.attrs), self._cached, are_bytes)

    def _compiled(self, options: Mapping[str, Any] | None = None, **changes: Any) -> Form:
        assert self._kernel is not None
        main = ProgramType.update(self._kernel["main"], **changes)
        if changes.get("is_exact"):
            main = nodes.with_body(main, nodes.rewrite(main.body, tirx.For, _without_stages))
        return self._form_of(main, options)

    def _form_of(self, main: PrimFunc, options: Mapping[str, Any] | None = None) -> Form:
        """Its type and the options tell `main` from the kernel's other forms."""
        made: list[Form] = []

        def make() -> dict[str, bytes]:
            assert self._kernel is not None
            made.append(Form.of(mod := compiled_again(self._kernel, main, options)))
            return as_files(mod, made[0].sources)

        files = self._cached(repr((ProgramType.of(main), options)), make)
        return made[0] if made else Form.of(*from_files(files))

    @cached_property
    def _exact_or_refusal(self) -> Form | CompileError:
        with suppress(CompileError):
            return self._compiled(_EXACT_OPTIONS, is_exact=True, wide=self._narrow_params)
        try:
            return self._compiled(_EXACT_OPTIONS | _LAST_RESORT, is_exact=True, wide=self._narrow_params)
        except CompileError as refusal:
            return refusal

    @property
    def has_exact(self) -> bool:
        return isinstance(self._exact_or_refusal, Form)

    @property
    def exact(self) -> Form:
        if isinstance(form := self._exact_or_refusal, Form):
            return form
        raise self.lack_of_exact()

    def lack_of_exact(self) -> ValueError:
        return ValueError(
            f"{self.fast.program.name} has met NaN, an infinity or a number beyond {MODERATE:,.0f}. Its exact form is "
            f"for those, and cannot be compiled; assume_finite does without it.\n{self._exact_or_refusal}"
        )

    @cached_property
    def may_run_astray(self) -> bool:
        """Whether a wrong number could keep the fast form from ending, so that the exact one is to run instead."""
        return self._kernel is not None and loops_on_floats(self._kernel["main"].body) and self.has_exact

    @property
    def tries_fast(self) -> bool:
        """Whether a call on host arrays starts in the fast form."""
        return not (self.fast.program.has_guards and self.may_run_astray)

    def wide(self, names: Collection[str], is_on_device: bool = False) -> Form:
        """The exact form encodes and folds nothing, and stands in for one that does not fit."""
        if (key := (tuple(sorted(names)), is_on_device)) not in self._wide:
            try:
                self._wide[key] = self._compiled(wide=key[0], is_on_device=is_on_device)
            except CompileError as refusal:
                if not self.has_exact:
                    change = f"{', '.join(key[0])} widened" if names else "its tensors unfolded"
                    raise ValueError(
                        f"{self.fast.program.name} does not fit a core with {change}, as this call needs.\n{refusal}"
                    ) from None
                self._wide[key] = self.exact
        return self._wide[key]

    @property
    def widest(self) -> Form:
        """The fast form with nothing encoded, folded or gathered on the host, as ttnn tensors need."""
        has_folds = any(
            launch.folds or any(view.gather for view in launch.tensors.values())
            for launch in self.fast.program.launches
        )
        return self.wide(self._narrow_params if self.fast.has_encoded else (), has_folds)

    @property
    def _narrow_params(self) -> tuple[str, ...]:
        names = {each.name for each in tensor_params(self.fast.program.main) if nodes.dtype_of(each) in ENCODED}
        return tuple(sorted(names.difference(self._are_bytes)))

    def first_on_host(self, scalars: Mapping[str, float], arrays: Mapping[str, Any]) -> Form:
        """The form that runs first on these host arrays. Its scan has passed."""
        form, names = self.fast, set[str]()
        while passes_scan(program := describe(form.program, scalars), arrays):
            if not (small := too_small_for_fpu(program, arrays)):
                return form
            form = self.wide(names := names | small)
        return self.exact

    def first_on_device(self, unscanned: Collection[str]) -> Form:
        is_tested = any(name in unscanned for launch in self.widest.program.launches for name in launch.scanned)
        names = tuple(sorted(unscanned)) if is_tested else ()
        if names not in self._on_device:
            self._on_device[names] = self._choose_for_device(names)
        return self._on_device[names]

    def _choose_for_device(self, unscanned: tuple[str, ...]) -> Form:
        if not unscanned and not self.widest.program.has_guards:
            return self.widest
        # The exact form of anything but a gemm takes less time than a spare copy of a tensor.
        is_wasteful = self.fast.updates_in_place and not self.fast.program.type.has_gemm
        if self.may_run_astray or (is_wasteful and self.has_exact):
            return self.exact
        try:
            if not unscanned:
                return self.widest
            return self._compiled(unscanned=unscanned, wide=self._narrow_params, is_on_device=True)
        except CompileError as refusal:
            if self.has_exact:
                return self.exact
            raise ValueError(
                f"{self.fast.program.name} has no room for the guards that find NaN in ttnn tensors, nor for its "
                f"exact form; assume_finite does without them.\n{refusal}"
            ) from None

    def call_on_device(
        self, scalars: Mapping[str, float], unscanned: Collection[str], may_repeat: bool = False
    ) -> tuple[list[Form], dict[str, Any]]:
        """The form that runs first on a device's tensors and any that follows an alarm, and the call's description.

        A caller that `may_repeat` the call after an alarm is spared the exact form, if a second run does no harm.
        """
        form = self.first_on_device(unscanned)
        if not passes_scan(first := describe(form.program, scalars), {}):
            return [self.exact], describe(self.exact.program, scalars)
        if not form.program.has_guards or (may_repeat and not (form.unrepeatable or form.program.type.has_prints)):
            return [form], first
        after = describe(self.exact.program, scalars) if self.has_exact else None
        return [form, self.exact] if after else [form], _followed_by_exact(first, after, form.unrepeatable)


def _without_stages(loop: Stmt) -> Stmt:
    if NUM_STAGES not in loop.annotations:
        return loop
    annotations = {key: value for key, value in loop.annotations.items() if key != NUM_STAGES}
    parts = loop.loop_var, loop.min, loop.extent, loop.kind, loop.body, loop.thread_binding, annotations, loop.step
    return tirx.For(*parts, span=loop.span)


def _followed_by_exact(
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
