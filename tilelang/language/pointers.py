"""Parameters that are declared as pointers, and get their shapes in the body. The caller passes a tensor."""

from dataclasses import dataclass
from typing import Any

from .buffers import Buffer
from .statements.builder import refusal


class ptr:
    """Annotates a parameter that `T.make_tensor` gives a shape and a dtype. What it points to is a hint."""

    def __init__(self, dtype: Any = None, storage_scope: str = "global", *, is_size_var: bool = False) -> None:
        if storage_scope != "global":
            raise refusal(f"a parameter must be in global memory, not {storage_scope!r}")


@dataclass(eq=False)
class Pointer:
    """What such a parameter holds."""

    name: str
    tensor: Buffer | None = None

    @property
    def description(self) -> str:
        return f"the pointer `{self.name}`"

    @property
    def hint(self) -> str:
        return f"give it a shape with `T.make_tensor({self.name}, shape, dtype)`, and index that"

    def __getitem__(self, *_: Any) -> Any:
        raise refusal(f"cannot index {self.description}", self.hint)

    __setitem__ = __getitem__

    def __add__(self, _: Any) -> Any:
        raise refusal(f"cannot compute with {self.description}", self.hint)

    __radd__ = __sub__ = __add__
