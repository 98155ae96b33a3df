"""Builds each device call with SFPI, and writes the table of their sizes for that chip.

usage: python benchmarks/tenstorrent_code_size.py

It needs ttnn, with TT_METAL_MOCK_CLUSTER_DESC_PATH set and no simulator, so that kernels are built and not run.
TT_METAL_CACHE and TT_METAL_RUNTIME_ROOT say where the binaries and SFPI are. It takes about two minutes.
"""

import contextlib
import csv
import itertools
import re
import sys
from importlib import resources
from pathlib import Path

from tilelang_backends.tenstorrent.ir.calls import printing, scalar, shared
from tilelang_backends.tenstorrent.ir.calls.row import COMPUTE_THREADS, helper_source
from tilelang_backends.tenstorrent.ir.calls.table import CALLS
from tilelang_backends.tenstorrent.ir.code_size.table import REST, Size
from tilelang_backends.tenstorrent.runtime.devices import chip_of, default_device, import_ttnn
from tilelang_backends.tenstorrent.runtime.ttnn_device import NoRoomError

sys.path.insert(0, str(Path(__file__).parents[1]))

from testing.tenstorrent.builds import binaries, binutil, build, text_and_data

NEEDS_32_BITS = re.compile("divide|int|bitwise|shift|typecast|combine|fold|scan|where|pair|exp.*nan")
# Each kind of circular buffer, three times. The last kind is unpacked straight to DST.
STORAGES = ["bfloat16", "float32", "float32"]
# The width of DST, the fidelity, and whether DST is used whole.
SETTINGS = [(16, "HiFi4", False), (32, "HiFi3", False), (16, "LoFi", True), (32, "HiFi4", True)]
SHAPES = [(1, 1), (4, 1), (2, 4)]
PROBE = re.compile(r"^(\w+) (\w+) . (?:void )?(inline_\d+|direct_\d+|shared::call|use)_(\w+)", re.MULTILINE)
RETURN_BYTES = 4
# SFPI shortens repeated SFPU instructions with the replay buffer, unless another call of the kernel takes that buffer.
NO_REPLAYS = "MATH((lltt::record<lltt::NoExec>(0, 32)));"
NETWORK = """
constexpr uint32_t noc_columns_argument = 3, noc_rows_argument = 5;
inline uint32_t noc_semaphore_address(int32_t id) { return get_semaphore(id); }
"""


def uses(row, is_brief):
    """Yields whether it unpacks straight to DST, and the constant arguments, for each way in which a call is used."""
    buffers = [name for name in row.params if name.startswith("cb")]
    is_varied = buffers and row.runs_in("compute") and not is_brief
    # GCC unrolls more where it knows the slot.
    slots = [{}, {"dst": 1}] if buffers and "dst" in row.params else [{}]
    shapes = [{"rows": rows, "columns": columns, "depth": 2} for rows, columns in SHAPES] * ("depth" in row.params)
    for kind, slot, shape in itertools.product(range(len(STORAGES) if is_varied else 1), slots, shapes or [{}]):
        constants = {name: 3 * kind + n for n, name in enumerate(buffers)} | slot | shape | {"transpose": kind % 2}
        yield kind == len(STORAGES) - 1, constants


def probes(row, is_brief):
    """Functions that hold the call once each, and a call of the shared one."""
    floats = ("scalar", "value") if row.runs_in("compute") else ()
    types = {name: "float" if name in floats else "int32_t" for name in row.params} | {"tensor": "const Accessor&"}
    params = ", ".join(f"[[maybe_unused]] {types[name]} {name}" for name in row.params)
    functions = []
    for n, (is_direct, constants) in enumerate(uses(row, is_brief)):
        call = row.cpp.format(**{name: constants.get(name, name) for name in row.params})
        name = f"{'direct' if is_direct else 'inline'}_{n}_{row.name}"
        body = f"{NO_REPLAYS if row.actions.get('math') == 'compute_in_dst' else ''} return {call};"
        functions.append(f"__attribute__((used, noipa, flatten)) auto {name}({params}) {{ {body} }}")
    if shared.can_share(row):
        functions.append(shared.shared_definition(row).replace("noclone", "noipa"))  # equal ones would merge
        functions.append(
            f"__attribute__((used)) void use_{row.name}({params}) {{ {shared.shared_call(row, row.params)}; }}"
        )
    return functions


