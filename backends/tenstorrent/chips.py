"""The chips, as target descriptions.

The figures are from the headers and descriptors of TT-Metal 0.81.1. `l1.bytes` is what the firmware and the
kernels' own code leave for circular buffers; it moves a little with each release, so it can be overridden.
The clocks are those of TT-Lang's published microbenchmarks. What anything costs is in ir/machine.py.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tilelang.errors import CompileError
from tilelang.targets import data_layout
from tilelang.targets.entries import dotted, exceeds, find, leaves, override, refusal
from tilelang.targets.options import nearest
from tilelang.targets.scopes import Latitude

from .ir.formats import FIDELITIES
from .ir.machine import CARD, COST_MODEL, WOLFPINE, machine_of

_CHIPS: dict[str, dict[str, Any]] = {
    "wormhole": {
        "grid": [8, 8],
        "largest_grid": [8, 10],
        "clock_mhz": 1000.0,
        # How many tiles a reader asks for ahead, to hide DRAM's latency. It is a choice, and no fact of the chip: on
        # Blackhole, all that `Machine.read_cycles` would leave time for makes small kernels slower.
        "dram_latency_tiles": 6,
        "dram_bytes": 12 * 2**30,
        "l1": {"bytes": 1_393_000, "circular_buffers": 32},
        # The five binaries of a launch share one area of L1. One data mover, the NCRISC, runs from a RAM of its own.
        "code": {"bytes": 70_656, "ncrisc_bytes": 16_384},
        # With a 32-bit DST, the fourth pass of Wormhole's multiplier gives wrong results.
        "safe_fidelity": {"dst_16_bit": "HiFi4", "dst_32_bit": "HiFi3"},
    },
    "blackhole": {
        "grid": [11, 10],
        "largest_grid": [14, 10],
        "clock_mhz": 1350.0,
        "dram_latency_tiles": 9,
        "dram_bytes": 8 * (2**32 - 2**24),
        "l1": {"bytes": 1_461_000, "circular_buffers": 64},
        "code": {"bytes": 70_656, "ncrisc_bytes": 70_656},  # all five run from L1
        "safe_fidelity": {"dst_16_bit": "HiFi4", "dst_32_bit": "HiFi4"},
    },
}
# DST is used in halves, so that the math thread fills one while the packer drains the other.
_TENSIX: dict[str, Any] = {
    "kind": "tenstorrent",
    "tile": 32,
    "dst_tiles": {"dst_16_bit": 8, "dst_32_bit": 4},
    "semaphores": 16,
    "runtime_arguments": 341,  # words, for each kernel
    "runs_scalar_code": True,
}
# The small RISC-V cores that run the kernels are 32-bit.
_DATA_LAYOUT = data_layout.from_llvm("e-m:e-p:32:32-i64:64-n32-S128") | {
    "default_memory_space": "l1",
    "global_memory_space": "dram",
}
_FIXED = ("tile", "largest_grid")
_AT_MOST = ("dst_tiles", "l1.circular_buffers", "semaphores", "runtime_arguments")  # more would compile, then fail

NAMES = {"tenstorrent": {}, **{arch: {"arch": arch} for arch in _CHIPS}}


def describe(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A chip's facts, of which the user's parameters replace any that can differ."""
    given = dict(parameters)
    arch = given.pop("arch", "wormhole")
    if not isinstance(arch, str) or arch not in _CHIPS:
        raise refusal(["arch"], f"there is no Tenstorrent chip {arch!r}", nearest(arch, _CHIPS, "chips"))
    cost_model = given.pop(COST_MODEL, CARD)
    if cost_model not in (CARD, WOLFPINE):
        raise refusal([COST_MODEL], f"must be {CARD!r} or {WOLFPINE!r}, not {cost_model!r}")
    chip = {"arch": arch, COST_MODEL: cost_model, **_CHIPS[arch], **_TENSIX}
    # How many cores can read at the full speed of their links before DRAM is the limit.
    machine = machine_of(chip)
    chip["dram_links"] = int(machine.dram_bandwidth / machine.link_bandwidth)
    facts = override({**chip, "l1_bytes": chip["l1"]["bytes"]}, given)
    l1_bytes = facts.pop("l1_bytes")
    if "l1_bytes" in given:
        if "bytes" in given.get("l1", {}):
            raise refusal(["l1_bytes"], "this is short for l1.bytes, which is given too")
        facts["l1"] = {**facts["l1"], "bytes": l1_bytes}
    for path, value in leaves(facts):
        own = find(chip, path)
        if path[0] in _FIXED and value != own:
            raise refusal(path, f"is {own} on every {arch}, not {value}")
        if (path[0] in _AT_MOST or dotted(path) in _AT_MOST) and exceeds(value, own):
            raise refusal(path, f"{value} is more than a {arch} has, {own}")
        if path[0] == "safe_fidelity" and value not in FIDELITIES:
            raise refusal(path, f"must be one of {', '.join(FIDELITIES)}, not {value!r}")
    if exceeds(facts["grid"], chip["largest_grid"]):
        raise CompileError(f"the grid {facts['grid']} is larger than any {arch} has, {chip['largest_grid']}")
    return {**facts, data_layout.KEY: _DATA_LAYOUT}


def _indices_in(shape: Sequence[int]) -> int:
    """A kernel counts along each axis, and counts pages, but never counts a tensor's elements."""
    pages = math.prod(shape[:-2]) * math.prod(-(-extent // _TENSIX["tile"]) for extent in shape[-2:])
    return max([pages, *shape])


LATITUDE = Latitude(
    by_function=("grid", "l1", "dst_tiles"),
    by_launch=("l1", "dst_tiles"),
    indices_in=_indices_in,
)
