"""Arguments that existing TileLang programs pass to steer a GPU compiler. None changes a result."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tvm

from ..errors import CompileError
from ..files import write_files
from ..ir.nodes import Module
from ..ir.signature import kernel_name
from ..targets.backend import Backend
from . import saved_ir
from .job import Job

# Ways to launch a GPU kernel. Each stands for the target's default here.
_UPSTREAM_EXECUTION_BACKENDS = ("auto", "ctypes", "cutedsl", "cython", "dlpack", "nvrtc", "torch", "tvm_ffi")


class _AnyKey(type):
    def __getattr__(cls, name: str) -> "PassConfigKey":
        if not name.startswith(("TL_", "TIR_")):
            raise AttributeError(f"PassConfigKey has no member {name!r}; its names begin with TL_ or TIR_")
        return PassConfigKey(name.lower().replace("_", ".", 1))


class PassConfigKey(str, metaclass=_AnyKey):
    """The keys of `pass_configs`. Every `TL_*` and `TIR_*` name is a member."""

    @property
    def name(self) -> str:
        return self.upper().replace(".", "_")

    @property
    def value(self) -> str:
        return str(self)


def check_hints(pass_configs: Any, compile_flags: Any) -> None:
    if pass_configs is not None and not isinstance(pass_configs, Mapping):
        raise CompileError(f"pass_configs must be a dict, not {type(pass_configs).__name__}")
    for key in pass_configs or ():
        if not isinstance(key, str) or "." not in key:
            hint = "use a member of tilelang.PassConfigKey; a target's own settings go in `options`"
            raise CompileError(f"pass_configs has no key {key!r}", hint=hint)
    if compile_flags is not None and not isinstance(compile_flags, Sequence):
        raise CompileError(f"compile_flags must be a string or a list, not {type(compile_flags).__name__}")


def resolve_execution_backend(backend: Backend, name: str | None) -> str | None:
    """One of the backend's own execution backends, or None for its default."""
    if name in backend.execution_backends:
        return name
    if name is None or name in _UPSTREAM_EXECUTION_BACKENDS:
        return None
    choices = " or ".join(map(repr, backend.execution_backends))
    hint = f"give {choices}" if choices else "leave execution_backend out"
    raise CompileError(f"the {backend.kind} target has no execution backend {name!r}", hint=hint)


def hinted_options(backend: Backend, pass_configs: Mapping[str, Any] | None) -> dict[str, Any]:
    """The options that `pass_configs` stands for."""
    is_serial = not (pass_configs or {}).get(PassConfigKey.TL_CPU_PARALLEL, True)
    return {"num_threads": 1} if is_serial and any(option.name == "num_threads" for option in backend.options) else {}


def dump_folder(pass_configs: Mapping[str, Any] | None) -> Path | None:
    if pass_configs and pass_configs.get(PassConfigKey.TL_ENABLE_DUMP_IR):
        return Path(pass_configs.get(PassConfigKey.TL_DUMP_IR_DIR) or "dump_ir")
    return None


@contextmanager
def dumping_passes(folder: Path | None, job: Job) -> Iterator[None]:
    """Writes the IR after each pass that runs inside this to a folder of the kernel's own in `folder`."""
    if folder is None:
        yield
        return
    identity = hashlib.sha256(repr((tvm.ir.save_json(job.func), job.target.key, job.options)).encode())
    listings: dict[Path, bytes] = {}

    @tvm.ir.instrument.pass_instrument
    class Dump:
        def run_after_pass(self, mod: Module, info: Any) -> None:
            listings[Path(f"{len(listings):03}_{info.name}.py")] = saved_ir.listing(mod).encode()

    try:
        with tvm.transform.PassContext(instruments=[Dump()]):
            yield
    finally:
        own = folder / f"{kernel_name(job.func)}_{identity.hexdigest()[:8]}"
        write_files(own, listings, max((Path(each.name) for each in own.glob("[0-9][0-9][0-9]_*.py")), default=None))
