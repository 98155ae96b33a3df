"""Made-up inputs for a kernel, and copies of inputs for a run that may change them."""

import importlib
import importlib.util
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np

from ..ir import nodes
from ..ir.numbers import numpy_dtype
from ..targets.kernel import Signature
from ..targets.resolve import installed_backends
from ..tensors import as_array, is_host_tensor, is_torch, to_torch


class TensorSupplyType(Enum):
    """What made-up inputs hold. `Auto` is `Uniform` for floats of 16 bits or more, and `Integer` for the rest."""

    Integer = 1  # -2 to 2
    Uniform = 2  # -1 to 1
    Normal = 3  # about -1, as upstream has it: scripts' tolerances were set on that
    Randn = 4
    Zero = 5
    One = 6
    Auto = 7


def make_inputs(signature: Signature, supply: TensorSupplyType, sizes: Mapping[str, float] | None = None) -> list[Any]:
    """NumPy arrays, the same at each call. `sizes` gives the dynamic sizes and the scalar parameters."""
    generator = np.random.default_rng(0)
    inputs: list[Any] = []
    for param, shape, strides in signature.input_layouts(sizes or {}):
        if param.shape is None:
            inputs.append((sizes or {})[param.name])
        else:
            values = made_up(generator, supply, shape, param.dtype)
            inputs.append(with_strides(values, [stride * values.itemsize for stride in strides]))
    return inputs


def on_host(signature: Signature, inputs: Sequence[Any]) -> list[Any]:
    """The inputs, with a made-up array in the place of each tensor that is on a device."""
    generator, arrays = np.random.default_rng(0), list(inputs)
    for at, (param, value) in enumerate(zip(signature.inputs, inputs, strict=False)):
        if param.shape is not None and hasattr(value, "shape") and not is_host_tensor(value):
            arrays[at] = made_up(generator, TensorSupplyType.Auto, tuple(value.shape), param.dtype)
    return arrays


def made_up(generator: np.random.Generator, supply: TensorSupplyType, shape: Sequence[int], dtype: str) -> np.ndarray:
    return _values(generator, supply, shape, dtype).astype(numpy_dtype(dtype))


def _values(generator: np.random.Generator, supply: TensorSupplyType, shape: Sequence[int], dtype: str) -> np.ndarray:
    is_float = nodes.is_float(dtype)
    if supply in (TensorSupplyType.Zero, TensorSupplyType.One):
        return np.full(shape, float(supply is TensorSupplyType.One))
    if supply is TensorSupplyType.Auto and numpy_dtype(dtype).itemsize > 1:
        supply = TensorSupplyType.Uniform
    if is_float and supply is TensorSupplyType.Uniform:
        return np.asarray(generator.uniform(-1, 1, shape))
    if is_float and supply in (TensorSupplyType.Normal, TensorSupplyType.Randn):
        return np.asarray(generator.standard_normal(shape) - (supply is TensorSupplyType.Normal))
    # Rounded to integers, the other distributions would be nearly all zeros.
    least, greatest = (0, 1) if dtype == "bool" else (0, 2) if dtype.startswith("uint") else (-2, 2)
    return np.asarray(generator.integers(least, greatest + 1, shape), "float32")


def with_strides(values: np.ndarray, strides: Sequence[int]) -> np.ndarray:
    """A copy. `strides` are in bytes, and none stands for row-major."""
    if not strides or not values.size or min(strides) < 0:
        return values.copy()
    reach = sum((extent - 1) * stride for extent, stride in zip(values.shape, strides, strict=True))
    array = np.ndarray(values.shape, values.dtype, np.zeros(reach + values.itemsize, "uint8"), 0, tuple(strides))
    array[...] = values
    return array


def for_reference(inputs: Sequence[Any]) -> list[Any]:
    """Made-up inputs as torch tensors, which reference programs expect, if torch is installed."""
    if importlib.util.find_spec("torch") is None:
        return list(inputs)
    importlib.import_module("torch")
    return [to_torch(value) if isinstance(value, np.ndarray) else value for value in inputs]


def copies(inputs: Sequence[Any]) -> list[Any]:
    """Each tensor copied, with its kind and its strides."""
    return [_copy(value) if is_host_tensor(value) else _copy_on_device(value) for value in inputs]


def _copy_on_device(value: Any) -> Any:
    backends = () if np.isscalar(value) else installed_backends()
    return next((copy for backend in backends if (copy := backend.copy_tensor(value)) is not None), value)


def _copy(tensor: Any) -> Any:
    array = as_array(tensor)
    array = with_strides(array, array.strides)
    return to_torch(array) if is_torch(tensor) else array
