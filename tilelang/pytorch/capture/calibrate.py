"""Finds the int8 scale of every activation, from the values that it takes on sample inputs."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from ...errors import CompileError
from ...ops.integer.layer import INT8
from .captured import Captured
from .random_state import RandomState

# Without calibration data, a scale leaves this room above a call's values, and lasts while they fill this much.
_HEADROOM, _LEAST_FILL = 1.1, 0.5
_MOST_CLIPPED = 0.25  # of an input's norm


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


def _observe(captured: Captured, leaves: Sequence[Any], observe: Callable[[str, torch.Tensor], Any]) -> None:
    """Shows `observe` the name and the finite values of each node that depends on the inputs."""
    varying = captured.varying(leaves)

    def after(name: str, value: torch.Tensor) -> torch.Tensor:
        if name in varying and (finite := value[value.isfinite()]).numel():
            observe(name, finite.float())
        return value

    with RandomState(captured.generators).replayed():
        captured.evaluate(leaves, after)


def calibrate(calls: Iterable[tuple[Captured, Sequence[Any]]]) -> dict[str, float]:
    """The scale that loses least for each node, by name. It may clip a few outliers."""
    observers: dict[str, Any] = defaultdict(_observer())
    for captured, leaves in calls:
        _observe(captured, leaves, lambda name, values: observers[name](values))
    return {name: float(observer.calculate_qparams()[0]) for name, observer in observers.items()}


def fitted(captured: Captured, leaves: Sequence[Any], earlier: Mapping[str, float]) -> dict[str, float]:
    """Scales that clip nothing in this call. Each earlier one that suits it stays, so that they settle."""
    scales = dict(earlier)

    def fit(name: str, values: torch.Tensor) -> None:
        least = float(values.abs().max()) / INT8.max
        if name not in scales or (least and not _LEAST_FILL <= least / scales[name] <= 1):
            scales[name] = least * _HEADROOM or 1.0

    _observe(captured, leaves, fit)
    return scales


class Int8Ranges:
    """Whether every int8 tensor of a call used much of its range, and none reached the end of it."""

    are_suited = True

    def observe(self, array: np.ndarray) -> None:
        if array.dtype == np.int8 and array.size:
            peak = max(int(array.max()), -int(array.min()))
            self.are_suited &= _LEAST_FILL * INT8.max <= peak < INT8.max


def require_calibrated(captured: Captured, leaves: Sequence[Any], scales: Mapping[str, float]) -> None:
    """Outliers may be clipped, but not the bulk of an input."""
    for node, (x, position) in zip(
        captured.graph.find_nodes(op="placeholder"), captured.arguments(leaves), strict=True
    ):
        if position is not None and x.is_floating_point() and node.name in scales:
            sizes, most = x.detach().double().nan_to_num(0, 0, 0).abs(), scales[node.name] * INT8.max
            if (sizes - most).relu().norm() > _MOST_CLIPPED * sizes.norm():
                raise ValueError(
                    f"{node.name} reaches {float(sizes.max()):.3g}, but its calibration data only {most:.3g}; "
                    "give calibration data that is like the real inputs"
                )
