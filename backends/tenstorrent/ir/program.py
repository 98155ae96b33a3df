"""A compiled module, read as launches of three kernels; and the plain description of them that a runtime takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from tilelang.ir import nodes
from tilelang.ir.evaluate import evaluate
from tilelang.ir.nodes import Expr, Module, PrimFunc, Stmt
from tilelang.ir.signature import kernel_name, scalar_vars, tensor_params
from tilelang.targets.description import query
from tilelang.transform.note_filled_tensors import filled_tensors

from ..passes.common.buffer_needs import l1_budget
from ..passes.common.sections import is_tensor_handle
from ..passes.launches.flag_assertions import ASSERTIONS
from ..passes.launches.separate_launches import LAUNCH
from ..passes.movement.placement import BLOCKS, CORES, SUBGRID
from ..passes.movement.semaphores import SEMAPHORES
from ..passes.programs.assign_buffers import CIRCULAR_BUFFERS
from ..passes.programs.fit_code import CODE_BYTES, READER_ON_BRISC
from ..passes.programs.specialize_cores import FOR_CORES, SPECIAL
from ..passes.programs.split_kernels import KERNEL, declarations
from ..passes.tiles.choose_tensor_layouts import VIEWS
from ..runtime.launcher import FORMAT_VERSION, core_position
from .calls.row import KERNELS
from .calls.scalar import RUN_SUBROUTINE
from .calls.table import device_call
from .formats import STORAGE
from .scalar.subroutine import Subroutine
from .tensix import Tensix

TT_METAL_VERSION = "0.81.1"


@dataclass(frozen=True, eq=False)
class Kernel:
    """Its one argument of its own is the core's number. The common ones are `views`' addresses, then `scalars`.

    In a launch with semaphores, a data mover is then given the addresses of any global ones, and the NoC's coordinates
    of each column and each row. A kernel with `forms` runs as those, each on its own cores.
    """

    kind: str
    func: PrimFunc
    file: str
    forms: "dict[Kernel, list[int]]" = field(default_factory=dict)
    launch_subroutines: Sequence[Subroutine] = ()

    @property
    def views(self) -> list[str]:
        return [param.name for param in self.func.params if is_tensor_handle(param)]

    @property
    def scalars(self) -> list[nodes.Var]:
        return list(self.func.params)[1 + len(self.views) :]

    @cached_property
    def subroutines(self) -> dict[int, Subroutine]:
        """Those that it runs, by number."""
        calls = (call for call in nodes.find(self.func.body, nodes.Call) if device_call(call) is RUN_SUBROUTINE)
        return {int(call.args[0]): self.launch_subroutines[int(call.args[0])] for call in calls}

    def parts(self) -> tuple[list[Stmt], Stmt]:
        return declarations(self.func)


@dataclass(frozen=True, eq=False)
class Launch:
    kernels: list[Kernel]
    blocks: Expr
    views: dict[str, dict[str, Any]]
    circular_buffers: list[dict[str, Any]]
    compute_config: dict[str, Any]
    cores: Expr
    grid: list[int]
    subgrid: list[int]
    semaphores: list[dict[str, Any]]
    has_global_semaphores: bool
    has_dynamic_noc: bool

    @property
    def code_bytes(self) -> dict[str, int]:
        """The estimate, by thread. IR that was saved before there was one has none."""
        return {
            thread: size for k in self.kernels for thread, size in nodes.plain(k.func.attrs.get(CODE_BYTES, {})).items()
        }

    def position(self, core: int) -> tuple[int, int]:
        return core_position(core, self.grid, self.subgrid)

    def kernels_on(self, core: int) -> list[Kernel]:
        return [next((form for form, cores in k.forms.items() if core in cores), k) for k in self.kernels]

    def circular_buffer(self, index: int) -> dict[str, Any]:
        return next(b for b in self.circular_buffers if any(view["index"] == index for view in b["indices"]))


class Program:
    def __init__(self, mod: Module) -> None:
        self.main, self.tensix = mod["main"], Tensix.of(mod)
        self.name, self.filled = kernel_name(self.main), filled_tensors(self.main)
        self.arch, self.grid = str(query(mod, "arch")), nodes.plain(query(mod, "grid"))
        self.l1_bytes, self.clock_mhz = l1_budget(mod), float(query(mod, "clock_mhz"))
        functions = {
            (int(f.attrs[LAUNCH]), str(f.attrs[KERNEL])): f for f in mod.functions.values() if KERNEL in f.attrs
        }
        count = len(functions) // len(KERNELS)
        config = {"fp32_dest_acc_en": self.tensix.dst_is_32_bit, "math_fidelity": self.tensix.fidelity}
        config |= {"dst_full_sync_en": self.tensix.dst_sections == 1}
        self.launches = []
        for number in range(count):
            folder = f"launch_{number:03}/" if count > 1 else ""
            kernels = [_kernel(kind, functions[number, kind], folder, mod) for kind in KERNELS]
            attrs = kernels[0].func.attrs
            views, buffers = nodes.plain(attrs[VIEWS]), nodes.plain(attrs[CIRCULAR_BUFFERS])
            launch = Launch(
                kernels,
                attrs[BLOCKS],
                dict(sorted(views.items())),
                buffers,
                config,
                cores=attrs[CORES],
                grid=self.grid,
                subgrid=nodes.plain(attrs[SUBGRID]),
                semaphores=nodes.plain(attrs[SEMAPHORES]),
                has_global_semaphores=bool(query(mod, "options", "pipe_global_semaphores_only")),
                has_dynamic_noc=bool(query(mod, "options", "dynamic_noc")),
            )
            self.launches.append(launch)

    def describe(self, scalars: Mapping[str, float]) -> dict[str, Any]:
        """The contents of program.json, for one call. A scalar that is not given is null."""
        known = {variable: scalars[variable.name] for variable in scalar_vars(self.main) if variable.name in scalars}

        def value(expr: Expr) -> int:
            if missing := [v.name for v in nodes.find(expr, nodes.Var) if v not in known]:
                raise ValueError(f"{self.name} needs its inputs here, because its grid depends on {missing[0]}")
            return int(evaluate(expr, known))

        stored = {view["tensor"]: view["storage"] for launch in self.launches for view in launch.views.values()}
        tensors = {
            tensor.name: {
                "shape": [value(extent) for extent in tensor.shape],
                "dtype": nodes.dtype_of(tensor),
                "storage": stored.get(tensor.name, STORAGE.get(nodes.dtype_of(tensor))),
                "filled": tensor.name in self.filled,
            }
            for tensor in tensor_params(self.main)
        }
        launches = [
            {
                "cores": value(launch.cores) if value(launch.blocks) else 0,
                "team": launch.subgrid,
                "blocks": value(launch.blocks),
                "views": {
                    name: {k: v for k, v in view.items() if k != "safe_value"} for name, view in launch.views.items()
                },
                "circular_buffers": launch.circular_buffers,
                "semaphores": launch.semaphores,
                "global_semaphores": launch.has_global_semaphores,
                "dynamic_noc": launch.has_dynamic_noc,
                "reader_on_brisc": bool(launch.kernels[0].func.attrs.get(READER_ON_BRISC)),
                "compute_config": launch.compute_config,
                "kernels": {kernel.kind: _describe_kernel(kernel) for kernel in launch.kernels},
            }
            for launch in self.launches
        ]
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "tt_metal": TT_METAL_VERSION,
            "arch": self.arch,
            "grid": self.grid,
            "tensors": tensors,
            "scalars": {variable.name: known.get(variable) for variable in scalar_vars(self.main)},
            "assertions": nodes.plain(self.main.attrs.get(ASSERTIONS, [])),
            "launches": launches,
        }


def _kernel(kind: str, func: PrimFunc, folder: str, mod: Module) -> Kernel:
    special = [f for f in mod.functions.values() if f.attrs.get(SPECIAL) == func.attrs["global_symbol"]]
    special.sort(key=lambda form: form.attrs[FOR_CORES][0])
    make = partial(Kernel, kind, launch_subroutines=Subroutine.all_of(func, mod))
    forms = {make(f, f"{folder}{kind}_{n}.cpp"): nodes.plain(f.attrs[FOR_CORES]) for n, f in enumerate(special)}
    return make(func, f"{folder}{kind}.cpp", forms)


def _describe_kernel(kernel: Kernel) -> dict[str, Any]:
    scalars = [{"name": v.name, "is_float": nodes.is_float(nodes.dtype_of(v))} for v in kernel.scalars]
    forms = [{"file": form.file, "cores": cores} for form, cores in kernel.forms.items()]
    return {"file": kernel.file, "forms": forms, "views": kernel.views, "scalars": scalars}
