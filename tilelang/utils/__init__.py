"""Helpers that existing programs import."""

from . import device, tensor
from .tensor import TensorSupplyType, torch_assert_close

__all__ = ["TensorSupplyType", "device", "tensor", "torch_assert_close"]
