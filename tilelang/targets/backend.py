"""What a backend gives the core. A package adds one through the entry-point group `tilelang.backends`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import tvm

from ..report import Report
from .cost_model import CostModel
from .device import Memory
from .evaluation import Evaluation
from .options import Option, Refused
from .recorder import Recorder
from .scopes import Latitude
from .timed_memory import TimedMemory


@dataclass(frozen=True)
class DeviceTensor:
    """A tensor that lives on the device. The core checks it and hands it on, and never reads it.

    The handle may have more leading axes than `shape`, of extent 1. For an output, the caller may give a
    `memory_config`, which says in the device's own terms where to allocate it.
    """

    handle: Any
    shape: tuple[int, ...]
    dtypes: tuple[str, ...]  # the parameter dtypes that it can stand for; the first is its own
    memory_config: Any = None


@dataclass(frozen=True)
class BlankTensor:
    """A tensor with no contents, which only a report is given: an output, or one on torch's meta device."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements


@dataclass
class Arguments:
    """One call's arguments, checked against the kernel's parameters and keyed by their names.

    `tensors` has every tensor parameter. It is a C-contiguous, aligned NumPy array that the executable updates in
    place, or else a `DeviceTensor`; one call never mixes the two. The tensors named in `outputs` are the call's to
    allocate: an array among them holds nothing yet, and a `DeviceTensor` has the handle None until the executable
    replaces the entry. `scalars` has the scalar parameters and the dynamic sizes.
    """

    tensors: dict[str, Any]
    scalars: dict[str, int | float]
    outputs: frozenset[str]


class Finding(NamedTuple):
    """One line of `tilelang doctor`. What is "missing" is optional; what is "wrong" will fail."""

    subject: str
    state: Literal["ok", "missing", "wrong"]
    detail: str
    remedy: str = ""


Files: TypeAlias = Mapping[str, bytes]
Cached: TypeAlias = Callable[[str, Callable[[], Files]], Files]


def uncached(_name: str, make: Callable[[], Files]) -> Files:
    return make()


class Executable(ABC):
    """A compiled kernel. `arguments` is None where the user gave no inputs and no shape is dynamic."""

    # Whether it works on the caller's own memory, so that a tensor that it writes may overlap another.
    shares_memory = False
    # The tensors of which every run writes each element and reads none, so that they need not start as zeros.
    fills: frozenset[str] = frozenset()
    # Whether its report may run it, and so needs copies. If not, it gets read-only arrays, or `BlankTensor`s.
    runs_to_report = True
    # The verified kernel IR that it was compiled from, with the target attached. The core sets it.
    kernel: tvm.IRModule | None = None
    # Gives the files that a function compiles from that kernel later, from the cache if it has them under this name.
    cached: Cached = staticmethod(uncached)

    @abstractmethod
    def run(self, arguments: Arguments) -> None: ...

    @abstractmethod
    def source(self) -> str: ...

    @abstractmethod
    def report(self, arguments: Arguments | None) -> Report: ...

    @abstractmethod
    def export(self, arguments: Arguments | None) -> Mapping[Path, bytes]:
        """The files of an export, by relative path. The core writes them."""

    def save(self) -> Mapping[str, bytes] | None:
        """Named files for the cache, from which `Backend.restore` makes this again. None has `load` called again."""
        return None

    def on_addresses(self, arguments: Arguments) -> Callable[[list[int]], None] | None:
        """What `run` does with arguments like these, as a function of their arrays' addresses, in their order."""
        return None

    def wait(self, arguments: Arguments) -> None:
        """Returns when the device has finished a run on `arguments`. Only a call that is being timed waits."""
        return

    def device_tensor(self, value: Any) -> DeviceTensor | None:
        """Describes `value` if it is one of this device's own tensors."""
        return None

    def storage_for(self, name: str) -> str | None:
        """The format that this parameter must have as a device's tensor, if its dtype does not say."""
        return None

    def reshaped(self, value: Any, shape: Sequence[int]) -> Any:
        """One of this device's own tensors, in another shape."""
        return value.reshape(list(shape))

    def moved(self, value: Any, memory_config: Any) -> Any:
        """One of this device's own tensors, in the place that `memory_config` names."""
        raise ValueError("this target has no places for a memory_config to name")


@dataclass(frozen=True)
class Backend:
    """A kind of target.

    `names` maps each string that selects it to the parameters that the string implies. `describe` turns
    the user's parameters (a target dict without its "kind") into the full description that passes query.
    `pipeline` takes a module whose function "main" is verified kernel IR, and `load` takes its result
    and an execution backend: one of `execution_backends`, or None for the default. `has_device` says
    whether such hardware is attached, which makes it the default target. `add_commands` adds subcommands
    to the `tilelang` command's argparse subparsers; each sets a default `run(args) -> exit status`.
    `latitude` says how far a target file, a function or a launch may vary the description. `restore` takes what
    `Executable.save` gave, and an execution backend. A description's "clock_mhz" turns cycles into time, and
    a backend with the execution backend "sim" is timed by its reports wherever it has no device.
    """

    kind: str
    names: Mapping[str, Mapping[str, Any]]
    describe: Callable[[Mapping[str, Any]], Mapping[str, Any]]
    pipeline: Sequence[tvm.transform.Pass]
    load: Callable[[tvm.IRModule, str | None], Executable]
    options: Sequence[Option] = ()
    flag_prefix: str = ""
    execution_backends: tuple[str, ...] = ()
    has_device: Callable[[], bool] = lambda: False
    add_commands: Callable[[Any], None] = lambda _subparsers: None
    latitude: Latitude = Latitude()  # noqa: RUF009
    refused_options: Sequence[Refused] = ()
    restore: Callable[[Mapping[str, bytes], str | None], Executable] | None = None
    # Takes a module that was saved in format 1 of saved IR, and the passes that it had been through, to today's.
    upgrade_ir: Callable[[tvm.IRModule, list[str]], tuple[tvm.IRModule, list[str]]] = lambda mod, done: (mod, done)
    diagnose: Callable[[], Iterable[Finding]] = tuple  # for `tilelang doctor`
    copy_tensor: Callable[[Any], Any] = lambda _value: None  # copies a value that is one of the device's own tensors
    cost_model: Callable[[tvm.IRModule], CostModel] = CostModel  # by which `tilelang.ops` picks its block sizes
    # For whole models: whether float layers run, where tensors stay between kernels, and what the workload tools ask.
    has_floats: bool = True
    memory: Callable[[str | None, Mapping[str, Any]], Memory] = lambda _execution_backend, _description: Memory()
    timed_memory: Callable[[Mapping[str, Any]], TimedMemory] | None = None  # of a description, for a model's latency
    recorder: Callable[[Mapping[str, Any]], Recorder] | None = None  # likewise, for a model's export
    evaluation: Evaluation | None = None
