"""A module of device programs, read through its types. Whatever prints, verifies, runs or times one starts here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, TypeAlias

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Module, PrimFunc, Span, Stmt
from tilelang.ir.signature import kernel_name
from tilelang.targets.description import query

from . import l1
from .calls.row import COMPUTE_THREADS, KERNELS
from .calls.scalar import RUN_SUBROUTINE
from .calls.table import device_call
from .machine import machine_of
from .queues import CircularBuffer, Queue
from .scalar.subroutine import Subroutine
from .tensix import Tensix, option
from .tensors import is_handle
from .types import Cores, KernelType, LaunchType, ProgramType

TT_METAL_VERSION = "0.81.1"

# What only a run can tell of a call: each word that a thread fetched, and the cycles of each open-ended subroutine.
LaunchTapes: TypeAlias = dict[tuple[int, str], list[int]]  # by core and thread
Tapes: TypeAlias = dict[int, LaunchTapes]


@dataclass(frozen=True, eq=False, kw_only=True)
class Kernel(KernelType):
    """Its one argument of its own is the core's number. The common ones are `tensors`' addresses, then `scalars`.

    In a launch with semaphores, a data mover is then given the addresses of any global ones, and the NoC's coordinates
    of each column and each row. A kernel with `forms` runs as those, each on its own cores.
    """

    func: PrimFunc
    file: str = ""
    forms: Sequence["Kernel"] = ()
    subroutines: Mapping[int, Subroutine] = field(default_factory=dict)  # those that it runs, by number

    @property
    def threads(self) -> Sequence[str]:
        return COMPUTE_THREADS if self.kind == "compute" else [self.kind]

    @property
    def tensors(self) -> list[str]:
        return [param.name for param in self.func.params if is_handle(param)]

    @property
    def scalars(self) -> list[nodes.Var]:
        return list(self.func.params)[1 + len(self.tensors) :]


@dataclass(frozen=True, eq=False, kw_only=True)
class Launch(LaunchType):
    cores: Cores
    kernels: Sequence[Kernel]  # in the order of `KERNELS`
    has_global_semaphores: bool = False
    has_dynamic_noc: bool = False

    @property
    def code_bytes(self) -> dict[str, int]:
        """The estimate, by thread."""
        return {thread: size for kernel in self.kernels for thread, size in kernel.code_bytes.items()}

    @cached_property
    def circular_buffers(self) -> dict[CircularBuffer, list[Queue]]:
        buffers: dict[CircularBuffer, list[Queue]] = {}
        for queue in self.queues:
            buffers.setdefault(queue.buffer, []).append(queue)
        return buffers

    @cached_property
    def spans(self) -> dict[int, Span | None]:
        """The user's line for each queue that a kernel names, by index."""
        bindings = (binding for kernel in self.kernels for binding in declarations(kernel.func, self)[0])
        return {int(binding.value): binding.span for binding in bindings}

    def kernels_on(self, core: int) -> list[Kernel]:
        return [next((form for form in kernel.forms if core in form.only_for), kernel) for kernel in self.kernels]


class Program:
    def __init__(self, mod: Module) -> None:
        self.main, self.tensix, self.machine = mod["main"], Tensix.of(mod), machine_of(mod)
        self.name, self.type = kernel_name(self.main), ProgramType.of(self.main)
        self.arch, self.grid = str(query(mod, "arch")), nodes.plain(query(mod, "grid"))
        self.l1_bytes, self.clock_mhz = l1.capacity(mod).bytes, float(query(mod, "clock_mhz"))
        declared = [func for func in mod.functions.values() if LaunchType.find(func)]
        declared.sort(key=lambda func: LaunchType.of(func).number)
        self.launches = [_launch(func, mod, len(declared) > 1) for func in declared]

    @property
    def has_guards(self) -> bool:
        return any(launch.has_guards for launch in self.launches)


def launch_of(kernel: PrimFunc, mod: Module) -> LaunchType:
    return LaunchType.of(mod[KernelType.of(kernel).launch])


def kind_of_kernel(func: PrimFunc) -> str | None:
    """Which of the three kernels a function is, if it is one."""
    return kernel.kind if (kernel := KernelType.find(func)) else None


def declarations(kernel: PrimFunc, launch: LaunchType) -> tuple[list[Stmt], Stmt]:
    """The statements that bind a kernel's queues to their indices, and the rest of its body."""
    variables, bindings, rest = {queue.variable for queue in launch.queues}, [], []
    for stmt in nodes.statements(kernel.body):
        if isinstance(stmt, tirx.Bind) and stmt.var in variables:
            bindings.append(stmt)
        else:
            rest.append(stmt)
    return bindings, nodes.seq(rest)


def _fields(declared: LaunchType | KernelType) -> dict[str, Any]:
    return {each.name: getattr(declared, each.name) for each in fields(declared)}


def _launch(func: PrimFunc, mod: Module, has_own_folder: bool) -> Launch:
    declared, name = LaunchType.of(func), str(func.attrs["global_symbol"])
    program = ProgramType.of(mod["main"])
    folder = "exact/" if program.is_exact else "wide/" if program.wide else ""
    folder += f"launch_{declared.number:03}/" if has_own_folder else ""
    subroutines = Subroutine.all_of(declared, mod)
    own = [other for other in mod.functions.values() if (kernel := KernelType.find(other)) and kernel.launch == name]
    own.sort(key=lambda other: KernelType.of(other).only_for)

    def read(code: PrimFunc, file: str, forms: Sequence[Kernel] = ()) -> Kernel:
        calls = nodes.find(code.body, nodes.Call) if subroutines else []
        numbers = [int(call.args[0]) for call in calls if device_call(call) is RUN_SUBROUTINE]
        called = {number: subroutines[number] for number in numbers}
        return Kernel(**_fields(KernelType.of(code)), func=code, file=folder + file, forms=forms, subroutines=called)

    kernels = []
    for kind in KERNELS:
        general, *special = (other for other in own if kind_of_kernel(other) == kind)
        forms = [read(form, f"{kind}_{number}.cpp") for number, form in enumerate(special)]
        kernels.append(read(general, f"{kind}.cpp", forms))
    return Launch(
        **_fields(declared),
        kernels=kernels,
        has_global_semaphores=bool(option(mod, "pipe_global_semaphores_only")),
        has_dynamic_noc=declared.uses_both_nocs or bool(option(mod, "dynamic_noc")),
    )
