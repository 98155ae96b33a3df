"""The chips, as target descriptions.

The figures are from the headers and descriptors of TT-Metal 0.81.1. `l1.bytes` is what the firmware and the
kernels' own code leave for circular buffers; it moves a little with each release, so it can be overridden.
"""

from collections.abc import Mapping
from typing import Any

from tilelang.errors import CompileError
from tilelang.target.options import nearest

_CHIPS: dict[str, dict[str, Any]] = {
    "wormhole": {
        "grid": [8, 8],
        "largest_grid": [8, 10],
        "l1": {"bytes": 1_393_000, "circular_buffers": 32},
        # With a 32-bit DST, the fourth pass of Wormhole's multiplier gives wrong results.
        "safe_fidelity": {"dst_16_bit": "HiFi4", "dst_32_bit": "HiFi3"},
    },
    "blackhole": {
        "grid": [11, 10],
        "largest_grid": [14, 10],
        "l1": {"bytes": 1_461_000, "circular_buffers": 64},
        "safe_fidelity": {"dst_16_bit": "HiFi4", "dst_32_bit": "HiFi4"},
    },
}
# DST is used in halves, so that the math thread fills one while the packer drains the other.
_TENSIX = {"kind": "tenstorrent", "tile": 32, "dst_tiles": {"dst_16_bit": 8, "dst_32_bit": 4}}
_PARAMETERS = ("arch", "grid", "l1_bytes")

NAMES = {"tenstorrent": {}, **{arch: {"arch": arch} for arch in _CHIPS}}


def describe(parameters: Mapping[str, Any]) -> dict[str, Any]:
    for key in parameters:
        if key not in _PARAMETERS:
            hint = nearest(key, _PARAMETERS, "keys")
            raise CompileError(f"a Tenstorrent target has no key {key!r}", hint=hint)
    arch = parameters.get("arch", "wormhole")
    if not isinstance(arch, str) or arch not in _CHIPS:
        raise CompileError(f"there is no Tenstorrent chip {arch!r}", hint=nearest(arch, _CHIPS, "chips"))
    chip = _CHIPS[arch]
    grid = parameters.get("grid", chip["grid"])
    if not (isinstance(grid, list | tuple) and len(grid) == 2 and all(map(_is_count, grid))):
        raise CompileError(f"a grid is two positive integers, [x, y], not {grid!r}")
    if any(cores > most for cores, most in zip(grid, chip["largest_grid"], strict=True)):
        raise CompileError(f"the grid {list(grid)} is larger than any {arch} has, {chip['largest_grid']}")
    l1_bytes = parameters.get("l1_bytes", chip["l1"]["bytes"])
    if not _is_count(l1_bytes):
        raise CompileError(f"l1_bytes is a positive integer, not {l1_bytes!r}")
    return {**_TENSIX, **chip, "arch": arch, "grid": list(grid), "l1": {**chip["l1"], "bytes": l1_bytes}}


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0
