"""A program's types as plain data, for one call: what the runtime takes, and an export's program.json."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from tilelang.ir import nodes
from tilelang.ir.evaluate import evaluate
from tilelang.ir.nodes import Expr
from tilelang.ir.signature import scalar_vars, tensor_params
from tilelang.transform.note_filled_tensors import filled_tensors

from ..ir.formats import BYTES, TILE_DTYPES, WIDE, Format
from ..ir.program import TT_METAL_VERSION, Kernel, Launch, Program
from ..ir.queues import CircularBuffer, Queue
from ..ir.tensix import Tensix
from ..ir.tensors import HOST_ARITHMETIC, Fold, IndexMap, TensorType
from ..ir.types import FLAGS
from ..runtime.launcher import FORMAT_VERSION


def describe(program: Program, scalars: Mapping[str, float]) -> dict[str, Any]:
    """A scalar that is not given is null."""
    known = {variable: scalars[variable.name] for variable in scalar_vars(program.main) if variable.name in scalars}

    def value(expr: Expr) -> int:
        if missing := [variable.name for variable in nodes.find(expr, nodes.Var) if variable not in known]:
            raise ValueError(f"{program.name} needs its inputs here, because its grid depends on {missing[0]}")
        return int(evaluate(expr, known))

    formats = {view.tensor: view.format for launch in program.launches for view in launch.tensors.values()}
    tensors, filled = {}, filled_tensors(program.main)
    for tensor in tensor_params(program.main):
        dtype = nodes.dtype_of(tensor)
        storage = formats.get(tensor.name, Format.holding(dtype) if dtype in TILE_DTYPES else None)
        tensors[tensor.name] = {
            "shape": [value(extent) for extent in tensor.shape],
            "dtype": dtype,
            "storage": storage and storage.value,
            "filled": tensor.name in filled,
        }
        if tensor.name in program.type.temporaries:
            tensors[tensor.name] |= {"filled": True, "temporary": True}
    assertions = program.type.assertions
    return {
        "format_version": FORMAT_VERSION,
        "name": program.name,
        "tt_metal": TT_METAL_VERSION,
        "arch": program.arch,
        "grid": program.grid,
        "tensors": tensors,
        "scalars": {variable.name: known.get(variable) for variable in scalar_vars(program.main)},
        "assertions": {"tensor": FLAGS, "messages": list(assertions)} if assertions else None,
        "scanned": sorted({name for launch in program.launches for name in launch.scanned}),
        "exact": None,  # an export has the kernel's exact form here
        "wide": None,  # and here the form that widens all its float16 tensors
        "launches": [_launch(launch, program.tensix, value) for launch in program.launches],
    }


def _launch(launch: Launch, tensix: Tensix, value: Callable[[Expr], int]) -> dict[str, Any]:
    blocks = value(launch.cores.blocks)
    return {
        "cores": value(launch.cores.count) if blocks else 0,
        "team": list(launch.cores.subgrid),
        "blocks": blocks,
        "views": {name: _view(view, launch.folds.get(view.tensor)) for name, view in launch.tensors.items()},
        "circular_buffers": [_buffer(*pair) for pair in launch.circular_buffers.items()],
        "semaphores": [{"name": each.name, "source": each.source} for each in launch.semaphores],
        "global_semaphores": launch.has_global_semaphores,
        "has_guards": launch.has_guards,
        "after_alarm": False,
        "dynamic_noc": launch.has_dynamic_noc,
        "reader_on_brisc": launch.kernels[0].is_on_other_processor,
        "compute_config": {
            "fp32_dest_acc_en": tensix.dst_is_32_bit,
            "math_fidelity": tensix.fidelity,
            "dst_full_sync_en": tensix.dst_sections == 1,
        },
        "kernels": {kernel.kind: _kernel(kernel) for kernel in launch.kernels},
    }


def _view(view: TensorType, fold: Fold | None) -> dict[str, Any]:
    return {
        "tensor": view.tensor,
        "axes": list(view.layout.axes),
        "chunks": list(view.layout.chunks),
        **({"row_major": True} if view.layout.is_row_major else {}),
        "storage": view.format.value,
        **({"wide": view.dtype} if view.dtype in WIDE else {}),
        **({"flushed": True} if view.is_flushed else {}),
        **({"gather": _gather(view.gather)} if view.gather else {}),
        **({"fold": asdict(fold)} if fold else {}),
        **({"paired": True} if view.format in BYTES and view.is_written else {}),
        "reads": view.is_read,
        "writes": view.is_written,
    }


def _gather(found: IndexMap) -> dict[str, Any]:
    def spelled(expr: Expr) -> Any:
        if type(expr) in HOST_ARITHMETIC:
            return [HOST_ARITHMETIC[type(expr)], spelled(expr.a), spelled(expr.b)]
        return {"axis": axes[expr]} if expr in axes else int(expr)

    axes = {axis: number for number, axis in enumerate(found.axes)}
    return {"shape": list(found.shape), "index": [spelled(position) for position in found.index]}


def _buffer(buffer: CircularBuffer, queues: list[Queue]) -> dict[str, Any]:
    return {
        "name": buffer.name,
        "source": buffer.source,
        "storage": buffer.format.stored.value,
        "pages": buffer.pages,
        "kept": buffer.is_kept,
        "page_bytes": buffer.page_bytes,
        "indices": [{"index": queue.index, "unpack_to_dst": queue.unpacks_to_dst} for queue in queues],
    }


def _kernel(kernel: Kernel) -> dict[str, Any]:
    scalars = [{"name": each.name, "is_float": nodes.is_float(nodes.dtype_of(each))} for each in kernel.scalars]
    forms = [{"file": form.file, "cores": list(form.only_for)} for form in kernel.forms]
    return {"file": kernel.file, "forms": forms, "views": kernel.tensors, "scalars": scalars}
