"""The files of an export: the kernels, program.json, and a run.py that needs only ttnn."""

import ast
import inspect
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..ir import moderate, numbering, payloads
from ..runtime import devices, launcher, run_export, ttnn_device

_RUN_PY = '''\
"""Runs the program in this folder through ttnn: python run.py

It reads inputs/NAME.npy and writes outputs/NAME.npy, with narrow floats as float32. Where there is an
expected/NAME.npy, it exits with 1 unless floats are within 2% of it and integers are equal.
A failed assertion does too.
"""
'''


def export_files(
    program: Mapping[str, Any], sources: Mapping[str, str], arrays: Mapping[str, Mapping[str, np.ndarray]]
) -> dict[Path, bytes]:
    """`arrays` has tensors by name for each folder of them."""
    texts = {
        **sources,
        "program.json": json.dumps(program, indent=2, ensure_ascii=False) + "\n",
        "run.py": _run_py(),
    }
    files = {Path(name): text.encode() for name, text in texts.items()}
    for folder, tensors in arrays.items():
        for name, tensor in tensors.items():
            is_kept = tensor.dtype.kind in "iu" or tensor.dtype == np.float64
            np.save(contents := io.BytesIO(), tensor if is_kept else tensor.astype(np.float32))
            files[Path(folder, f"{name}.npy")] = contents.getvalue()
    return files


def _run_py() -> str:
    """The runtime's own modules as one file, so that an export launches exactly as we do."""
    imports, bodies = set(), []
    for module in (moderate, numbering, payloads, devices, launcher, ttnn_device, run_export):
        source = inspect.getsource(module)
        docstring, *rest = ast.parse(source).body
        statements = [node for node in rest if isinstance(node, ast.Import | ast.ImportFrom)]
        imports |= {ast.unparse(node) for node in statements if not getattr(node, "level", 0)}
        bodies.append("\n".join(source.splitlines()[[docstring, *statements][-1].end_lineno :]).strip())
    return "\n".join(
        [
            _RUN_PY,
            *sorted(imports, key=lambda line: (line.startswith("from"), line)),
            "",
            "\n\n\n".join(bodies),
            "",
        ]
    )
