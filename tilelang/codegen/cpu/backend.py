"""What the cpu target gives the core."""

from ...targets.backend import Backend
from ...targets.options import Option
from .machine import KIND, describe
from .pipeline import PIPELINE
from .runtime.executable import CpuExecutable
from .runtime.native import build
from .upgrade_ir import upgrade_ir

_NUM_THREADS = Option(
    "num_threads",
    int,
    None,
    "The most threads that run blocks. By default `TVM_NUM_THREADS`, `OMP_NUM_THREADS`, or else one for each core",
    least=1,
)

BACKEND: Backend = Backend(
    kind=KIND,
    names={"cpu": {}, "llvm": {}, "c": {}},
    describe=describe,
    pipeline=PIPELINE,
    load=lambda mod, _execution_backend: CpuExecutable(build(mod)),
    restore=lambda files, _execution_backend: CpuExecutable(files),
    options=(_NUM_THREADS,),
    flag_prefix="cpu",
    upgrade_ir=upgrade_ir,
)
