"""What transfers ask of the circular buffers that they fill. `assign_buffers` grants it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from tilelang.errors import CompileError
from tilelang.ir import nodes
from tilelang.ir.nodes import Buffer, Module, PrimFunc
from tilelang.targets.description import query

_NEEDS = "tt.buffer_needs"  # function attribute


@dataclass(frozen=True)
class Need:
    """A `pinned` value shares neither its index nor its L1 with another, for the whole launch: other cores write to
    it, or what was popped is used again. Its buffer holds exactly `blocks` of it, unless that is 0, and is then
    described as "kept".

    `wished_blocks` is a depth that helps, and that may be cut where L1 is short. `storage` is the format of the
    tensor that it is loaded from. A value `through_scratch` is the compiler's own, so `num_stages` is only a wish.
    """

    pinned: bool = False
    blocks: int = 0
    wished_blocks: int = 0
    storage: str = ""
    through_scratch: bool = False


def needs_of(func: PrimFunc) -> dict[Buffer, Need]:
    return {value: Need(**nodes.plain(need)) for value, need in func.attrs.get(_NEEDS, ())}


def with_needs(func: PrimFunc, needs: Mapping[Buffer, Need]) -> PrimFunc:
    return func.with_attr(_NEEDS, [[value, asdict(need)] for value, need in {**needs_of(func), **needs}.items()])


def l1_budget(mod: Module) -> int:
    """The bytes of a core's L1 that circular buffers may take."""
    whole, asked = int(query(mod, "l1", "bytes")), int(query(mod, "options", "l1_budget"))
    if asked > whole:
        hint = "if your cores have more free, say so with the target's l1_bytes"
        raise CompileError(f"l1_budget is {asked:,} bytes, and a core has {whole:,}", hint=hint)
    return asked or whole
