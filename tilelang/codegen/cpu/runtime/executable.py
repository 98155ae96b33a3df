"""Calls a kernel's native code on the caller's own memory."""

import itertools
from collections.abc import Callable, Mapping
from pathlib import Path

import tvm

from ....ir import nodes
from ....ir.nodes import Module
from ....ir.signature import tensor_params
from ....report import Report
from ....targets.backend import Arguments, Executable
from ....transform.merge_tensors import with_merged_tensors
from ..machine import KIND
from ..pipeline import IN_ORDER, PIPELINE
from .native import SOURCE, NativeCode, build

_Pair = tuple[int, int]  # the positions of two tensors


class CpuExecutable(Executable):
    """The code takes its tensors to lie apart. A call where they do not gets a variant, compiled when first needed."""

    runs_to_report = False
    shares_memory = True

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._code = NativeCode(files)
        self.fills = frozenset(self._code.manifest.filled)
        self._variants: dict[tuple[_Pair, ...] | None, NativeCode] = {}

    def run(self, arguments: Arguments) -> None:
        self.on_addresses(arguments)([array.ctypes.data for array in arguments.tensors.values()])

    def on_addresses(self, arguments: Arguments) -> Callable[[list[int]], None]:
        manifest, given = self._code.manifest, list(arguments.tensors)
        names, scalars = manifest.tensors, [_as_argument(arguments.scalars[name]) for name in manifest.scalars]
        places, sizes = [given.index(name) for name in names], [arguments.tensors[name].nbytes for name in names]
        callers = [n for n, name in enumerate(names) if name not in arguments.outputs and sizes[n]]
        pairs = [pair for pair in itertools.combinations(callers, 2) if any(names[n] in manifest.written for n in pair)]

        def run(addresses: list[int]) -> None:
            starts, code = [addresses[place] for place in places], self._code
            if pairs and (shared := [(a, b) for a, b in pairs if -sizes[b] < starts[b] - starts[a] < sizes[a]]):
                is_in_place = all(starts[a] == starts[b] for a, b in shared)
                code = self._variant(tuple(shared) if is_in_place else None)
            code(*starts, *scalars)

        return run

    def _variant(self, same: tuple[_Pair, ...] | None) -> NativeCode:
        """For calls in which each of these pairs is one array; or, given None, for any overlap."""
        if same not in self._variants:
            if self.kernel is None:
                raise ValueError("code that was loaded without its kernel cannot run on tensors that overlap")
            if same is None:
                self._variants[same] = NativeCode(build(tvm.transform.Sequential(IN_ORDER)(self.kernel), True))
            elif merged := _with_merged_tensors(self.kernel, same):
                self._variants[same] = NativeCode(build(tvm.transform.Sequential(PIPELINE)(merged)))
            else:
                self._variants[same] = self._variant(None)
        return self._variants[same]

    def source(self) -> str:
        return self._code.files[SOURCE].decode()

    def report(self, arguments: Arguments | None) -> Report:
        return Report(self._code.manifest.name, KIND)

    def export(self, arguments: Arguments | None) -> Mapping[Path, bytes]:
        return {Path(SOURCE): self._code.files[SOURCE]}

    def save(self) -> Mapping[str, bytes]:
        return self._code.files


def _as_argument(value: int | float) -> int | float:
    """A uint64 travels as the int64 with the same bits."""
    return value - (1 << 64) if isinstance(value, int) and value >= 1 << 63 else value


def _with_merged_tensors(mod: Module, pairs: tuple[_Pair, ...]) -> Module | None:
    """The kernel with one name for both tensors of each pair, if it sees both in the same way."""
    tensors = tensor_params(mod["main"])
    kinds = [(nodes.dtype_of(tensor), tensor.shape) for tensor in tensors]
    if not all(nodes.equal(kinds[a], kinds[b]) for a, b in pairs):
        return None
    merged = with_merged_tensors(mod["main"], [(str(tensors[a].name), str(tensors[b].name)) for a, b in pairs])
    return None if merged is None else tvm.IRModule({"main": merged}, attrs=mod.attrs)
