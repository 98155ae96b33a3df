"""Launches through `ttnn.generic_op`, on a card or on the simulator that TT_METAL_SIMULATOR names."""

import itertools
import random
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from ..ir.numbering import core_position
from ..ir.payloads import converted
from .devices import chip_of, import_ttnn, open_devices
from .launcher import Arrangement, Device, host_dtype, scalar_word

# ttnn lacks these formats, so their bits travel in a tensor of another dtype.
CARRIERS = {
    "float16": "uint16",
    **{np.dtype(x).name: "uint8" for x in (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)},
}
_ENCODED = (*CARRIERS, "int8", "uint8")  # their buffers are declared bfloat16, and the kernel knows better
_ACCESSOR_WORDS = 2  # the compile-time arguments that describe an interleaved tensor
_UNPACK_MODES = 64  # ttnn wants one for every index that any chip has
# The alarm is never cleared. A guard sounds it by writing a word that is this call's own.
_ALARM_WORDS = itertools.count(random.SystemRandom().randrange(1 << 30, 1 << 31))
# Each thread of such a launch returns at once, unless its core's alarm has the word.
_AFTER_ALARM = """#define kernel_main main_after_alarm
{source}
#undef kernel_main
void kernel_main() {{
    invalidate_l1_cache();
    const uint32_t word = *reinterpret_cast<volatile uint32_t*>(get_common_arg_val<uint32_t>({first}));
    if (word == get_common_arg_val<uint32_t>({first} + 1)) main_after_alarm();
}}
"""
_CLEAR = """#include "api/dataflow/dataflow_api.h"
void kernel_main() {
    const auto target = TensorAccessor(TensorAccessorArgs<0>(), get_common_arg_val<uint32_t>(0));
    const uint32_t pages = get_common_arg_val<uint32_t>(1), cores = get_common_arg_val<uint32_t>(2);
    auto* zeros = reinterpret_cast<volatile tt_l1_ptr uint32_t*>(get_write_ptr(0));
    for (uint32_t word = 0; word < 1024; ++word) zeros[word] = 0;
    static_cast<void>(zeros[1023]);  // the stores must have landed before the NoC reads them
    for (uint32_t page = get_arg_val<uint32_t>(0); page < pages; page += cores) {
        noc_async_write_page(page, target, get_write_ptr(0));
    }
    noc_async_write_barrier();
}
"""


@dataclass
class Tracing:
    """Launches that are in a trace, or are being tried for one. The host can neither read nor write between them.

    They share one `alarm`. `obstacle` says why they cannot be traced after all.
    """

    alarm: Any
    obstacle: str | None = None


TRACING: ContextVar[Tracing | None] = ContextVar("tracing", default=None)


def _needs_host(obstacle: str) -> None:
    if tracing := TRACING.get():
        tracing.obstacle = obstacle


def mover_launch(cores: int, writes: Mapping[str, bool], scalars: Iterable[str]) -> dict[str, Any]:
    """Describes a launch of one data mover, whose file is mover.cpp. `writes` has a key for each of its tensors."""
    words = [{"name": name, "is_float": False} for name in scalars]
    return {
        "cores": cores,
        "team": [1, 1],
        "views": {name: {"writes": is_written} for name, is_written in writes.items()},
        "kernels": {"reader": {"file": "mover.cpp", "forms": [], "views": list(writes), "scalars": words}},
        "circular_buffers": [{"pages": 2, "page_bytes": 4096, "storage": "int32", "indices": [{"index": 0}]}],
        "semaphores": [],
        "has_guards": False,
        "after_alarm": False,
        "dynamic_noc": False,
        "reader_on_brisc": False,
    }


class NoRoomError(RuntimeError):
    """A core has less room than the kernel was compiled for, or the device has none for a tensor."""


def _lack_of_room(error: str, launch: Mapping[str, Any]) -> str | None:
    size = sum(buffer["pages"] * buffer["page_bytes"] for buffer in launch["circular_buffers"])
    needs, smaller = f"needs {size:,} bytes of L1 on each core", 'give the target a smaller "l1_bytes"'
    if "clash with L1 buffers" in error:
        return f"{needs}, and the tensors in L1 leave less; move some to DRAM, or {smaller}"
    if "beyond max L1 size" in error:
        return f"{needs}, and the device was opened with less; {smaller}"
    if "too large for kernel config buffer" in error or "overflows region" in error:
        return (
            "has more code than this device has room for. Device prints, the watcher and a larger worker_l1_size each "
            'leave less; do without them, or give the target a smaller "code"'
        )
    return None


