"""The files that an RTL test bench needs: a folder for each launch, and `program.json` to list them."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ..machine import format_hex
from ..target import KIND
from .kernel import Kernel

_FORMAT_VERSION = 1


def export(kernel: Kernel, tensors: Mapping[str, np.ndarray] | None) -> dict[Path, bytes]:
    files: dict[Path, bytes] = {}
    entries = []
    texts = {
        name: {"imem.hex": format_hex(binary.program.words), "listing.txt": kernel.listing(binary)}
        for name, binary in kernel.binaries.items()
    }
    regions = None if tensors is None else kernel.run(tensors)
    for number, (layer, launch) in enumerate(kernel.launches()):
        folder = Path(f"launch_{number:03}")
        files |= {folder / name: text.encode() for name, text in texts[launch.binary.name].items()}
        if regions:
            files |= {folder / f"{name}.bin": data.tobytes() for name, data in next(regions)._asdict().items()}
        entries.append(
            {
                "folder": folder.name,
                "program": launch.binary.name,
                "cycles": launch.binary.cycles,
                "layer": kernel.layers.index(layer),
                "batch": launch.batch,
                "rows": [launch.rows.start, launch.rows.stop],
                "columns": [launch.columns.start, launch.columns.stop],
                "passes": layer.recipe.passes,
            }
        )
    description = {
        "format_version": _FORMAT_VERSION,
        "kernel": kernel.name,
        "target": {"kind": KIND, **asdict(kernel.settings.build)},
        "cycles_origin": "model",
        "launches": entries,
    }
    return files | {Path("program.json"): (json.dumps(description, indent=2) + "\n").encode()}
