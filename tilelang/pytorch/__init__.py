"""Compiles PyTorch models: directly with `compile`, or through `torch.compile(model, backend="tilelang")`."""

from importlib.util import find_spec as _find_spec

if _find_spec("torch") is None:
    raise ModuleNotFoundError("compiling a model needs PyTorch: install tilelang's extra named torch", name="torch")

from ..models.program import Layer
from .lowering import Refusal, UnsupportedModel
from .model import CompiledModel, compile

__all__ = ["CompiledModel", "Layer", "Refusal", "UnsupportedModel", "compile"]
