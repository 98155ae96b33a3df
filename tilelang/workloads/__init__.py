"""Whole models as the unit of evaluation: a suite, specs of its layers, verification, claims, scope and sweeps.

Specs need no torch. It is imported when a model is first used.
"""

from .results import Sweep
from .specs.compiled import Check, CompiledSpec, compile_spec
from .specs.spec import Spec
from .specs.validate import load_spec
from .sweep import sweep
from .verification import Verification
from .verify import verify
from .workload import SUITE, Workload, suite

__all__ = [
    "SUITE",
    "Check",
    "CompiledSpec",
    "Spec",
    "Sweep",
    "Verification",
    "Workload",
    "compile_spec",
    "load_spec",
    "suite",
    "sweep",
    "verify",
]
