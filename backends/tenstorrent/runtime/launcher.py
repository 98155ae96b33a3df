"""Runs the launches of a program.json, keeping each tensor in the layout that the next launch needs.

This file, `devices.py` and `ttnn_device.py` are also the text of an export's run.py, so they import little of ours.
"""

import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..ir.moderate import MODERATE
from ..ir.payloads import converted

FORMAT_VERSION = 5
_LEAST_NORMAL_FLOAT16, _NEGLIGIBLE = 2.0**-14, 2.0**-11


def upgraded(program: Mapping[str, Any]) -> Mapping[str, Any]:
    """A program of any released format, in the newest."""
    if program["format_version"] not in range(2, FORMAT_VERSION + 1):
        raise ValueError(f"this reads programs of formats 2 to {FORMAT_VERSION}, not {program['format_version']}")
    if program["format_version"] == 2:
        tensors = {name: {**tensor, "filled": False} for name, tensor in program["tensors"].items()}
        launches = [{**launch, "reader_on_brisc": False} for launch in program["launches"]]
        program = {**program, "format_version": 3, "tensors": tensors, "launches": launches, "assertions": None}
    if program["format_version"] == 3:
        launches = [{**launch, "has_guards": False, "after_alarm": False} for launch in program["launches"]]
        program = {**program, "format_version": 4, "launches": launches, "scanned": [], "exact": None}
    if program["format_version"] == 4:
        program = {**program, "format_version": 5, "wide": None}
    return program


def host_dtype(storage: str) -> str:
    """The NumPy dtype that holds every value of a device's format."""
    return "float32" if "float" in storage else storage


_ARITHMETIC = {each.__name__: each for each in (np.add, np.subtract, np.multiply, np.floor_divide)} | {"mod": np.mod}


def gathered(array: np.ndarray, gather: Mapping[str, Any] | None) -> np.ndarray:
    """The elements at a view's `gather`, and zeros where that lies outside the array."""
    if gather is None:
        return array
    axes = np.indices(gather["shape"], sparse=True)

    def value(expr: Any) -> Any:
        if isinstance(expr, list):
            return _ARITHMETIC[expr[0]](*map(value, expr[1:]))
        return expr if isinstance(expr, int) else axes[expr["axis"]]

    # A border of zeros stands for all that is outside.
    index = (np.clip(value(expr), -1, size) + 1 for expr, size in zip(gather["index"], array.shape, strict=True))
    return np.broadcast_to(np.pad(array, 1)[tuple(index)], gather["shape"])


