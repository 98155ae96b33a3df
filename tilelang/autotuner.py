"""Choosing the fastest of a kernel's configurations."""

from .host.tuning.decorator import autotune
from .host.tuning.inputs import set_autotune_inputs
from .host.tuning.results import AutotuneResult, Trial
from .host.tuning.tuner import AutoTuner

__all__ = ["AutoTuner", "AutotuneResult", "Trial", "autotune", "set_autotune_inputs"]
