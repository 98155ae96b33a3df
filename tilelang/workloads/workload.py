"""A model with an example of its inputs, and the suite's by name."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..errors import CompileError
from ..targets.options import nearest
from ..targets.resolve import resolve_target

if TYPE_CHECKING:
    from ..pytorch import CompiledModel

SUITE = {
    "mlp_tiny": "the smallest model: two layers of four rows",
    "mlp_deep": "four small layers, whose cost is nearly all fixed",
    "mlp_small": "a middle shape",
    "mlp_wide": "two layers that fill TinyTPU's regions",
    "mlp_bias": "a bias, which maps, and a sigmoid, which TinyTPU must refuse",
    "fan_out": "one tensor with three readers, a residual and two outputs",
    "cnn": "two convolutions, a max-pool and a linear layer",
    "transformer": "a pre-norm block with causal attention, for targets with floats",
}


@dataclass(frozen=True)
class Workload:
    """`inputs`, `quantize`, `fallback` and `saturate` are as for `tilelang.pytorch.compile`.

    With `prefers_floats`, `saturate` is only for targets without floats. The others run the model as it is written.
    """

    name: str
    model: Any
    inputs: Any
    quantize: bool = False
    fallback: bool = False
    saturate: bool = False
    prefers_floats: bool = False

    def compile(self, target: Any = None, options: Any = None, execution_backend: str | None = None) -> "CompiledModel":
        return self._prepare(target, options, execution_backend, compiles=True)

    def _prepare(self, target: Any, options: Any, execution_backend: str | None, compiles: bool) -> "CompiledModel":
        require_torch()
        from ..pytorch.model import prepare, settings_of

        saturate = False if self.prefers_floats and resolve_target(target).backend.has_floats else self.saturate
        settings = settings_of(self.name, target, options, execution_backend, self.fallback, self.quantize, saturate)
        return prepare(self.model, self.inputs, settings, compiles=compiles)


def require_torch() -> None:
    """Comes before each import of a module that needs torch, which is optional and slow to import."""
    try:
        import_module("tilelang.pytorch.capture")
    except ModuleNotFoundError as error:
        raise CompileError(str(error)) from None


def suite(name: str) -> Workload:
    """A new copy of one of the models in `SUITE`, with the same weights each time.

    The published MLPs are defined to saturate each layer to int8, and the suite's other integer models follow them.
    """
    if name not in SUITE:
        raise CompileError(f"the suite has no model {name!r}", hint=nearest(name, SUITE, "models"))
    require_torch()
    from .models import build

    return Workload(name, *build(name), saturate=True, prefers_floats=True)


def as_workload(given: str | Workload) -> Workload:
    if not isinstance(given, str | Workload):
        raise TypeError(f"expected a name in the suite, or Workload(name, model, inputs), not {type(given).__name__}")
    return suite(given) if isinstance(given, str) else given
