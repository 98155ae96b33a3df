"""What a call must give a kernel: its tensors, its scalars and its dynamic sizes."""

from . import nodes
from .nodes import Buffer, PrimFunc, Var

WORKSPACES = "tl.workspaces"  # function attribute: how many of the last parameters are `T.alloc_global` tensors
OUTPUTS = "tl.outputs"  # attribute of a `@T.prim_func`: how many parameters before those are `T.empty` tensors
PACKED = "tl.packed"  # function attribute: the names of the uint8 tensors whose bytes each hold two 4-bit elements
STORAGE = "tl.storage"  # function attribute: the formats of tensors, where a model has read the options that name them
ARGUMENTS = "tl.arguments"  # function attribute: the parameter behind each argument of a library operation
UNROLLED = "tl.unrolled"  # function attribute: how many statements a loop over Python values made, with its span


def kernel_name(func: PrimFunc) -> str:
    return str(func.attrs["global_symbol"])


def callers_params(func: PrimFunc) -> list[Var]:
    """The parameters that the caller knows of. The workspaces after them are allocated for each call."""
    return list(func.params)[: len(func.params) - int(func.attrs.get(WORKSPACES, 0))]


def tensor_params(func: PrimFunc) -> list[Buffer]:
    return [param for param in func.params if nodes.is_buffer(param)]


def size_vars(tensor: Buffer) -> list[Var]:
    """The variables in a tensor's shape and strides."""
    return [var for size in (*tensor.shape, *tensor.strides) for var in nodes.find(size, Var)]


def scalar_vars(func: PrimFunc) -> list[Var]:
    """The scalar parameters and then the dynamic sizes, each once."""
    scalars = [param for param in func.params if not nodes.is_buffer(param)]
    return list(dict.fromkeys(scalars + [var for tensor in tensor_params(func) for var in size_vars(tensor)]))
