"""The tensors that an option keeps in block floating point."""

from tilelang.errors import CompileError
from tilelang.ir import nodes
from tilelang.ir.nodes import Module
from tilelang.ir.signature import ARGUMENTS, STORAGE

from ...ir.formats import BLOCK_FLOATS, Format, option_for
from ...ir.tensix import option


def arguments_of(mod: Module) -> dict[str, str]:
    """For a library operation's kernel, the tensor behind each argument."""
    return dict(nodes.plain(mod["main"].attrs.get(ARGUMENTS, {})))


def compressed_tensors(mod: Module) -> dict[str, Format]:
    if (chosen := mod["main"].attrs.get(STORAGE)) is not None:
        return {name: Format(storage) for name, storage in nodes.plain(chosen).items()}
    formats: dict[str, Format] = {}
    for format in BLOCK_FLOATS:
        for given in str(option(mod, option_for(format))).replace(",", " ").split():
            name = arguments_of(mod).get(given, given)
            if formats.setdefault(name, format) is not format:
                message = f"{option_for(formats[name])} and {option_for(format)} both name {given}"
                raise CompileError(message, hint="leave it out of one")
    return formats
