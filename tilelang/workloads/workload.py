"""A model with an example of its inputs, and the suite's by name."""

from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..errors import CompileError
from ..target.options import nearest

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
    """`inputs`, `quantize` and `fallback` are as for `tilelang.pytorch.compile`."""

    name: str
    model: Any
    inputs: Any
    quantize: bool = False
    fallback: bool = False

    def compile(self, target: Any = None, options: Any = None, execution_backend: str | None = None) -> "CompiledModel":
        """Integer-valued layers saturate, without a warning."""
        return self._prepare(target, options, execution_backend, compiles=True)

    def _prepare(self, target: Any, options: Any, execution_backend: str | None, compiles: bool) -> "CompiledModel":
        require_torch()
        from ..pytorch.model import prepare, settings_of

        settings = settings_of(self.name, target, options, execution_backend, self.fallback, self.quantize)
        return prepare(self.model, self.inputs, replace(settings, saturate=settings.is_integer), compiles=compiles)


def require_torch() -> None:
    try:
        import_module("tilelang.pytorch")
    except ModuleNotFoundError as error:
        raise CompileError(str(error)) from None


def suite(name: str) -> Workload:
    """A new copy of one of the models in `SUITE`, with the same weights each time."""
    if name not in SUITE:
        raise CompileError(f"the suite has no model {name!r}", hint=nearest(name, SUITE, "models"))
    require_torch()
    from .models import build

    return Workload(name, *build(name))


def as_workload(given: str | Workload) -> Workload:
    if not isinstance(given, str | Workload):
        raise TypeError(f"expected a name in the suite, or Workload(name, model, inputs), not {type(given).__name__}")
    return suite(given) if isinstance(given, str) else given
