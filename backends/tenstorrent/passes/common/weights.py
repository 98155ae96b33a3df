"""The tensors that an option keeps in block floating point."""

from tilelang.ir.nodes import Module

from ...ir.tensix import option


def compressed_tensors(mod: Module) -> list[str]:
    return str(option(mod, "bfloat8_weights")).replace(",", " ").split()
