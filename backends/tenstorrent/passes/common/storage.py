"""How a tensor will probably be stored, for choices that are made before `encode_tensors` settles that."""

from tilelang.ir import nodes
from tilelang.ir.nodes import Buffer, Module

from ...ir.formats import Format
from ...ir.tensix import Tensix
from ...ir.types import ProgramType
from .weights import compressed_tensors


def encoding_of(name: str, dtype: str, mod: Module) -> Format | None:
    """Unless this form of the kernel keeps the tensor wide."""
    is_wide = name in ProgramType.of(mod["main"]).wide or not Tensix.of(mod).dst_is_32_bit
    return None if is_wide else Format.encoding(dtype)


def likely_format(tensor: Buffer, is_shared: bool, mod: Module) -> Format:
    """Several blocks load the same tiles of one that `is_shared`. They would each have to decode a float8."""
    dtype = nodes.dtype_of(tensor)
    encoding = None if is_shared and dtype.startswith("float8") else encoding_of(tensor.name, dtype, mod)
    return compressed_tensors(mod).get(tensor.name) or encoding or Format.holding(dtype)
