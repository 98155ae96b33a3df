"""`kernel.check`: compares a target with the reference, and finds the first operation at which they part.

A target's on-chip values cannot be read, so each operation in turn gets a probe, and the kernel with that probe is
compiled and run on both.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tvm
from tvm import tirx

from ..errors import CompileError, MismatchError, SimulationError, located
from ..ir import accesses, nodes, ops, threads
from ..ir.interpreter import interpret
from ..ir.nodes import Expr, Module, PrimFunc, Region, Stmt
from ..ir.numbers import numpy_dtype
from ..ir.ops.printing import number_text
from ..ir.signature import callers_params, kernel_name, tensor_params
from ..ir.verify_kernel import verify_kernel_ir
from ..targets.backend import Arguments, DeviceTensor, Executable
from ..targets.data_layout import size_of
from ..targets.description import ATTRIBUTE, query
from ..targets.resolve import find_backend
from ..tensors import first_of
from ..transform.probes import Place, Probe, most_trips, places, replaced, without_prints
from . import switches
from .passes import pipeline_of, run_passes

_SIXTEEN_BIT, _TF32, _FLOAT32 = 2e-2, 2e-3, 1e-5
_LARGEST_PROBE = 1 << 25  # elements


@dataclass(frozen=True)
class Agreement:
    """`errors` has, for each tensor that the kernel writes, its largest error over its largest value."""

    kernel: str
    target: str
    errors: dict[str, float]
    tolerance: float

    def __str__(self) -> str:
        errors = ", ".join(f"{name} {error:.2g}" for name, error in self.errors.items()) or "none"
        verdict = f"{self.kernel} on {self.target} agrees with the reference"
        return f"{verdict} (errors: {errors}; {self.tolerance:g} is allowed)"


@dataclass(frozen=True)
class Difference:
    """How two arrays differ. `wrong` marks the elements that are further apart than is allowed."""

    found: np.ndarray
    expected: np.ndarray
    wrong: np.ndarray
    error: float

    @staticmethod
    def of(found: np.ndarray, expected: np.ndarray, tolerance: float) -> "Difference":
        is_float = nodes.is_float(expected.dtype.name)
        ours, theirs = found.astype(np.float64), expected.astype(np.float64)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) or 1.0
        with np.errstate(all="ignore"):
            is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
            errors = np.where(is_same, 0, np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf) / scale)
        wrong = errors > tolerance if is_float else found != expected
        return Difference(found, expected, np.asarray(wrong), float(errors.max(initial=0)))

    def at(self, index: tuple[int, ...]) -> str:
        return f"is {number_text(self.found[index])}, and {number_text(self.expected[index])} on the reference"


def check(
    func: PrimFunc,
    lowered: Module,
    executable: Executable,
    execution_backend: str | None,
    arguments: Arguments,
    tolerance: float | None,
) -> Agreement:
    if any(isinstance(tensor, DeviceTensor) for tensor in arguments.tensors.values()):
        raise ValueError("check needs NumPy arrays or torch tensors, which the reference can read too")
    if tolerance is not None and not tolerance >= 0:
        raise ValueError(f"the tolerance is a share of the largest value, and cannot be {tolerance}")
    if switches.compile_only():
        raise ValueError("check has to run the kernel, and TILELANG_COMPILE_ONLY is set")
    backend = find_backend(str(query(lowered, "kind")))

    def build(other: PrimFunc) -> Executable:
        mod = tvm.IRModule({"main": other}, attrs={ATTRIBUTE: query(lowered)})
        built = backend.load(
            run_passes([verify_kernel_ir, *pipeline_of(backend)], mod, quietly=True), execution_backend
        )
        built.kernel = mod
        return built

    tolerance = default_tolerance(func) if tolerance is None else tolerance
    return _Checker(without_prints(func), backend.kind, executable, build, arguments, tolerance).check()


def default_tolerance(func: PrimFunc) -> float:
    """As a share of the largest value. Integers must always be equal."""
    dtypes = {nodes.dtype_of(buffer) for buffer in (*tensor_params(func), *accesses.allocated(func.body))}
    if any(nodes.is_float(dtype) and size_of(dtype) <= 16 for dtype in dtypes):
        return _SIXTEEN_BIT
    return _TF32 if any(ops.GEMM.match(stmt) for stmt in nodes.find(func.body, tirx.Evaluate)) else _FLOAT32


@dataclass(frozen=True)
class _Checker:
    """`build` compiles another function just as `func` was compiled."""

    func: PrimFunc
    target: str
    executable: Executable
    build: Callable[[PrimFunc], Executable]
    arguments: Arguments
    tolerance: float

    def check(self) -> Agreement:
        differences = self._compare(self.func, self.executable, {})
        wrong = {name: each for name, each in differences.items() if each.wrong.any()}
        if not wrong:
            errors = {name: each.error for name, each in differences.items()}
            return Agreement(kernel_name(self.func), self.target, errors, self.tolerance)
        lines = [f"{kernel_name(self.func)} on {self.target} differs from the reference."]
        for name, each in wrong.items():
            index = first_of(each.wrong)
            allowed = f"{self.tolerance:g}" if nodes.is_float(each.expected.dtype.name) else "none"
            lines.append(
                f"  {name}: {each.wrong.sum():,} of {each.wrong.size:,} elements are wrong. The largest error is "
                f"{each.error:.3g} of the largest value, and {allowed} is allowed."
            )
            lines.append(f"  {name}{list(index)} {each.at(index)}.")
        span, verdict = self._locate(set(wrong))
        raise MismatchError("\n".join([*lines, verdict]), span)

    def _compare(self, func: PrimFunc, executable: Executable, extra: Mapping[str, Any]) -> dict[str, Difference]:
        given = {**self.arguments.tensors, **extra}
        found, expected = ({name: array.copy() for name, array in given.items()} for _ in range(2))
        interpret(func, expected, self.arguments.scalars)
        executable.run(replace(self.arguments, tensors=found))
        written = [tensor.name for tensor in accesses.written(func.body) if tensor in set(callers_params(func))]
        return {name: Difference.of(found[name], expected[name], self.tolerance) for name in written}

    def _locate(self, wrong: set[str]) -> tuple[nodes.Span | None, str]:
        findings, unseen = [], []
        operations = list(_operations(self.func))
        for operation in operations:
            try:
                finding = self._observe(operation)
            except (CompileError, SimulationError):
                unseen.append(operation)
                continue
            findings += finding
            if any(each.is_at_once and not each.is_undefined for each in finding):
                break
        if findings:
            first = min(findings, key=lambda each: (each.is_undefined, each.when))
            culprit, text, hint = first.operation, first.text, _UNDEFINED if first.is_undefined else None
            heading = f"The first operation whose result differs is {culprit.name}"
        else:
            stores = [each for each in operations if each.target.name in wrong]
            if not stores:
                return None, "No single operation could be blamed."
            culprit, text, hint = stores[-1], "", None
            heading = f"No value that could be observed differs before {culprit.name}"
        notes = [f"  {text}"] if text else []
        earlier = [each.place.stmt.span for each in unseen if each.place.path < culprit.place.path]
        if numbers := sorted({span.line for span in earlier if span}):
            notes.append(f"  These earlier lines could not be observed: {', '.join(map(str, numbers))}.")
        if hint:
            notes.append(f"  hint: {hint}")
        span = culprit.place.stmt.span
        return span, "\n".join([located(heading, span), *notes])

    def _observe(self, operation: "_Operation") -> list["_Finding"]:
        place, value = operation.place, operation.value
        shape = [nodes.as_int(e) for e in nodes.extents_of(value)] if isinstance(value, nodes.Region) else []
        trips = most_trips(self.func, place.loops, self.arguments.scalars)
        if None in shape or math.prod([*trips, *filter(None, shape)]) > _LARGEST_PROBE:
            raise CompileError("this value has no fixed size, or is too large to record")
        probe = Probe.of(self._free_name(), place.loops, trips, [e or 0 for e in shape], self._probe_dtype(value))
        steps = [place.stmt, probe.record(value, place.stmt.span)]
        func = replaced(
            self.func, {place.path: nodes.seq(steps if operation.is_after else steps[::-1])}, [probe.tensor]
        )
        empty = np.zeros(nodes.static_shape(probe.tensor), numpy_dtype(nodes.dtype_of(probe.tensor)))
        difference = self._compare(func, self.build(func), {probe.tensor.name: empty})[probe.tensor.name]
        is_nan = np.isnan(difference.expected.astype(np.float32))
        kinds = ((False, difference.wrong & ~is_nan), (True, difference.wrong & is_nan))
        return [_Finding.of(operation, difference, wrong, is_undefined) for is_undefined, wrong in kinds if wrong.any()]

    def _probe_dtype(self, value: Region | Expr) -> str:
        """Some targets compute more exactly what is stored as float32, which could hide the fault."""
        dtype, own = nodes.dtype_of(value), set(map(nodes.dtype_of, tensor_params(self.func)))
        is_narrow = own <= {"bfloat16", "float16"} and self.tolerance >= _SIXTEEN_BIT / 2
        return "bfloat16" if dtype == "float32" and is_narrow else dtype

    def _free_name(self) -> str:
        name = "probe"
        while name in self.arguments.tensors or name in self.arguments.scalars:
            name += "_"
        return name


_UNDEFINED = "on the reference, memory that was never written holds NaN: is a T.clear or a T.fill missing?"


@dataclass(frozen=True, eq=False)
class _Operation:
    """A statement that writes `target`. Just after it, or else just before, `value` is what it writes."""

    place: Place
    name: str
    target: nodes.Buffer
    value: Region | Expr
    is_after: bool


def _operations(func: PrimFunc) -> Iterator[_Operation]:
    per_thread = threads.varying_values(func.body)
    for place in places(func):
        stmt = place.stmt
        if isinstance(stmt, tirx.BufferStore):
            # The threads of a block would all write to one slot.
            if not nodes.mentions([stmt, *map(nodes.header, place.around)], per_thread):
                yield _Operation(place, f"the assignment to {stmt.buffer.name}", stmt.buffer, stmt.value, False)
        elif op := ops.OPS.get(nodes.op_name(stmt) or ""):
            for use, part in zip(op.operands.values(), stmt.value.args, strict=False):
                if use in (ops.Use.WRITE, ops.Use.UPDATE) and nodes.scope_of(part.source) != nodes.REDUCER:
                    name = f"the {op.name.removeprefix('tl.')} into {part.source.name}"
                    yield _Operation(place, name, part.source, part, True)


@dataclass(frozen=True)
class _Finding:
    operation: _Operation
    when: tuple[int, ...]  # sorts in the order of execution within a block
    is_at_once: bool  # in the first trip of every loop, so that no later statement can have run before
    is_undefined: bool  # the reference has NaN there
    text: str

    @staticmethod
    def of(operation: _Operation, difference: Difference, wrong: np.ndarray, is_undefined: bool) -> "_Finding":
        loops = operation.place.loops
        serial = [axis for axis, loop in enumerate(loops) if _is_serial(loop)]
        order = [*serial, *(axis for axis in range(wrong.ndim) if axis not in serial)]
        index = tuple(position for _, position in sorted(zip(order, first_of(wrong.transpose(order)), strict=True)))
        trips = {loops[axis].loop_var: index[axis] for axis in serial}
        when: list[int] = []
        for stmt, step in zip((None, *operation.place.around), operation.place.path, strict=True):
            when += [trips.get(getattr(stmt, "loop_var", None), 0), *step]
        where = ", ".join(f"{loop.loop_var.name} = {position}" for loop, position in zip(loops, index, strict=False))
        element = f"element {list(index[len(loops) :])}" if isinstance(operation.value, nodes.Region) else "the value"
        text = f"{f'With {where}, {element}' if where else element.capitalize()} {difference.at(index)}."
        return _Finding(operation, tuple(when), not any(trips.values()), is_undefined, text)


def _is_serial(loop: Stmt) -> bool:
    return loop.kind not in (tirx.ForKind.PARALLEL, tirx.ForKind.THREAD_BINDING)
