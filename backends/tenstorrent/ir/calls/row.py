"""What the table of device calls says about each one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources
from typing import Any

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, Span, Stmt

KERNELS = ("reader", "compute", "writer")
DATA_MOVERS = ("reader", "writer")
COMPUTE_THREADS = ("unpack", "math", "pack")

UNITS = ("fpu", "sfpu")  # each has a current init of its own

PREFIX = "tt."
SPARE = "dst_spare"  # a slot that a call needs for itself, and leaves junk in


@cache
def helper_source(name: str) -> str:
    return (resources.files(__package__) / "cpp" / f"{name}.h").read_text(encoding="utf-8")


@dataclass(frozen=True, eq=False)
class DeviceCall:
    """One call. Parameters named `cb*` are circular buffers, `tile*` count from their front, and `dst*` are slots.

    `cpp` is a format string over the parameters. `header` is the file to include, and `helpers` name the
    C++ of our own, in cpp/, that it needs. `actions` maps each thread that takes part to the method of the
    simulator's thread that plays it; those that compute use `meaning`. That is a function of float32 tiles, or for a
    call of the FPU, of the tiles' places and the simulator's `Multiplier`.

    `init` must be in force, with the arguments of the same names, and `uninit` must follow before another. An
    init cancels those that share one of the `units` that it sets up. `formats` names the parameters whose formats
    SrcA and SrcB must be set to. A call that `accumulates` adds to what its slot holds. `yields` is the dtype of
    a computed tile, where that is not the last operand's.

    A row with `variants` stands for calls whose C++ is generated. It makes the row of each from its `variant`,
    a text that the call carries, and that row has the C++ as its `definition`. Its time goes by its `instructions`,
    and it has at most `code_bytes`.
    """

    name: str
    params: tuple[str, ...]
    cpp: str
    header: str | None
    actions: Mapping[str, str]
    meaning: Callable[..., Any] | None = None
    init: "DeviceCall | None" = None
    uninit: "DeviceCall | None" = None
    formats: tuple[str, str] | None = None
    helpers: tuple[str, ...] = ()
    yields: str | None = None
    returns: str = "void"
    units: tuple[str, ...] = UNITS
    accumulates: bool = False
    variants: "Callable[[str], DeviceCall] | None" = None
    variant: str = ""
    definition: str = ""
    instructions: int = 0
    code_bytes: int = 0

    @cached_property
    def function(self) -> str:
        """The C++ function's name, without template arguments."""
        return self.cpp.split("(")[0].split("<")[0]

    @cached_property
    def unpacks_to_dst(self) -> bool:
        """Whether it can take float32 past SrcA and SrcB, from a circular buffer that is set up for that."""
        return self.actions.get("math") == "move_to_dst"

    @cached_property
    def uses_sfpu(self) -> bool:
        return self.actions.get("math") == "compute_in_dst" or self.units == ("sfpu",)

    @cached_property
    def goes_by_formats(self) -> bool:
        """Whether it is an init that serves any circular buffers of the same formats as those it was given."""
        return set(self.params) <= {"cb", "cb_a", "cb_b"}

    @cached_property
    def borrows_sfpu(self) -> bool:
        """Whether the pack thread uses the SFPU for it. `uses_sfpu` is of the math thread."""
        return self.actions.get("pack") == "compute_in_dst"

    def runs_in(self, kernel: str) -> bool:
        return any(thread in self.actions for thread in (COMPUTE_THREADS if kernel == "compute" else [kernel]))

    @property
    def attributes(self) -> dict[str, str]:
        return {"variant": self.variant} if self.variant else {}

    def expr(self, *args: Any) -> Expr:
        return nodes.call(PREFIX + self.name, args, self.returns, **self.attributes)

    def stmt(self, *args: Any, span: Span | None = None) -> Stmt:
        return nodes.call_stmt(PREFIX + self.name, args, span, **self.attributes)

    def arguments(self, call: Expr) -> dict[str, Expr]:
        return dict(zip(self.params, call.args, strict=True))
