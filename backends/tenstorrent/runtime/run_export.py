"""The entry point of an export's run.py."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .devices import default_device
from .launcher import passes_scan, run_program, run_unless_alarmed, too_small_for_fpu, upgraded
from .npy_files import difference
from .ttnn_device import TtnnDevice


def read_input(path: Path, described: Mapping[str, Any]) -> np.ndarray:
    array, dtype = np.load(path), described["dtype"]
    if list(array.shape) != described["shape"]:
        sys.exit(f"{path} must have the shape {described['shape']}, and has {list(array.shape)}")
    if array.dtype.kind not in "biuf":
        sys.exit(f"{path} must hold plain numbers, and has the dtype {array.dtype}; save narrow floats as float32")
    if "float" in dtype:
        return array.astype(dtype) if dtype == "float16" else array
    with np.errstate(invalid="ignore"):
        if (wrong := array[array.astype(dtype) != array]).size:
            sys.exit(f"{path} holds {wrong[0]}, which is no {dtype}")
    return array


def device_for(program: Mapping[str, Any], folder: Path) -> TtnnDevice:
    kernels = [kernel for launch in program["launches"] for kernel in launch["kernels"].values()]
    files = [form["file"] for kernel in kernels for form in kernel["forms"] or [kernel]]
    device = TtnnDevice(default_device(), {file: (folder / file).read_text(encoding="utf-8") for file in files}, {})
    device.check(program)
    return device


def main(folder: Path) -> int:
    """Reads inputs/NAME.npy, writes outputs/NAME.npy, and compares those with any expected/NAME.npy."""
    program = upgraded(json.loads((folder / "program.json").read_text(encoding="utf-8")))
    views = [view for launch in program["launches"] for view in launch["views"].values()]
    tensors = {}
    for name in dict.fromkeys(view["tensor"] for view in views):
        path, described = folder / "inputs" / f"{name}.npy", program["tensors"][name]
        if path.exists():
            tensors[name] = read_input(path, described)
        elif not any(view["writes"] for view in views if view["tensor"] == name):
            print(f"there is no {path}, so {name} is random")
            tensors[name] = np.random.default_rng(len(tensors)).uniform(-1, 1, described["shape"])
    (folder / "outputs").mkdir(exist_ok=True)
    status = 0
    if passes_scan(program, tensors) and too_small_for_fpu(program, tensors):
        if program["wide"] is None:
            sys.exit("these float16 numbers are so small that they must travel as float32, which does not fit a core")
        program = {**program["wide"], "exact": program["exact"]}
    is_moderate = passes_scan(program, tensors)
    if (results := run_unless_alarmed(program, device_for(program, folder), tensors) if is_moderate else None) is None:
        if program["exact"] is None:
            sys.exit("these numbers need the kernel's exact form, which does not fit a core; use smaller blocks")
        results = run_program(program["exact"], device_for(program["exact"], folder), tensors)
    if assertions := program["assertions"]:
        for number in np.flatnonzero(results.pop(assertions["tensor"], [])):
            sys.exit(assertions["messages"][number])
    for name, result in results.items():
        np.save(folder / "outputs" / f"{name}.npy", result)
        print(f"wrote outputs/{name}.npy")
        if (path := folder / "expected" / f"{name}.npy").exists():
            expected = np.load(path)
            error = difference(result, expected)
            agrees = error <= 0.02 if "float" in program["tensors"][name]["dtype"] else np.array_equal(result, expected)
            print(f"{name} {'agrees with' if agrees else 'DIFFERS from'} the built-in simulator: error {error:.2g}")
            status |= not agrees
    return status


if __name__ == "__main__":
    sys.exit(main(Path(__file__).resolve().parent))
