"""Runs C++ statements on one Tensix core through ttnn, and reads how long each thread took over them."""

import json
import os
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tilelang_backends.tenstorrent.runtime.devices import default_device, import_ttnn
from tilelang_backends.tenstorrent.runtime.ttnn_device import TtnnDevice

THREADS = ("reader", "unpack", "math", "pack", "writer")
PAGE_WORDS, FINISHED, BUFFER_PAGES = 1024, 1 << 30, 16
SCRATCH = 0
# Three circular buffers of each kind. Those that are "direct" hold float32, and unpack it straight to DST.
BUFFERS = {"bfloat16": (1, 2, 3), "float32": (4, 5, 6), "direct": (7, 8, 9)}

_STOPWATCH = (Path(__file__).parent / "stopwatch.h").read_text()
_ACCESSORS = """
    const auto results = TensorAccessor(TensorAccessorArgs<0>(), get_common_arg_val<uint32_t>(0));
    const auto tensor_bfloat16 = TensorAccessor(TensorAccessorArgs<2>(), get_common_arg_val<uint32_t>(1));
    const auto tensor_float32 = TensorAccessor(TensorAccessorArgs<4>(), get_common_arg_val<uint32_t>(2));
"""
_NETWORK = """
constexpr uint32_t noc_columns_argument = 3, noc_rows_argument = 5;
inline uint32_t noc_semaphore_address(int32_t id) { return get_semaphore(id); }
"""
# The reader zeroes the words by which the threads meet, and the writer waits for all before it copies the pages out.
_OPENINGS = {
    "reader": f"""{_ACCESSORS}
    open_page(get_write_ptr({SCRATCH}));
    for (uint32_t thread = 0; thread < 5; ++thread) scratch[thread] = 0;
    cb_push_back({SCRATCH}, 1);""",
    "compute": f"cb_wait_front({SCRATCH}, 1); open_page(get_tile_address({SCRATCH}, 0));",
    "writer": f"{_ACCESSORS} cb_wait_front({SCRATCH}, 1); open_page(get_read_ptr({SCRATCH})); await(0, FINISHED);",
}
_COPY_OUT = f"""
    for (uint32_t thread = 0; thread < 5; ++thread) {{
        await(thread, FINISHED);
        noc_async_write_page(thread, results, get_read_ptr({SCRATCH}) + (thread + 1) * PAGE_WORDS * 4);
    }}
    noc_async_write_barrier();"""


class Reading(NamedTuple):
    """The wall clock as a thread began a statement, as it came back from it, and once its coprocessor was idle."""

    start: int
    issued: int
    done: int


@dataclass
class Script:
    """One kernel's text."""

    headers: set[str] = field(default_factory=set)
    definitions: dict[str, None] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=lambda: ["entry"])

    def time(self, label, statement):
        self.labels.append(label)
        self.lines.append(f"TIMED({statement})")

    def source(self, kind, is_32_bit):
        thread = "(COMPILE_FOR_TRISC + 1)" if kind == "compute" else THREADS.index(kind)
        own = ["compute/common", "compute/cb_api"] if kind == "compute" else ["dataflow/dataflow_api"]
        return "\n".join(
            [
                "#define INP_FLOAT32 1" * is_32_bit,
                *(f"#include <{name}>" for name in ("algorithm", "cstdint", "type_traits")),
                *(f'#include "{name}"' for name in sorted({*self.headers, *(f"api/{name}.h" for name in own)})),
                f"constexpr uint32_t THREAD = {thread}, PAGE_WORDS = {PAGE_WORDS}, FINISHED = {FINISHED};",
                _STOPWATCH,
                _NETWORK * (kind != "compute"),
                *self.definitions,
                "void kernel_main() {",
                "const uint32_t entry = now();",
                _OPENINGS[kind],
                "record(entry, entry, entry);",
                *self.lines,
                "close_page();",
                _COPY_OUT * (kind == "writer"),
                "}",
            ]
        )


def run(scripts, is_32_bit=True, fidelity="HiFi2", buffer_count=None, dynamic_noc=False):
    """Runs the scripts of the kernels named, and gives {label: {thread: Reading}}."""
    scripts = {kind: scripts.get(kind, Script()) for kind in _OPENINGS}
    sources = {kind: script.source(kind, is_32_bit) for kind, script in scripts.items()}
    results = _launch(sources, is_32_bit, fidelity, buffer_count, dynamic_noc)
    pages = np.array(results.cpu().to_numpy()).view(np.uint32).tolist()
    readings = {}
    for thread, page in zip(THREADS, pages, strict=True):
        for number, label in enumerate(scripts.get(thread, scripts["compute"]).labels):
            readings.setdefault(label, {})[thread] = Reading(*page[3 * number : 3 * number + 3])
    return readings


