"""The entry point of an export's run.py."""

import json
import sys
from pathlib import Path

import numpy as np

from .launcher import run_program, upgraded
from .ttnn_device import TtnnDevice, default_device


def main(folder: Path) -> int:
    """Reads inputs/NAME.npy, writes outputs/NAME.npy, and compares those with any expected/NAME.npy."""
    program = upgraded(json.loads((folder / "program.json").read_text(encoding="utf-8")))
    kernels = [kernel for launch in program["launches"] for kernel in launch["kernels"].values()]
    files = [form["file"] for kernel in kernels for form in kernel["forms"] or [kernel]]
    sources = {file: (folder / file).read_text(encoding="utf-8") for file in files}
    views = [view for launch in program["launches"] for view in launch["views"].values()]
    tensors = {}
    for name in dict.fromkeys(view["tensor"] for view in views):
        path, described = folder / "inputs" / f"{name}.npy", program["tensors"][name]
        if path.exists():
            tensors[name] = np.load(path)
            if list(tensors[name].shape) != described["shape"]:
                sys.exit(f"{path} must have the shape {described['shape']}")
        elif not any(view["writes"] for view in views if view["tensor"] == name):
            print(f"there is no {path}, so {name} is random")
            tensors[name] = np.random.default_rng(len(tensors)).uniform(-1, 1, described["shape"])
    device = TtnnDevice(default_device(), sources, {})
    device.check(program)
    (folder / "outputs").mkdir(exist_ok=True)
    status = 0
    for name, result in run_program(program, device, tensors).items():
        np.save(folder / "outputs" / f"{name}.npy", result)
        print(f"wrote outputs/{name}.npy")
        if (path := folder / "expected" / f"{name}.npy").exists():
            expected = np.load(path).astype(np.float64)
            finite = np.isfinite(expected)
            scale = max(np.abs(expected[finite]).max(initial=0), 1e-30)
            error = np.abs(result[finite] - expected[finite]).max(initial=0) / scale
            agrees = bool(error <= 0.02)
            print(f"{name} {'agrees with' if agrees else 'DIFFERS from'} the built-in simulator: error {error:.2g}")
            status |= not agrees
    return status


if __name__ == "__main__":
    sys.exit(main(Path(__file__).resolve().parent))
