"""The files that an RTL test bench needs: a folder for each launch, and `program.json` to list them."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ..layers.layer import Layer
from ..machine import format_hex
from ..target import KIND
from .kernel import Kernel
from .launches import Launch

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
        folder = Path(_folder(number))
        files |= {folder / name: text.encode() for name, text in texts[launch.binary.name].items()}
        if regions:
            files |= {folder / f"{name}.bin": data.tobytes() for name, data in next(regions)._asdict().items()}
        entries.append(describe_launch(kernel, number, layer, launch))
    return files | export_manifest(kernel, entries)


def describe_launch(kernel: Kernel, number: int, layer: Layer, launch: Launch) -> dict[str, Any]:
    return {
        "folder": _folder(number),
        "program": launch.binary.name,
        "cycles": launch.binary.cycles,
        "layer": kernel.layers.index(layer),
        "batch": launch.batch,
        "rows": [launch.rows.start, launch.rows.stop],
        "columns": [launch.columns.start, launch.columns.stop],
        "passes": layer.recipe.passes,
    }


def _folder(number: int) -> str:
    return f"launch_{number:03}"


def export_manifest(kernel: Kernel, entries: list[dict[str, Any]]) -> dict[Path, bytes]:
    description = {
        "format_version": _FORMAT_VERSION,
        "kernel": kernel.name,
        "target": {"kind": KIND, **asdict(kernel.settings.build)},
        "cycles_origin": "model",
        "launches": entries,
    }
    return {Path("program.json"): (json.dumps(description, indent=2) + "\n").encode()}