def _in_whole_tiles(array: np.ndarray) -> np.ndarray:
    return np.pad(array, [(0, 0)] * (array.ndim - 2) + [(0, -size % 32) for size in array.shape[-2:]])


def _with_pairs(matrices: np.ndarray, is_undone: bool = False) -> np.ndarray:
    """Whole tiles, permuted so that ttnn stores each element of a top half just before the one 16 rows below it."""
    stored = np.arange(1024).reshape(2, 16, 2, 16).swapaxes(1, 2).ravel()  # the elements, in the order of their bytes
    sources = np.empty(1024, int)
    sources[stored] = stored.reshape(2, 512).T.ravel()
    count, rows, columns = matrices.shape
    tiles = matrices.reshape(count, rows // 32, 32, columns // 32, 32).swapaxes(2, 3)
    moved = tiles.reshape(-1, 1024)[:, np.argsort(sources) if is_undone else sources]
    return np.ascontiguousarray(moved.reshape(tiles.shape).swapaxes(2, 3)).reshape(matrices.shape)


@dataclass
class Built:
    """A launch's descriptors. Each kernel comes with its kind, and data movers end their arguments with `network`."""

    kernels: list[tuple[str, Any]]
    buffers: list[Any]
    semaphores: list[Any]
    global_semaphores: list[Any]
    network: list[int]


class TtnnDevice(Device):
    """Takes and gives NumPy arrays. `built` keeps each device's descriptors from one call to the next."""

    def __init__(self, device: Any, sources: Mapping[str, str], built: dict[int, Any]) -> None:
        self.ttnn, self.device, self.sources = import_ttnn(), device, sources
        if built and device.id() not in built:
            for closed in built.keys() - {each.id() for each in open_devices()}:
                del built[closed]
        self.built: dict[Any, Built] = built.setdefault(device.id(), {})
        self.alarm: Any = None  # made for the first launch that needs it
        self.alarm_word = next(_ALARM_WORDS) % (1 << 32)

    def alarm_arguments(self) -> list[int]:
        """ttnn keeps a tensor's addresses free in every core's L1, however few pages it has."""
        ttnn = self.ttnn
        if self.alarm is None and (tracing := TRACING.get()):
            self.alarm = tracing.alarm
        elif self.alarm is None:
            form = ttnn.Shape([1, 1]), ttnn.uint32, ttnn.ROW_MAJOR_LAYOUT
            self.alarm = ttnn.allocate_tensor_on_device(*form, self.device, ttnn.L1_MEMORY_CONFIG)
        return [self.alarm.buffer_address(), self.alarm_word]

    def alarm_has_sounded(self) -> bool:
        if self.alarm is None:
            return False
        _needs_host("the host waits for the guards of a kernel that has no exact form")
        chips = self.ttnn.get_device_tensors(self.alarm.cpu())
        return any(chip.to_numpy().flat[0] == self.alarm_word for chip in chips)

    def check(self, program: Mapping[str, Any]) -> None:
        arch = chip_of(self.device)
        if arch != program["arch"]:
            raise ValueError(f"{program['name']} was compiled for {program['arch']}, but the device is a {arch}")
        size = self.device.compute_with_storage_grid_size()
        if program["grid"][0] > size.x or program["grid"][1] > size.y:
            raise ValueError(
                f"{program['name']} was compiled for a grid of {program['grid']}, but the device has "
                f'{[size.x, size.y]}; give the target that "grid"'
            )

    def allocate(self, shape: Sequence[int], storage: str, is_zeroed: bool = False, memory_config: Any = None) -> Any:
        ttnn, memory_config = self.ttnn, memory_config or self.ttnn.DRAM_MEMORY_CONFIG
        if is_zeroed and 0 not in shape and TRACING.get():
            return self.cleared(self.allocate(shape, storage, False, memory_config))
        if is_zeroed and 0 not in shape:
            return self.upload(np.zeros(shape, host_dtype(storage)), storage, memory_config)
        dtype = getattr(ttnn, CARRIERS.get(storage, storage))
        return ttnn.allocate_tensor_on_device(
            ttnn.Shape(list(shape)), dtype, ttnn.TILE_LAYOUT, self.device, memory_config
        )

    def cleared(self, tensor: Any) -> Any:
        """Has the device write zeros to it."""
        size, pages = self.device.compute_with_storage_grid_size(), tensor.buffer_num_pages()
        scalars = {"pages": pages, "cores": min(pages, size.x * size.y)}
        launch = mover_launch(scalars["cores"], {"target": True}, scalars)
        program = {"name": "clearing a tensor", "grid": [size.x, size.y], "scalars": scalars, "launches": [launch]}
        TtnnDevice(self.device, {"mover.cpp": _CLEAR}, {}).launch(0, program, {"target": tensor})
        return tensor

    def config_in_l1(self, shard: Sequence[int], cores: Sequence[Sequence[int]]) -> Any:
        """Interleaved, unless there is a `shard`. A range for each core keeps them in their order."""
        ttnn = self.ttnn
        if not shard:
            return ttnn.L1_MEMORY_CONFIG
        ranges = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(*each), ttnn.CoreCoord(*each)) for each in cores])
        return ttnn.MemoryConfig(ttnn.BufferType.L1, ttnn.NdShardSpec(ttnn.Shape(list(shard)), ranges))

    def upload(self, array: np.ndarray, storage: str, memory_config: Any = None) -> Any:
        if array.size == 0:
            return self.allocate(array.shape, storage)
        _needs_host("the host uploads a tensor between two launches")
        memory_config = memory_config or self.ttnn.DRAM_MEMORY_CONFIG
        return self.ttnn.to_device(self.tiled(array, storage), self.device, memory_config=memory_config)

    def refill(self, tensor: Any, array: np.ndarray) -> None:
        """Gives new contents to a tensor that `upload` has made."""
        if array.size:
            storage = tensor.dtype.name.lower()
            stored = np.atleast_1d(array).astype(host_dtype(storage), order="C")
            self.ttnn.copy_host_to_device_tensor(self.tiled(stored, storage), tensor)

    def tiled(self, array: np.ndarray, storage: str) -> Any:
        """Tiling on the host keeps ttnn from launching kernels of its own."""
        ttnn = self.ttnn
        if storage in CARRIERS:
            array, storage = converted(array, storage).view(CARRIERS[storage]), CARRIERS[storage]
        if storage.endswith("_b"):
            # Only whole tiles have this format, and their padding must not raise an exponent that it shares.
            tiled = ttnn.Tensor(_in_whole_tiles(array), ttnn.float32).to(ttnn.TILE_LAYOUT)
            return ttnn.to_dtype(tiled, getattr(ttnn, storage))
        return ttnn.Tensor(array, getattr(ttnn, storage)).to(ttnn.TILE_LAYOUT)

    def download(self, tensor: Any, storage: str) -> list[np.ndarray]:
        """What each chip of the device holds."""
        ttnn, dtype = self.ttnn, host_dtype(storage)
        if 0 in tensor.shape:
            return [np.empty(tuple(tensor.shape), dtype)]
        if storage in CARRIERS:
            return [converted(part.view(storage), dtype) for part in self.download(tensor, CARRIERS[storage])]
        _needs_host("the host reads a tensor between two launches")
        rows = ttnn.to_dtype(tensor.cpu().to(ttnn.ROW_MAJOR_LAYOUT), getattr(ttnn, dtype))
        return [np.array(part.to_numpy()) for part in ttnn.get_device_tensors(rows)]

    def create(self, layout: Arrangement, is_zeroed: bool) -> Any:
        count, *sides = layout.stacked
        shape = [count, *(size + -size % 32 for size in sides)] if layout.is_paired else layout.stacked
        return self.allocate(shape, layout.storage, is_zeroed)

    def place(self, tensor: Any, layout: Arrangement) -> Any:
        matrices = layout.arrange(tensor)
        return self.upload(_with_pairs(_in_whole_tiles(matrices)) if layout.is_paired else matrices, layout.storage)

    def fetch(self, placed: Any, layout: Arrangement) -> Any:
        matrices, (_, rows, columns) = self.download(placed, layout.storage)[0], layout.stacked
        return layout.restore(_with_pairs(matrices, True)[:, :rows, :columns] if layout.is_paired else matrices)

    def launch(self, number: int, program: Mapping[str, Any], placed: Mapping[str, Any]) -> None:
        ttnn, launch = self.ttnn, program["launches"][number]
        # ttnn gives an empty tensor no address.
        placed = {
            name: self.allocate([1, 1], t.dtype.name.lower()) if 0 in t.shape else t for name, t in placed.items()
        }
        accessors = {name: list(ttnn.TensorAccessorArgs(t).get_compile_time_args()) for name, t in placed.items()}
        if any(len(accessors[name]) != _ACCESSOR_WORDS for name in placed if not placed[name].is_sharded()):
            raise RuntimeError(f"these kernels were generated for ttnn {program['tt_metal']}, and this one differs")
        key = (number, launch["cores"], str(accessors))
        if key not in self.built:
            self.built[key] = self.build(launch, program["grid"], accessors)
        elif self.built[key].global_semaphores:
            ttnn.synchronize_device(self.device)  # the last launch may still be counting
            for semaphore in self.built[key].global_semaphores:
                ttnn.reset_global_semaphore_value(semaphore, 0)
        built = self.built[key]
        if built.global_semaphores:
            _needs_host("the host resets a kernel's global semaphores")
        for kind, descriptor in built.kernels:
            words = [placed[name].buffer_address() for name in launch["kernels"][kind]["views"]]
            words += [scalar_word(scalar, program) for scalar in launch["kernels"][kind]["scalars"]]
            if kind != "compute":
                words = [*(self.alarm_arguments() if launch["has_guards"] else []), *words, *built.network]
            descriptor.common_runtime_args = words + (self.alarm_arguments() if launch["after_alarm"] else [])
        kernels = [descriptor for _, descriptor in built.kernels]
        described = ttnn.ProgramDescriptor(kernels=kernels, semaphores=built.semaphores, cbs=built.buffers)
        # generic_op takes the last tensor as the output, and wants one more before it.
        tensors = [placed[name] for name in sorted(placed, key=lambda name: launch["views"][name]["writes"])]
        tensors = tensors or [self.allocate([1, 1], "bfloat16")]  # for a launch that only prints
        try:
            ttnn.generic_op([tensors[0], *tensors], described)
        except RuntimeError as error:
            if (problem := _lack_of_room(str(error), launch)) is None:
                raise
            raise NoRoomError(f"{program['name']} {problem}") from error

    def core_ranges(self, positions: Iterable[tuple[int, int]]) -> Any:
        """Cores as rectangles: runs along x, joined to an equal run above."""
        runs: list[list[int]] = []
        for x, y in sorted(positions, key=lambda position: position[::-1]):
            if runs and runs[-1][2:] == [x - 1, y]:
                runs[-1][2] = x
            else:
                runs.append([x, y, x, y])
        rectangles: dict[tuple[int, int, int], int] = {}  # the top of each, by its left, right and bottom
        for left, y, right, _ in runs:
            rectangles[left, right, y] = rectangles.pop((left, right, y - 1), y)
        corner = self.ttnn.CoreCoord
        return self.ttnn.CoreRangeSet(
            [self.ttnn.CoreRange(corner(x, top), corner(right, y)) for (x, right, y), top in rectangles.items()]
        )

    def mover_config(self, kind: str, launch: Mapping[str, Any]) -> Any:
        ttnn = self.ttnn
        if not launch["dynamic_noc"] and not launch["reader_on_brisc"]:
            return ttnn.ReaderConfigDescriptor() if kind == "reader" else ttnn.WriterConfigDescriptor()
        processors, modes, is_reader = ttnn.DataMovementProcessor, ttnn.NOC_MODE, kind == "reader"
        return ttnn.DataMovementConfigDescriptor(
            processors.RISCV_0 if is_reader == launch["reader_on_brisc"] else processors.RISCV_1,
            ttnn.NOC.NOC_0 if is_reader else ttnn.NOC.NOC_1,
            modes.DM_DYNAMIC_NOC if launch["dynamic_noc"] else modes.DM_DEDICATED_NOC,
        )

    def source(self, file: str, kind: str, launch: Mapping[str, Any], grid: list[int]) -> str:
        if not launch["after_alarm"]:
            return self.sources[file]
        first = len(launch["kernels"][kind]["views"]) + len(launch["kernels"][kind]["scalars"])
        if launch["semaphores"] and kind != "compute":
            first += sum(grid) + (len(launch["semaphores"]) if launch["global_semaphores"] else 0)
        return _AFTER_ALARM.format(source=self.sources[file], first=first)

    def build(self, launch: Mapping[str, Any], grid: list[int], accessors: Mapping[str, list[int]]) -> Built:
        ttnn = self.ttnn
        positions = {core: core_position(core, grid, launch["team"]) for core in range(launch["cores"])}
        cores, kernels = self.core_ranges(positions.values()), []
        for kind, kernel in launch["kernels"].items():
            for form in kernel["forms"] or [{"file": kernel["file"], "cores": positions}]:
                if own := {core: positions[core] for core in form["cores"] if core in positions}:
                    descriptor = ttnn.KernelDescriptor(
                        kernel_source=self.source(form["file"], kind, launch, grid),
                        source_type=ttnn.KernelDescriptor.SourceType.SOURCE_CODE,
                        core_ranges=self.core_ranges(own.values()),
                        compile_time_args=[word for name in kernel["views"] for word in accessors[name]],
                        runtime_args=[(ttnn.CoreCoord(*position), [core]) for core, position in own.items()],
                        config=self.compute_config(launch) if kind == "compute" else self.mover_config(kind, launch),
                    )
                    kernels.append((kind, descriptor))
        buffers = [
            ttnn.CBDescriptor(
                total_size=buffer["pages"] * buffer["page_bytes"],
                core_ranges=cores,
                format_descriptors=[
                    ttnn.CBFormatDescriptor(
                        buffer_index=view["index"],
                        data_format=getattr(ttnn, "bfloat16" if buffer["storage"] in _ENCODED else buffer["storage"]),
                        page_size=buffer["page_bytes"],
                    )
                    for view in buffer["indices"]
                ],
            )
            for buffer in launch["circular_buffers"]
        ]
        built = Built(kernels, buffers, [], [], [])
        for number in range(len(launch["semaphores"])):
            if launch["global_semaphores"]:
                built.global_semaphores.append(ttnn.create_global_semaphore(self.device, cores, 0))
                built.network.append(ttnn.get_global_semaphore_address(built.global_semaphores[-1]))
            else:
                built.semaphores.append(ttnn.SemaphoreDescriptor(id=number, core_ranges=cores, initial_value=0))
        if launch["semaphores"]:
            on_the_noc = self.device.worker_core_from_logical_core
            built.network += [on_the_noc(ttnn.CoreCoord(x, 0)).x for x in range(grid[0])]
            built.network += [on_the_noc(ttnn.CoreCoord(0, y)).y for y in range(grid[1])]
        return built

    def compute_config(self, launch: Mapping[str, Any]) -> Any:
        ttnn, config = self.ttnn, self.ttnn.ComputeConfigDescriptor()
        config.fp32_dest_acc_en = launch["compute_config"]["fp32_dest_acc_en"]
        config.math_fidelity = getattr(ttnn.MathFidelity, launch["compute_config"]["math_fidelity"])
        config.dst_full_sync_en = launch["compute_config"].get("dst_full_sync_en", False)
        config.math_approx_mode = False  # each call names its own fit
        modes = [ttnn.UnpackToDestMode.Default] * _UNPACK_MODES
        for view in (view for buffer in launch["circular_buffers"] for view in buffer["indices"]):
            if view["unpack_to_dst"]:
                modes[view["index"]] = ttnn.UnpackToDestMode.UnpackToDestFp32
        config.unpack_to_dest_mode = type(config.unpack_to_dest_mode)(modes)
        return config
