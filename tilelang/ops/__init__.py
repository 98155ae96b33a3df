"""Kernels with torch's signatures, written in the language and compiled once for each shape."""

from .attention_op import flash_attention
from .elementwise_op import (
    add,
    div,
    elementwise,
    exp,
    gelu,
    log,
    maximum,
    minimum,
    mul,
    relu,
    rsqrt,
    sigmoid,
    silu,
    sqrt,
    sub,
    tanh,
)
from .matmul_op import linear, matmul
from .norm_op import layer_norm, rms_norm
from .operation import CompiledOp
from .reduce_op import amax, amin, mean, sum
from .softmax_op import log_softmax, softmax

__all__ = [
    "CompiledOp",
    "add",
    "amax",
    "amin",
    "div",
    "elementwise",
    "exp",
    "flash_attention",
    "gelu",
    "layer_norm",
    "linear",
    "log",
    "log_softmax",
    "matmul",
    "maximum",
    "mean",
    "minimum",
    "mul",
    "relu",
    "rms_norm",
    "rsqrt",
    "sigmoid",
    "silu",
    "softmax",
    "sqrt",
    "sub",
    "sum",
    "tanh",
]
