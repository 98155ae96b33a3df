"""The tensors that an option keeps in block floating point."""

from tilelang.errors import CompileError
from tilelang.ir.nodes import Module

from ...ir.formats import BLOCK_FLOATS, Format, option_for
from ...ir.tensix import option


def compressed_tensors(mod: Module) -> dict[str, Format]:
    formats: dict[str, Format] = {}
    for format in BLOCK_FLOATS:
        for name in str(option(mod, option_for(format))).replace(",", " ").split():
            if formats.setdefault(name, format) is not format:
                message = f"{option_for(formats[name])} and {option_for(format)} both name {name}"
                raise CompileError(message, hint="leave it out of one")
    return formats
