"""The files of an export, of a kernel or of a model. Its run.py needs only ttnn."""

import ast
import inspect
import io
import json
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ..ir import moderate, numbering, payloads
from ..runtime import devices, launcher, npy_files, run_export, run_model, trace, ttnn_device

_RUNTIME = moderate, numbering, payloads, devices, launcher, ttnn_device, npy_files
_OF_A_KERNEL = '''\
"""Runs the program in this folder through ttnn: python run.py

It reads inputs/NAME.npy and writes outputs/NAME.npy, with narrow floats as float32. Where there is an
expected/NAME.npy, it exits with 1 unless floats are within 2% of it and integers are equal.
A failed assertion does too.
"""
'''
_OF_A_MODEL = '''\
"""Runs the model in this folder through ttnn.

`python run.py` makes one call. It reads inputs/NAME.npy and writes outputs/NAME.npy, with narrow floats as float32.
Where there is an expected/NAME.npy, it says how far the output is from that.

For more calls, or to keep a cache between them, use `from run import Model`. model.json names the inputs.
"""
'''
# A function keeps these names apart from the runtime's.
_AFTER_A_MODEL = """

def host_functions():
{on_host}
    return locals()


HOST_FUNCTIONS.update(host_functions())
if __name__ == "__main__":
    sys.exit(command())
"""


def export_files(
    program: Mapping[str, Any], sources: Mapping[str, str], arrays: Mapping[str, Mapping[str, np.ndarray]]
) -> dict[Path, bytes]:
    """`arrays` has tensors by name for each folder of them."""
    texts = {
        **sources,
        "program.json": json.dumps(program, indent=2, ensure_ascii=False) + "\n",
        "run.py": _as_one_file(_OF_A_KERNEL, [*_RUNTIME, run_export]),
    }
    files = {Path(name): text.encode() for name, text in texts.items()}
    for folder, tensors in arrays.items():
        for name, tensor in tensors.items():
            is_kept = tensor.dtype.kind in "iu" or tensor.dtype == np.float64
            np.save(contents := io.BytesIO(), tensor if is_kept else tensor.astype(np.float32))
            files[Path(folder, f"{name}.npy")] = contents.getvalue()
    return files


def model_files(model: Mapping[str, Any], sources: Mapping[str, str], on_host: ModuleType) -> dict[Path, bytes]:
    """run.py is the same for every model."""
    ending = _AFTER_A_MODEL.format(on_host=textwrap.indent(inspect.getsource(on_host), " " * 4))
    run_py = _as_one_file(_OF_A_MODEL, [*_RUNTIME, trace, run_model]) + ending
    texts = {**sources, "model.json": _a_line_an_item(model), "run.py": run_py}
    return {Path(name): text.encode() for name, text in texts.items()}


def _a_line_an_item(model: Mapping[str, Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, list) and value:
            return "[\n" + ",\n".join(f"    {json.dumps(each, allow_nan=False)}" for each in value) + "\n  ]"
        return json.dumps(value)

    return "{\n" + ",\n".join(f"  {json.dumps(key)}: {text(value)}" for key, value in model.items()) + "\n}\n"


def _as_one_file(heading: str, modules: Sequence[ModuleType]) -> str:
    """The runtime's own modules, so that an export launches exactly as we do."""
    imports, bodies = set(), []
    for module in modules:
        source = inspect.getsource(module)
        docstring, *rest = ast.parse(source).body
        statements = [node for node in rest if isinstance(node, ast.Import | ast.ImportFrom)]
        imports |= {ast.unparse(node) for node in statements if not getattr(node, "level", 0)}
        bodies.append("\n".join(source.splitlines()[[docstring, *statements][-1].end_lineno :]).strip())
    imported = sorted(imports, key=lambda line: (line.startswith("from"), line))
    return "\n".join([heading, *imported, "", "\n\n\n".join(bodies), ""])
