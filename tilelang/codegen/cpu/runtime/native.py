"""Native code: built by TVM's LLVM, kept as an object file, and linked in memory. No compiler or linker is run."""

import json
import re
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import tvm
import tvm_ffi_orcjit
from tvm import tirx

from ....errors import SimulationError
from ....ir import accesses, nodes
from ....ir.nodes import Module, Stmt
from ....ir.signature import kernel_name
from ....targets.description import query
from ....transform.note_filled_tensors import filled_tensors
from ..calls import STOP
from ..lowering.flatten_memory import SIGNATURE
from ..lowering.number_failures import FAILURES
from ..lowering.poll_for_interrupts import DURATION
from ..machine import CACHE_LINE, llvm_target
from . import interrupts, threads

OBJECT, SOURCE, _MANIFEST = "kernel.o", "kernel.ll", "kernel.json"

_FORMAT_VERSION = 2
_BRIEF = 0.05  # seconds for which Ctrl-C may wait
_MOST_BRIEF_CALLS = 4096
_MOST_KEPT = 256 << 20  # bytes of scratch memory that a thread keeps between calls
_LLVM_LOCK = threading.Lock()  # a target's options are LLVM's global state while it builds


@dataclass(frozen=True)
class Manifest:
    """What a caller must know of the code."""

    name: str
    tensors: list[str]
    written: list[str]
    scalars: list[str]
    filled: list[str]
    failures: list[str]
    num_threads: int | None
    is_threaded: bool
    duration: str


def build(mod: Module, tensors_overlap: bool = False) -> dict[str, bytes]:
    """The files from which `NativeCode` is made.

    Runs only those of TVM's passes that LLVM needs. The others do float algebra that changes results.
    """
    func, target, passes = mod["main"], llvm_target(mod), tirx.transform
    body = nodes.rewrite(func.body, tirx.AllocBuffer, _on_stack)
    entry = tirx.PrimFunc(func.params, body).with_attr({"global_symbol": "main", "tirx.noalias": not tensors_overlap})
    lower = tvm.transform.Sequential(
        [passes.BindTarget(target), passes.MakePackedAPI(), _stop_by_returning, passes.LowerTVMBuiltin()]
    )
    with _LLVM_LOCK:
        library = tvm.get_global_func("target.build.llvm")(lower(tvm.IRModule({"main": entry})), target)
        source = _without_addresses(str(library.inspect_source("ll")))
        with tempfile.TemporaryDirectory() as folder:
            library.write_to_file(str(path := Path(folder, OBJECT)))
            code = path.read_bytes()
    manifest = Manifest(
        kernel_name(func),
        **nodes.plain(func.attrs[SIGNATURE]),
        filled=filled_tensors(func),
        failures=nodes.plain(func.attrs[FAILURES]),
        num_threads=query(mod, "options", "num_threads"),
        is_threaded=any(map(accesses.is_parallel, nodes.find(func.body, tirx.For))),
        duration=str(func.attrs[DURATION]),
    )
    text = json.dumps({"format_version": _FORMAT_VERSION, **asdict(manifest)})
    return {OBJECT: code, SOURCE: source.encode(), _MANIFEST: text.encode()}


def _without_addresses(source: str) -> str:
    """TVM names each class of aliases by an address in the compiler, which differs from run to run."""
    names: dict[str, str] = {}
    return re.sub(r'(?<== !\{!")0x[0-9a-f]+', lambda old: names.setdefault(old[0], f"buffer{len(names)}"), source)


def _on_stack(allocation: Stmt) -> Stmt:
    return tirx.AllocBuffer(allocation.buffer, annotations={"disable_lower_builtin": nodes.const(1)})


@nodes.function_pass
def _stop_by_returning(func: nodes.PrimFunc, _mod: Module) -> nodes.PrimFunc:
    """A thread's share and an outlined body become functions, but TVM's earlier passes refuse a `return` there."""

    def stop(stmt: Stmt) -> Stmt:
        return tirx.Return(nodes.const(0)) if nodes.op_name(stmt) == STOP else stmt

    return nodes.with_body(func, nodes.rewrite(func.body, tirx.Evaluate, stop))


@cache
def _linker() -> tvm_ffi_orcjit.ExecutionSession:
    return tvm_ffi_orcjit.ExecutionSession(orc_rt=None)


class _Scratch(threading.local):
    """The calling thread's memory for tiles."""

    memory: np.ndarray | None = None
    address = size = 0

    def resize(self, size: int) -> None:
        self.memory = np.empty(size + CACHE_LINE, np.uint8)
        self.address, self.size = -(-self.memory.ctypes.data // CACHE_LINE) * CACHE_LINE, size


_scratch = _Scratch()


class NativeCode:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        fields = json.loads(files[_MANIFEST])
        if (version := fields.pop("format_version")) != _FORMAT_VERSION:
            raise ValueError(f"cannot load native code of format {version}")
        self.files, self.manifest = files, Manifest(**fields)
        # The code needs no C++ library. A compiler's name that cannot be run stops the search for one.
        self._library = _linker().load_module(files[OBJECT], cxx="/")
        self._function: Callable[..., int] = self._library["main"]
        self._threads = self.manifest.num_threads or threads.count_from_environment()
        self._brief_calls: set[tuple[int, ...]] = set()  # by their integer scalars

    def __call__(self, *values: int | float) -> None:
        """`values` are the tensors' addresses and then the scalars, in the manifest's order."""
        if self.manifest.duration == "brief" or not interrupts.is_main_thread():
            return self._run(values, interrupts.FLAG.get())
        integers = tuple([value for value in values[len(self.manifest.tensors) :] if isinstance(value, int)])
        if integers in self._brief_calls:
            return self._run(values, interrupts.FLAG.get())
        started = time.monotonic()
        interrupts.run_interruptibly(partial(self._run, values))
        if self.manifest.duration == "integers" and time.monotonic() - started < _BRIEF:
            if len(self._brief_calls) == _MOST_BRIEF_CALLS:
                self._brief_calls.clear()
            self._brief_calls.add(integers)
        return None

    def _run(self, values: tuple[int | float, ...], flag: interrupts.Flag) -> None:
        workers = threads.prepare(self._threads) if self.manifest.is_threaded else 1
        while (status := self._function(*values, _scratch.address, _scratch.size, workers, flag.address)) < 0:
            _scratch.resize(-status)
        if _scratch.size > _MOST_KEPT:
            _scratch.resize(0)
        if status:
            raise SimulationError(self.manifest.failures[status - 1])
