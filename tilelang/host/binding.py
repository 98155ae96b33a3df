"""Checks a call's arguments against a kernel's parameters, before anything is written."""

import importlib
import itertools
import math
import numbers
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import CompileError
from ..ir import accesses, nodes
from ..ir.nodes import Expr, PrimFunc, Var
from ..ir.numbers import convert, integer_range, numpy_dtype
from ..ir.signature import PACKED, callers_params, kernel_name, scalar_vars
from ..targets.backend import Arguments, BlankTensor, DeviceTensor, Executable
from ..tensors import as_array, host_dtype, is_torch, overlaps_itself, row_major, to_torch
from .caller import has_imported_torch
from .sizes import Size, find_sources

Twins = tuple[tuple[str, str], ...]  # pairs of parameters that are given one array, and of which one is written


@dataclass(frozen=True, eq=False)
class Param:
    """A kernel's parameter. A scalar has the shape None, and a dynamic extent is an expression."""

    name: str
    dtype: str
    shape: tuple[int | Expr, ...] | None

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}" + ("" if self.shape is None else _show(self.shape, "[]"))

    def torch_dtype(self) -> Any:
        return getattr(importlib.import_module("torch"), self.dtype)


class _Slot:
    """What the binder needs to know of a parameter, read from the IR once."""

    def __init__(self, var: Var, is_written: bool, is_packed: bool = False) -> None:
        self.var, self.name, self.dtype = var, str(var.name), nodes.dtype_of(var)
        self.is_tensor, self.is_written, self.is_packed = nodes.is_buffer(var), is_written, is_packed
        self.shape = [Size(extent) for extent in var.shape] if self.is_tensor else []
        if is_packed:
            self.shape[-1] = Size(var.shape[-1], is_halved=True)
        self.strides = [Size(stride, is_packed) for stride in var.strides] if self.is_tensor else []
        declared = tuple(size.expr if size.constant is None else size.constant for size in self.shape)
        self.param = Param(self.name, self.dtype, declared if self.is_tensor else None)
        self._static_shape = declared if all(size.constant is not None for size in self.shape) else None

    def shape_given(self, known: Mapping[Var, Any]) -> tuple[int, ...]:
        return self._static_shape or tuple(size.value(known) for size in self.shape)

    def strides_seen(self, tensor: Any) -> tuple[int, ...]:
        """The tensor's own strides, unless only those of its row-major copy can be the declared ones."""

        def fits(strides: tuple[int, ...]) -> bool:
            axes = zip(tensor.shape, self.strides, strides, strict=True)
            return all(got >= 0 and (extent <= 1 or size.constant in (None, got)) for extent, size, got in axes)

        return next(filter(fits, (_strides(tensor), row_major(tensor.shape))), _strides(tensor))


@dataclass
class Call:
    """Checked arguments, and what must happen once the executable has run on them."""

    arguments: Arguments
    outputs: list[str]
    copied: dict[str, np.ndarray]  # the caller's arrays for which the executable writes a copy
    returns_torch: bool
    twins: Twins = ()

    def finish(self) -> list[Any]:
        tensors = self.arguments.tensors
        for name, original in self.copied.items():
            original[...] = tensors[name]
        return [self._for_caller(tensors[name]) for name in self.outputs]

    def _for_caller(self, tensor: Any) -> Any:
        if isinstance(tensor, DeviceTensor):
            return tensor.handle
        return to_torch(tensor) if self.returns_torch else tensor


