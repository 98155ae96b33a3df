"""Making up and comparing torch tensors."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ..language import dtype
from ..profiler.supply import TensorSupplyType, made_up
from ..tensors import to_torch
from ..testing import torch_assert_close

__all__ = ["TensorSupplyType", "get_tensor_supply", "is_float8_dtype", "map_torch_type", "torch_assert_close"]


def get_tensor_supply(supply_type: TensorSupplyType = TensorSupplyType.Integer) -> Callable[[Any], Any]:
    """A function that makes up a tensor for one of a kernel's `params`. torch's seed decides what it holds."""

    def supply(param: Any) -> Any:
        if param.shape is None or not all(isinstance(extent, int) for extent in param.shape):
            raise ValueError(f"cannot make up a tensor for {param}, which has no static shape")
        seed = int(importlib.import_module("torch").randint(2**31, (), device="cpu"))
        return to_torch(made_up(np.random.default_rng(seed), supply_type, param.shape, param.dtype))

    return supply


def is_float8_dtype(spelling: Any) -> bool:
    return "float8" in str(spelling)


def map_torch_type(spelling: Any) -> Any:
    return dtype(spelling).as_torch()
