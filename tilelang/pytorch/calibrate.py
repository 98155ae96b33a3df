"""Finds the int8 scale of every activation, from the values that it takes on sample inputs."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any

import torch

from ..errors import CompileError
from ..specs.spec import INT8
from .capture import Captured


@cache
def _observer() -> Any:
    # Where there is no GPU, importing torchao logs that its CUDA kernels are missing.
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        from torchao.quantization.pt2e import HistogramObserver
    except ImportError as error:
        raise CompileError(
            f"quantisation needs torchao: {error}", hint="install tilelang's extra named quantize"
        ) from None
    finally:
        logging.disable(level)
    limits = {"quant_min": -INT8.max, "quant_max": INT8.max, "eps": torch.finfo(torch.float32).tiny}
    return partial(HistogramObserver, dtype=torch.int8, qscheme=torch.per_tensor_symmetric, **limits)


def calibrate(calls: Iterable[tuple[Captured, Sequence[Any]]]) -> dict[str, float]:
    """The scale that loses least for each node, by name. It may clip a few outliers."""
    observers: dict[str, Any] = defaultdict(_observer())
    for captured, leaves in calls:
        varying = captured.varying(leaves)

        def observe(name: str, value: torch.Tensor, varying: set[str] = varying) -> torch.Tensor:
            if name in varying and (finite := value[value.isfinite()]).numel():
                observers[name](finite.float())
            return value

        captured.evaluate(leaves, observe)
    return {name: float(observer.calculate_qparams()[0]) for name, observer in observers.items()}