class Binder:
    def __init__(self, func: PrimFunc, out_idx: Any) -> None:
        written = set(accesses.written(func.body))
        packed = func.attrs.get(PACKED, ())
        slots = [_Slot(param, param in written, param.name in packed) for param in callers_params(func)]
        self._workspaces = [_Slot(param, True, param.name in packed) for param in list(func.params)[len(slots) :]]
        self.params = [slot.param for slot in slots]
        self.out_idx = _output_positions(out_idx, self.params)
        self.name = kernel_name(func)
        self._outputs = [slots[position] for position in self.out_idx]
        self._inputs = [slot for slot in slots if slot not in self._outputs]
        self.inputs = [slot.param for slot in self._inputs]
        self.written = {slot.name for slot in slots if slot.is_written}
        self.written_inputs = [at for at, slot in enumerate(self._inputs) if slot.is_written]
        self._dynamic = sorted({var.name for slot in slots for size in slot.shape for var in size.variables})

        # Each size that a call supplies: its parameter, and its position among the extents and then strides.
        self._places = [(slot, at) for slot in self._inputs for at in range(len(slot.shape + slot.strides))]
        scalars = [slot.var for slot in self._inputs if not slot.is_tensor]
        sizes = [(slot.shape + slot.strides)[at] for slot, at in self._places]
        self._sources = list(find_sources(sizes, scalars))
        known = {*scalars, *(source.var for source in self._sources)}
        for var in scalar_vars(func):
            if var not in known:
                message = f"the dynamic size {var.name} cannot be worked out from the kernel's inputs"
                raise CompileError(message, func.span, "make it an extent of an input, or a scalar parameter")

    @property
    def signature(self) -> Hashable:
        """Equal for kernels that take the same inputs."""
        return tuple((str(slot.param), *(str(size.expr) for size in slot.strides)) for slot in self._inputs)

    def input_layouts(self, values: Mapping[str, float]) -> Iterator[tuple[Param, list[int], list[int]]]:
        """Each input's shape and declared strides, given the dynamic sizes and the scalars by name."""
        sizes = (size for slot in self._inputs for size in slot.shape + slot.strides)
        needed = {*(var for size in sizes for var in size.variables), *(s.var for s in self._inputs if not s.is_tensor)}
        if missing := sorted(var.name for var in needed if var.name not in values):
            raise ValueError(
                f"cannot make up inputs for {self.name} without {', '.join(missing)}; give input_tensors, "
                f"dynamic_symbolic_constraints={{{missing[0]!r}: ...}} to do_bench, or set_autotune_inputs to a sweep"
            )
        known = {var: values[var.name] for var in needed}
        for slot in self._inputs:
            yield slot.param, [size.value(known) for size in slot.shape], [size.value(known) for size in slot.strides]

    def require_static_shapes(self) -> None:
        if self._dynamic:
            raise ValueError(
                f"{self.name} has dynamic sizes ({', '.join(self._dynamic)}), "
                f"so this needs its inputs: {', '.join(slot.name for slot in self._inputs)}"
            )

    def bind(
        self, values: Sequence[Any], executable: Executable, on_copies: bool = False, memory_config: Any = None
    ) -> Call:
        given, known = self._checked(values, executable, in_place=not on_copies)
        tensors, copied = {slot.name: tensor for slot, tensor in given.items()}, {}
        on_device = _is_on_device(given)
        for slot, tensor in {} if on_device else given.items():
            if on_copies or _needs_copy(tensor):
                tensors[slot.name] = tensor.copy(order="C")
                if slot.is_written:
                    copied[slot.name] = tensor
        twins = () if on_device or on_copies else self._twins(given, executable.shares_memory)
        for first, second in twins:
            tensors[second] = tensors[first]
        arguments = self._with_outputs(tensors, known, _unallocated if on_device else _zeros)
        self._place_outputs(arguments, memory_config)
        returns_torch = any(map(is_torch, values)) or (not given and has_imported_torch())
        return Call(arguments, [slot.name for slot in self._outputs], copied, returns_torch, twins)

    def preparation(self, values: Sequence[Any], executable: Executable) -> tuple[Twins, dict[str, int]]:
        """What a call would do first: the parameters that it would take as one, and the bytes that it would copy."""
        given, _ = self._checked(values, executable, in_place=False, takes_blanks=True)
        twins = self._twins(given, executable.shares_memory, refuses=False)
        seconds = {second for _, second in twins}
        sizes = {slot: math.prod(t.shape) * numpy_dtype(slot.dtype).itemsize for slot, t in given.items()}
        return twins, {s.name: sizes[s] for s, t in given.items() if _needs_copy(t) and s.name not in seconds}

    def bind_for_report(self, values: Sequence[Any], executable: Executable, memory_config: Any = None) -> Arguments:
        """It reads, copies and allocates no tensor."""
        given, known = self._checked(values, executable, in_place=False, takes_blanks=True)
        tensors = {slot.name: _read_only(tensor) for slot, tensor in given.items()}
        arguments = self._with_outputs(tensors, known, _unallocated if _is_on_device(given) else _blank)
        self._place_outputs(arguments, memory_config)
        return arguments

    def _place_outputs(self, arguments: Arguments, memory_config: Any) -> None:
        """One config is for every output. A list has one, or None, for each."""
        if memory_config is None:
            return
        count, is_list = len(self._outputs), isinstance(memory_config, list | tuple)
        if not count:
            raise ValueError(f"{self.name} allocates no output, so memory_config has nothing to place")
        if is_list and len(memory_config) != count:
            raise ValueError(
                f"{self.name} allocates {count} of its tensors, but memory_config has {len(memory_config)}"
            )
        for slot, config in zip(self._outputs, memory_config if is_list else [memory_config] * count, strict=True):
            if not isinstance(tensor := arguments.tensors[slot.name], DeviceTensor):
                raise self._error(slot, "goes to the host, as the inputs are there; memory_config is for ttnn tensors")
            arguments.tensors[slot.name] = replace(tensor, memory_config=config)

    def _checked(
        self, values: Sequence[Any], executable: Executable, in_place: bool, takes_blanks: bool = False
    ) -> tuple[dict[_Slot, Any], dict[Var, Any]]:
        """The tensors, and the scalars and sizes."""
        if len(values) != len(self._inputs):
            names, count = ", ".join(slot.name for slot in self._inputs), len(self._inputs)
            noun = "argument" if count == 1 else "arguments"
            raise ValueError(f"{self.name} takes {count} {noun} ({names}), but got {len(values)}")
        known: dict[Var, Any] = {}
        given: dict[_Slot, Any] = {}
        for slot, value in zip(self._inputs, values, strict=True):
            try:
                if slot.is_tensor:
                    given[slot] = _read_tensor(slot, value, executable, takes_blanks)
                else:
                    known[slot.var] = _read_scalar(slot.dtype, value)
            except ValueError as error:
                raise self._error(slot, str(error)) from None
        on_device = [slot for slot, tensor in given.items() if isinstance(tensor, DeviceTensor)]
        self._read_sizes(given, known)
        for slot, tensor in given.items():
            if on_device and slot not in on_device:
                raise self._error(slot, f"is on the host, but {on_device[0].name} is on the device")
            self._check_layout(slot, tensor, known, in_place=slot.is_written and in_place)
        return given, known

    def _with_outputs(
        self, tensors: dict[str, Any], known: dict[Var, Any], make: Callable[[tuple[int, ...], str], Any]
    ) -> Arguments:
        allocated = [*self._outputs, *self._workspaces]
        for slot in allocated:
            shape = self._shape_of(slot, known)
            if min(shape, default=0) < 0:
                raise self._error(slot, f"would have the negative shape {shape}")
            tensors[slot.name] = make(shape, slot.dtype)
        scalars = {var.name: value for var, value in known.items()}
        return Arguments(tensors, scalars, frozenset(slot.name for slot in allocated))

    def _twins(self, given: dict[_Slot, Any], shares_memory: bool, refuses: bool = True) -> Twins:
        """Where the executable works on a copy, a store through one name would be lost to the other.

        So one array that is passed twice gets one copy, and any other such overlap is refused.
        """
        arrays = {slot: tensor for slot, tensor in given.items() if isinstance(tensor, np.ndarray)}
        twins: dict[str, str] = {}
        for (slot, first), (other, second) in itertools.permutations(arrays.items(), 2):
            is_direct = shares_memory and not (_needs_copy(first) or _needs_copy(second))
            if not slot.is_written or is_direct or slot.name in twins or not np.shares_memory(first, second):
                continue
            if _is_same_view(first, second):
                twins[other.name] = slot.name
            elif refuses:
                problem = f"is written, and shares memory with {other.name}, which is another view of it; pass a copy"
                raise self._error(slot, problem)
        return tuple((first, second) for second, first in twins.items())

    def _read_sizes(self, given: dict[_Slot, Any], known: dict[Var, Any]) -> None:
        for source in self._sources:
            slot, at = self._places[source.index]
            found = (*given[slot].shape, *(slot.strides_seen(given[slot]) if slot.strides else ()))[at]
            if (value := source.solve(found, known)) is None:
                remedy = '; declare it with T.dynamic(name, "int64")' if found >= 2**31 else ""
                raise self._error(slot, f"has a size of {found}, which {source.size.expr} cannot equal{remedy}")
            known[source.var] = value

    def _check_layout(self, slot: _Slot, tensor: Any, known: dict[Var, Any], in_place: bool) -> None:
        shape = self._shape_of(slot, known)
        if tuple(tensor.shape) != shape:
            declared = _show(slot.param.shape or ())
            wanted = shape if declared == _show(shape) else f"{declared} = {shape}"
            raise self._error(slot, f"must have shape {wanted}, but has shape {tuple(tensor.shape)}")
        if not isinstance(tensor, np.ndarray):
            return
        if in_place and not tensor.flags.writeable:
            raise self._error(slot, "is written by the kernel, but the array is read-only")
        if in_place and not tensor.flags.c_contiguous and overlaps_itself(tensor):
            raise self._error(slot, f"is written by the kernel, but its strides {_strides(tensor)} overlap")
        if slot.strides and tensor.size:
            strides = tuple(size.value(known) for size in slot.strides)
            choices = (zip(shape, strides, seen, strict=True) for seen in (_strides(tensor), row_major(shape)))
            if not any(all(extent <= 1 or want == got for extent, want, got in axes) for axes in choices):
                raise self._error(slot, f"must have strides {strides}, but has {_strides(tensor)}")

    def _shape_of(self, slot: _Slot, known: dict[Var, Any]) -> tuple[int, ...]:
        for size in slot.shape + slot.strides if slot.is_packed else ():
            if size.elements and (count := size.elements.value(known)) % 2:
                raise self._error(slot, f"has two elements in each byte, so {size.elements.expr} cannot be {count}")
        return slot.shape_given(known)

    def _error(self, slot: _Slot, problem: str) -> ValueError:
        return ValueError(f"{self.name}: parameter {slot.name} {problem}")