class Arrangement:
    """How a tensor becomes a stack of matrices, which are then tiled.

    Two of its axes, or fewer, become the matrices' rows and columns. Such an axis may first be padded and cut
    into chunks. The stack runs over the other axes in order, then over the chunks.

    Before all that, a view may *fold* the tensor: its last long axis is cut into rows, and zeros fill up the last.
    `shape` is then that of the folded tensor, and `whole` the tensor's own. Or it may *gather* from the tensor.
    """

    def __init__(self, shape: list[int], view: Mapping[str, Any]) -> None:
        self.whole, self.fold = list(shape), view.get("fold")
        self.gather = view.get("gather")
        shape = self.gather["shape"] if self.gather else shape
        if self.fold:
            *outer, self.length = self.whole[: self.fold["axis"] + 1]
            shape = [*outer, -(-self.length // self.fold["width"]), self.fold["width"]]
        self.shape, self.storage = list(shape), view["storage"]
        self.host_dtype = host_dtype(self.storage)
        self.wide = view.get("wide")  # a dtype of 64 bits, each element of which is two columns
        self.is_paired = bool(view.get("paired"))  # its tiles have bytes in the order in which the packer writes them
        self.key = (*view["axes"], *view["chunks"], *([self.fold["width"]] if self.fold else []))
        self.is_row_major = view.get("row_major", False)  # only a call on ttnn tensors has such a view
        self.key += ("row_major",) * self.is_row_major + (str(self.gather),) * bool(self.gather)
        self.is_native = self.key == (
            len(shape) - 2 if len(shape) > 1 else None,
            len(shape) - 1 if shape else None,
            0,
            0,
        )
        self.axes = view["axes"]
        self.chunks = chunks = {axis: chunk for axis, chunk in zip(view["axes"], view["chunks"], strict=True) if chunk}
        self.padded = [
            -(-size // chunks[axis]) * chunks[axis] if axis in chunks else size for axis, size in enumerate(shape)
        ]
        self.split: list[int] = []  # the shape with each chunked axis as two
        last = {}  # where each axis, or its part within a chunk, is in `split`
        for axis, size in enumerate(self.padded):
            self.split += [size // chunks[axis], chunks[axis]] if axis in chunks else [size]
            last[axis] = len(self.split) - 1
        lanes = [last[axis] for axis in view["axes"] if axis is not None]
        stack = [last[axis] for axis in last if axis not in view["axes"]] + [last[axis] - 1 for axis in chunks]
        self.order, self.depth = stack + lanes, len(stack)
        self.permuted = [self.split[place] for place in self.order]
        self.inverse = [self.order.index(place) for place in range(len(self.order))]
        matrix = [1 if axis is None else self.split[last[axis]] for axis in view["axes"]]
        self.stacked = [math.prod(self.permuted[: self.depth]), matrix[0], matrix[1] * (2 if self.wide else 1)]

    def arrange(self, array: np.ndarray) -> np.ndarray:
        array = gathered(array, self.gather)
        if self.fold:
            *outer, rows, width = self.shape
            ends = [(0, 0)] * len(outer) + [(0, rows * width - self.length)]
            array = np.pad(array.reshape(*outer, self.length), ends).reshape(self.shape)
        if self.padded != self.shape:
            array = np.pad(array, [(0, padded - size) for padded, size in zip(self.padded, self.shape, strict=True)])
        arranged = converted(array.reshape(self.split).transpose(self.order), self.wide or self.host_dtype)
        return arranged.reshape(-1).view(self.host_dtype).reshape(self.stacked)

    def restore(self, stacked: np.ndarray) -> np.ndarray:
        stacked = np.ascontiguousarray(stacked).view(self.wide or stacked.dtype)
        padded = stacked.reshape(self.permuted).transpose(self.inverse).reshape(self.padded)
        array = padded[tuple(slice(size) for size in self.shape)]
        if self.fold:
            *outer, rows, width = self.shape
            return array.reshape(*outer, rows * width)[..., : self.length].reshape(self.whole)
        return array


class Device(ABC):
    """Something that holds tiled tensors and runs launches on them."""

    @abstractmethod
    def create(self, layout: Arrangement, is_zeroed: bool) -> Any:
        """A new tensor on the device, which holds zeros or else anything."""

    @abstractmethod
    def place(self, tensor: Any, layout: Arrangement) -> Any:
        """Puts a tensor on the device in a layout."""

    @abstractmethod
    def fetch(self, placed: Any, layout: Arrangement) -> Any:
        """The tensor that `place` would have made `placed` from."""

    @abstractmethod
    def launch(self, number: int, program: Mapping[str, Any], placed: Mapping[str, Any]) -> None:
        """Runs one launch, given the placed tensor for each of its views."""

    def alarm_has_sounded(self) -> bool:
        """Whether a guard of the launches so far has met a number that is not moderate. It waits for them."""
        return False


def scalar_word(scalar: Mapping[str, Any], program: Mapping[str, Any]) -> int:
    """A scalar as the 32 bits of a run-time argument."""
    value = program["scalars"][scalar["name"]]
    if value is None:
        raise ValueError(f"{program['name']} needs a value for its scalar {scalar['name']}")
    if not scalar["is_float"] and not -(2**31) <= value < 2**31:
        raise ValueError(f"{program['name']}: parameter {scalar['name']} is {value}, and must fit 32 bits")
    return int(struct.unpack("<I", struct.pack("<f" if scalar["is_float"] else "<i", value))[0])


def run_program(program: Mapping[str, Any], device: Device, tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the new contents of the tensors that were written. One that is not given starts as zeros."""
    program = upgraded(program)
    for kernel in (kernel for launch in program["launches"] for kernel in launch["kernels"].values()):
        for scalar in kernel["scalars"]:
            scalar_word(scalar, program)
    copies: dict[str, dict[tuple[Any, ...], Any]] = {name: {} for name in program["tensors"]}
    written: dict[str, Arrangement] = {}  # the layout of each written tensor's newest copy

    def contents(name: str) -> Any:
        if (layout := written.get(name)) is None:
            return tensors.get(name)
        return device.fetch(copies[name][layout.key, layout.storage], layout)

    def placed_anew(name: str, layout: Arrangement) -> Any:
        if (tensor := contents(name)) is None:
            return device.create(layout, is_zeroed=not program["tensors"][name]["filled"])
        return device.place(tensor, layout)

    for number, launch in enumerate(program["launches"]):
        if launch["cores"] == 0:
            continue
        placed = {}
        for view_name, view in launch["views"].items():
            name = view["tensor"]
            layout = Arrangement(program["tensors"][name]["shape"], view)
            if (key := (layout.key, layout.storage)) not in copies[name]:
                copies[name][key] = placed_anew(name, layout)
            placed[view_name] = copies[name][key]
            if view["writes"]:
                written[name], copies[name] = layout, {key: placed[view_name]}
        device.launch(number, program, placed)
    return {name: contents(name) for name in written if not program["tensors"][name].get("temporary")}


def is_moderate(numbers: Any) -> bool:
    with np.errstate(over="ignore"):
        return bool(np.abs(np.asarray(numbers, np.float32)).max(initial=0) <= MODERATE)


def passes_scan(program: Mapping[str, Any], tensors: Mapping[str, Any]) -> bool:
    """Whether the host arrays and scalars are moderate, where the program counts on that. None stands for zeros."""
    given = {**program["scalars"], **tensors}
    return all(given.get(name) is None or is_moderate(given[name]) for name in program["scanned"])


def too_small_for_fpu(program: Mapping[str, Any], tensors: Mapping[str, Any]) -> set[str]:
    """The float16 host arrays whose subnormals the FPU would drop, and which need them."""
    views = (view for launch in program["launches"] for view in launch["views"].values() if view.get("flushed"))
    return {
        view["tensor"]
        for view in views
        if (array := tensors.get(view["tensor"])) is not None
        and _needs_subnormals(Arrangement(program["tensors"][view["tensor"]]["shape"], view).arrange(array))
    }


def _needs_subnormals(matrices: np.ndarray) -> bool:
    """Whether they are more than a negligible part of some row, column or tile."""
    with np.errstate(invalid="ignore", over="ignore"):
        squares = np.square(matrices)
        excess = np.where(squares < _LEAST_NORMAL_FLOAT16**2, squares, -(_NEGLIGIBLE**2) * squares)
    if excess.size == 0:
        return False
    sums, tiles = [excess.sum(axis) for axis in (1, 2) if excess.shape[axis] > 1], excess
    for axis in (1, 2):
        tiles = np.add.reduceat(tiles, range(0, tiles.shape[axis], 32), axis)
    return any((each > 0).any() for each in (*sums, tiles))


def run_unless_alarmed(program: Mapping[str, Any], device: Device, tensors: Mapping[str, Any]) -> dict[str, Any] | None:
    """As `run_program`, on host arrays that have passed the scan. It gives None if the call needs the exact form."""
    results = run_program(program, device, tensors)
    return None if device.alarm_has_sounded() else results
