"""How a tensor will probably be stored, for choices that are made before `encode_tensors` settles that."""

from tilelang.ir import accesses, nodes
from tilelang.ir.nodes import Buffer, Module, PrimFunc

from ...ir.formats import Format
from ...ir.tensix import Tensix, option
from ...ir.types import LaunchType, ProgramType
from .weights import compressed_tensors


def encoding_of(name: str, dtype: str, mod: Module) -> Format | None:
    """Unless this form of the kernel keeps the tensor wide."""
    is_wide = name in ProgramType.of(mod["main"]).wide or not Tensix.of(mod).dst_is_32_bit
    return None if is_wide else Format.encoding(dtype)


def likely_format(tensor: Buffer, is_shared: bool, mod: Module) -> Format:
    """Several blocks load the same tiles of one that `is_shared`. They would each have to decode a float8,
    and a float that a launch stores.
    """
    dtype = nodes.dtype_of(tensor)
    is_decoded = dtype.startswith("float8") or (nodes.is_float(dtype) and _is_stored(tensor, mod))
    encoding = None if is_shared and is_decoded else encoding_of(tensor.name, dtype, mod)
    return compressed_tensors(mod).get(tensor.name) or encoding or Format.holding(dtype)


def is_tested(tensor: Buffer, mod: Module) -> bool:
    """Whether a guard will probably test each tile of it that is loaded: the host cannot scan what a launch stores."""
    program = ProgramType.of(mod["main"])
    if option(mod, "assume_finite") or program.is_exact or tensor.name in program.temporaries:
        return False
    return nodes.is_float(nodes.dtype_of(tensor)) and _is_stored(tensor, mod)


def _is_stored(tensor: Buffer, mod: Module) -> bool:
    return any(tensor.name in _stored_by(func) for func in mod.functions.values() if LaunchType.find(func))


def _stored_by(func: PrimFunc) -> set[str]:
    maps = LaunchType.of(func).index_maps
    names = (each.name for each in accesses.written(func.body) if nodes.scope_of(each) == nodes.GLOBAL)
    return {maps[name].tensor if name in maps else name for name in names}
