"""One compilation: all that decides its result, and the ways to that result, by the passes or from the cache."""

import hashlib
import json
import linecache
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tvm
from tvm_ffi.serialization import from_json_graph_str

from .. import limits, pass_warnings
from ..ir.assumptions import without_assumptions
from ..ir.nodes import Module, PrimFunc
from ..ir.verify_kernel import verify_kernel_ir
from ..targets.backend import Executable, Files
from ..targets.description import attach
from ..targets.resolve import Target
from . import switches
from .cache import store
from .cache.entry import Entry, decode, encode
from .cache.version import compiler_version, is_unedited
from .passes import lower, pass_name, run_passes


@dataclass(frozen=True, eq=False)
class Compiled:
    executable: Executable
    lowered: Callable[[], Module]  # a restored executable may never need it, and it is slow to read
    warnings: Sequence[str]

    def to_entry(self) -> Entry:
        lowered = zlib.compress(tvm.ir.save_json(self.lowered()).encode(), level=1)
        return Entry(lowered, self.executable.save(), self.warnings)


@dataclass(frozen=True, eq=False)
class Job:
    """`options` has every option's value. The execution backend only decides how the result is loaded."""

    func: PrimFunc
    target: Target
    options: Mapping[str, Any]
    execution_backend: str | None

    @property
    def is_simulated(self) -> bool:
        """Whether the kernel will run on a simulator, whose wall time says nothing of the device."""
        backend = self.target.backend
        return "sim" in backend.execution_backends and (self.execution_backend == "sim" or not backend.has_device())

    @cached_property
    def verified(self) -> Module:
        return run_passes([verify_kernel_ir], self.module)

    def compile(self) -> Compiled:
        backend = self.target.backend
        with pass_warnings.recording() as warnings:
            lowered = lower(backend, self.verified)
        try:
            executable = backend.load(lowered, self.execution_backend)
        except RecursionError:
            raise limits.too_deep(self.func.span) from None
        executable.kernel = self.verified
        return Compiled(executable, lambda: lowered, warnings)

    def compiled(self, uses_cache: bool = True) -> Compiled:
        if not (uses_cache and (compiled := self.from_cache())):
            compiled = self.compile()
            if uses_cache:
                self.to_cache(compiled)
        return compiled

    def restore(self, entry: Entry) -> Compiled:
        def read() -> Module:
            # `tvm.ir.load_json` would spend most of its time upgrading older releases' JSON.
            return from_json_graph_str(zlib.decompress(entry.lowered).decode())

        backend = self.target.backend
        if entry.saved is not None and backend.restore is not None:
            compiled = Compiled(backend.restore(entry.saved, self.execution_backend), read, entry.warnings)
        else:
            lowered = read()
            compiled = Compiled(backend.load(lowered, self.execution_backend), lambda: lowered, entry.warnings)
        compiled.executable.kernel = self.module
        return compiled

    def from_cache(self) -> Compiled | None:
        if self._key is None or (data := store.read(self._key)) is None:
            return None
        try:
            entry = decode(self._key, data)
            compiled = entry and self.restore(entry)
        except Exception:  # whatever is wrong with an entry, compiling mends it or reports it
            return None
        if not compiled:
            return None
        for message in compiled.warnings:
            pass_warnings.warn(message)
        compiled.executable.cached = self._cached
        return compiled

    def to_cache(self, compiled: Compiled) -> None:
        if self._key is not None and is_unedited(self.target.backend):
            store.write(self._key, encode(self._key, compiled.to_entry()))
            compiled.executable.cached = self._cached

    def _cached(self, name: str, make: Callable[[], Files]) -> Files:
        if not store.is_cache_enabled() or switches.watches_passes():
            return make()
        key = hashlib.sha256(f"{self._key} {name}".encode()).hexdigest()
        if (data := store.read(key)) is not None and (entry := decode(key, data)) and entry.saved is not None:
            return entry.saved
        files = make()
        if is_unedited(self.target.backend):
            store.write(key, encode(key, Entry(b"", files, ())))
        return files

    @cached_property
    def module(self) -> Module:
        return attach(tvm.IRModule({"main": without_assumptions(self.func)}), self.target.description, self.options)

    @cached_property
    def _key(self) -> str | None:
        """None where the cache may not be used."""
        backend = self.target.backend
        if not store.is_cache_enabled() or switches.watches_passes() or not (version := compiler_version(backend)):
            return None
        program = tvm.ir.save_json(self.func)
        passes = [pass_name(step) for step in backend.pipeline]
        parts = [program, _quoted_lines(program), self.target.key, sorted(self.options.items()), version, passes]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _quoted_lines(program: str) -> list[str]:
    """The text of the lines that a program's spans point at, which generated code and its errors may quote."""
    nodes = json.loads(program)["nodes"]
    places = {(node["data"]["source_name"], node["data"]["line"]) for node in nodes if node["type"] == "ir.Span"}
    return [linecache.getline(str(nodes[name].get("data")), line) for name, line in sorted(places)]