def _output_positions(out_idx: Any, params: Sequence[Param]) -> list[int]:
    if out_idx is None:
        return []
    positions = []
    for index in out_idx if isinstance(out_idx, list | tuple | range) else [out_idx]:
        if isinstance(index, bool) or not isinstance(index, numbers.Integral):
            raise ValueError(f"out_idx must be an int or a list of ints, not {out_idx!r}")
        if not -len(params) <= int(index) < len(params):
            raise ValueError(f"out_idx {index} is out of range for a kernel with {len(params)} parameters")
        position = int(index) % len(params)
        if params[position].shape is None:
            raise ValueError(f"out_idx {index} names the scalar {params[position].name}, not a tensor")
        if position in positions:
            raise ValueError(f"out_idx names {params[position].name} twice")
        positions.append(position)
    return positions


def _is_on_device(given: Mapping[_Slot, Any]) -> bool:
    return any(isinstance(tensor, DeviceTensor) for tensor in given.values())


def _needs_copy(tensor: Any) -> bool:
    if isinstance(tensor, np.ndarray):
        return not (tensor.flags.aligned and tensor.flags.c_contiguous)
    axes = zip(tensor.shape, _strides(tensor), row_major(tensor.shape), strict=True)
    return 0 not in tensor.shape and any(extent > 1 and got != want for extent, got, want in axes)