def empty_launch(buffer_count):
    """The cycles of a launch of kernels that do nothing."""
    sources = dict.fromkeys(_OPENINGS, "void kernel_main() {}")
    sources["compute"] = f'#include "api/compute/common.h"\n{sources["compute"]}'
    return logged_cycles(lambda: _launch(sources, True, "HiFi2", buffer_count))


def logged_cycles(call):
    """The cycles of the launches that a call makes, from the simulator's log, which TT_LAUNCH_LOG names."""
    log = Path(os.environ["TT_LAUNCH_LOG"])
    device = default_device()
    log.write_text("")
    call()
    import_ttnn().synchronize_device(device)
    return sum(json.loads(line)["cycles"] for line in log.read_text().splitlines())


def _launch(sources, is_32_bit, fidelity, buffer_count, dynamic_noc=False):
    ttnn, device = import_ttnn(), default_device()
    tensors = [
        ttnn.allocate_tensor_on_device(ttnn.Shape(shape), dtype, layout, device, ttnn.DRAM_MEMORY_CONFIG)
        for shape, dtype, layout in (
            ([len(THREADS), PAGE_WORDS], ttnn.int32, ttnn.ROW_MAJOR_LAYOUT),
            ([256, 256], ttnn.bfloat16, ttnn.TILE_LAYOUT),
            ([256, 256], ttnn.float32, ttnn.TILE_LAYOUT),
        )
    ]
    core = ttnn.CoreCoord(0, 0)
    cores = ttnn.CoreRangeSet([ttnn.CoreRange(core, core)])
    here, next_door = (device.worker_core_from_logical_core(ttnn.CoreCoord(x, 0)) for x in range(2))
    mover = partial(
        TtnnDevice(device, {}, {}).mover_config, launch={"dynamic_noc": dynamic_noc, "reader_on_brisc": False}
    )
    configs = {
        "reader": mover("reader"),
        "compute": _compute_config(ttnn, is_32_bit, fidelity),
        "writer": mover("writer"),
    }
    kernels = [
        ttnn.KernelDescriptor(
            kernel_source=source,
            source_type=ttnn.KernelDescriptor.SourceType.SOURCE_CODE,
            core_ranges=cores,
            compile_time_args=[word for t in tensors for word in ttnn.TensorAccessorArgs(t).get_compile_time_args()],
            common_runtime_args=[*(tensor.buffer_address() for tensor in tensors), here.x, next_door.x, here.y],
            runtime_args=[(core, [0])],
            config=configs[kind],
        )
        for kind, source in sources.items()
    ]
    kinds = {SCRATCH: "float32", **{index: kind for kind, indices in BUFFERS.items() for index in indices}}
    buffers = [_buffer(ttnn, cores, index, kind) for index, kind in kinds.items()][:buffer_count]
    semaphores = [ttnn.SemaphoreDescriptor(id=0, core_ranges=cores, initial_value=0)]
    ttnn.generic_op(tensors[::-1], ttnn.ProgramDescriptor(kernels=kernels, semaphores=semaphores, cbs=buffers))
    return tensors[0]


def _buffer(ttnn, cores, index, kind):
    dtype, size = (ttnn.bfloat16, 2048) if kind == "bfloat16" else (ttnn.float32, 4096)
    view = ttnn.CBFormatDescriptor(buffer_index=index, data_format=dtype, page_size=size)
    return ttnn.CBDescriptor(total_size=BUFFER_PAGES * size, core_ranges=cores, format_descriptors=[view])


def _compute_config(ttnn, is_32_bit, fidelity):
    config = ttnn.ComputeConfigDescriptor()
    config.fp32_dest_acc_en, config.math_approx_mode = is_32_bit, False
    config.math_fidelity = getattr(ttnn.MathFidelity, fidelity)
    modes = [ttnn.UnpackToDestMode.Default] * 64
    for index in BUFFERS["direct"] * is_32_bit:
        modes[index] = ttnn.UnpackToDestMode.UnpackToDestFp32
    config.unpack_to_dest_mode = type(config.unpack_to_dest_mode)(modes)
    return config
