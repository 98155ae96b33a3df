"""Choosing the fastest of a kernel's configurations."""

from .decorator import autotune
from .inputs import set_autotune_inputs
from .results import AutotuneResult, Trial
from .tuner import AutoTuner

__all__ = ["AutoTuner", "AutotuneResult", "Trial", "autotune", "set_autotune_inputs"]