def _is_same_view(first: np.ndarray, second: np.ndarray) -> bool:
    if (first.ctypes.data, first.shape, first.dtype) != (second.ctypes.data, second.shape, second.dtype):
        return False
    return all(n <= 1 or a == b for n, a, b in zip(first.shape, first.strides, second.strides, strict=True))


def _zeros(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    return np.zeros(shape, numpy_dtype(dtype))


def _unallocated(shape: tuple[int, ...], dtype: str) -> DeviceTensor:
    return DeviceTensor(None, shape, (dtype,))


def _blank(shape: tuple[int, ...], _dtype: str) -> BlankTensor:
    return BlankTensor(shape, row_major(shape))


def _read_only(tensor: Any) -> Any:
    return np.broadcast_to(tensor, tensor.shape) if isinstance(tensor, np.ndarray) else tensor


def _read_tensor(slot: _Slot, value: Any, executable: Executable, takes_blanks: bool) -> Any:
    device_tensor = None
    if isinstance(value, np.ndarray) or is_torch(value):
        if slot.is_packed and host_dtype(value) in ("int8", "float4_e2m1fn_x2"):
            value = value.view(sys.modules["torch"].uint8 if is_torch(value) else np.uint8)
        dtypes: Sequence[str] = [host_dtype(value)]
    elif device_tensor := executable.device_tensor(value):
        dtypes = device_tensor.dtypes
    else:
        raise ValueError(f"must be a tensor, not {type(value).__name__}")
    if slot.dtype not in dtypes:
        raise ValueError(f"must have dtype {slot.dtype}, but has dtype {dtypes[0]}")
    if takes_blanks and is_torch(value) and value.is_meta:
        tensor: Any = BlankTensor(tuple(value.shape), tuple(value.stride()))
    else:
        tensor = device_tensor or as_array(value)
    if device_tensor and set(tensor.shape[: (extra := max(len(tensor.shape) - len(slot.shape), 0))]) == {1}:
        tensor = replace(tensor, shape=tensor.shape[extra:])
    if len(tensor.shape) != len(slot.shape):
        raise ValueError(f"must have shape {_show(slot.param.shape or ())}, but has shape {tensor.shape}")
    return tensor


def _read_scalar(dtype: str, value: Any) -> int | float:
    if (isinstance(value, np.generic | np.ndarray) or is_torch(value)) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, int | float) or (isinstance(value, float) and not nodes.is_float(dtype)):
        raise ValueError(f"must be a scalar of dtype {dtype}, not {type(value).__name__}")
    if not nodes.is_float(dtype):
        least, greatest = integer_range(dtype)
        if least <= value <= greatest:
            return int(value)
    elif isinstance(value, float) or value.bit_length() < 1024:
        rounded = float(convert(float(value), dtype))
        if math.isfinite(rounded) or not math.isfinite(value):
            return rounded
    raise ValueError(f"is {value}, which is out of the range of {dtype}")


def _strides(tensor: Any) -> tuple[int, ...]:
    """In elements."""
    if isinstance(tensor, DeviceTensor):
        return row_major(tensor.shape)
    if isinstance(tensor, BlankTensor):
        return tensor.strides
    return tuple(stride // tensor.itemsize for stride in tensor.strides)


def _show(shape: Iterable[Any], brackets: str = "()") -> str:
    extents = list(map(str, shape))
    comma = "," if len(extents) == 1 and brackets == "()" else ""
    return f"{brackets[0]}{', '.join(extents)}{comma}{brackets[1]}"