def source(kind, rows, dst_bits, is_brief):
    own = ["compute/common"] if kind == "compute" else ["dataflow/dataflow_api"]
    headers = sorted({*filter(None, (row.header for row in rows)), *(f"api/{name}.h" for name in own)})
    accessor = "using Accessor = decltype(TensorAccessor(TensorAccessorArgs<0>(), 0));"
    lines = [
        "#define INP_FLOAT32 1" * (dst_bits == 32),
        *(f"#include <{name}>" for name in ("algorithm", "cstdint", "type_traits")),
        *(f'#include "{header}"' for header in headers),
        *([NETWORK, accessor] if kind == "writer" else []),
        *dict.fromkeys(helper_source(helper) for row in rows for helper in row.helpers),
        *(row.definition for row in rows),
        *(function for row in rows for function in probes(row, is_brief)),
        "void kernel_main() {}",
    ]
    return "\n".join(lines)


def sizes(kind, rows, setting, tensor_for=None):
    """Yields a thread, a field of `Size`, the call's name and its bytes."""
    dst_bits, fidelity, is_whole = setting
    sources = {
        each: source(each, rows if each == kind else [], dst_bits, is_whole) for each in ("reader", "compute", "writer")
    }
    sources[kind] += f"  // {setting}, {tensor_for and tensor_for.__name__}"
    kernels = {each: {"file": each, "forms": [], "views": ["X"], "scalars": []} for each in sources}
    indices = [{"index": n, "unpack_to_dst": n >= 6 and dst_bits == 32} for n in range(3 * len(STORAGES))]
    buffers = [{"pages": 1, "page_bytes": 4096, "storage": STORAGES[i["index"] // 3], "indices": [i]} for i in indices]
    config = {"fp32_dest_acc_en": dst_bits == 32, "math_fidelity": fidelity, "dst_full_sync_en": is_whole}
    launch = {"cores": 1, "team": [1, 1], "semaphores": [], "dynamic_noc": is_whole, "reader_on_brisc": False}
    launch |= {"views": {"X": {"storage": "bfloat16", "writes": True}}, "kernels": kernels}
    launch |= {"has_guards": False, "after_alarm": False}
    launch |= {"circular_buffers": buffers, "compute_config": config}
    with contextlib.suppress(NoRoomError):  # it is built before it is found too large
        build({"name": "probes", "grid": [1, 1], "launches": [launch]}, sources, 0, tensor_for)
    for thread, binary in binaries(kind, sources[kind]).items():
        rest = sum(text_and_data(binary))
        symbols = binutil("nm", "--print-size", "--demangle", binary)
        for size, form, name in {line[0]: line[1:] for line in PROBE.findall(symbols)}.values():
            rest -= int(size, 16)
            if form != "use":
                yield thread, form.split("_")[0].removesuffix("::call"), name, int(size, 16) - RETURN_BYTES
        yield thread, "inline", REST, rest


def sharded(storage):
    """Finding a page takes the most code where shards cut every axis."""
    ttnn = import_ttnn()
    cores = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(6, 6))])
    memory = ttnn.MemoryConfig(ttnn.BufferType.L1, ttnn.NdShardSpec(ttnn.Shape([3, 3, 96, 96]), cores))
    shape = ttnn.Shape([5, 7, 7 * 32, 11 * 32])
    return ttnn.allocate_tensor_on_device(shape, getattr(ttnn, storage), ttnn.TILE_LAYOUT, default_device(), memory)


def main():
    arch = chip_of(default_device())
    skipped = {*printing.ROW_NAMES, *(name for name, row in CALLS.items() if row.variants), scalar.RUN_SUBROUTINE.name}
    rows = [row for row in CALLS.values() if row.name not in skipped]
    moving = [row for row in rows if row.runs_in("writer")]
    table = {}

    def note(found, case):
        for thread, form, name, size in found:
            figures = table.setdefault((name, case), {})
            column = f"{form}_{thread if thread in COMPUTE_THREADS else 'mover'}"
            figures[column] = max(figures.get(column, 0), size)

    for setting in SETTINGS:
        dst_bits, _, is_whole = setting
        chosen = [
            row for row in rows if row.runs_in("compute") and (dst_bits == 32 or not NEEDS_32_BITS.search(row.name))
        ]
        in_dst = {each for row in chosen if row.actions.get("math") == "compute_in_dst" for each in (row, row.init)}
        note(sizes("compute", [row for row in chosen if not (is_whole and row in in_dst)], setting), f"dst{dst_bits}")
    for setting in SETTINGS[1:3]:
        note(sizes("writer", moving, setting), "mover")
        note(sizes("writer", [row for row in moving if "tensor" in row.params], setting, sharded), "mover")
    columns = [f"{form}_{thread}" for form in Size._fields for thread in ("mover", *COMPUTE_THREADS)]
    path = resources.files("tilelang_backends.tenstorrent.ir.code_size") / "measured" / f"{arch}.csv"
    with open(path, "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["call", "case", *columns])
        writer.writerows([*key, *(figures.get(c) or "" for c in columns)] for key, figures in sorted(table.items()))


if __name__ == "__main__":
    main()
