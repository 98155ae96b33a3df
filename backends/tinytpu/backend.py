"""The entry point through which the core finds this backend."""

from tilelang.targets.backend import Backend

from .commands import add_commands
from .pipeline import PIPELINE
from .runtime.executable import TinyTpuExecutable
from .target import KIND, OPTIONS, describe
from .testbench.bench import Testbench

BACKEND = Backend(
    kind=KIND,
    names={KIND: {}},
    describe=describe,
    pipeline=PIPELINE,
    load=lambda mod, _execution_backend: TinyTpuExecutable(mod),
    options=OPTIONS,
    flag_prefix="tpu",
    execution_backends=("sim",),
    add_commands=add_commands,
    has_floats=False,
    evaluation=Testbench(),
)
