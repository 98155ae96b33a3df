"""Compiles PyTorch models: directly with `compile`, or through `torch.compile(model, backend="tilelang")`.

A model passes through `capture`, `graph`, `planner` and `runtime`, in that order. Only the first needs torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .planner.lowering import Refusal, UnsupportedModel
from .runtime.report import Layer

if TYPE_CHECKING:
    from .model import CompiledModel, compile

__all__ = ["CompiledModel", "Layer", "Refusal", "UnsupportedModel", "compile"]


def __getattr__(name: str) -> Any:
    """The names that need torch are imported at their first use."""
    if name in ("CompiledModel", "compile"):
        return getattr(import_module(".model", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
