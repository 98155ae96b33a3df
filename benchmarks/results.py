"""The saved results in measured/, from which figures.py writes the manual's tables. Each file is a list of rows."""

import hashlib
import json
import re
from pathlib import Path

FOLDER = Path(__file__).parent / "measured"


def names(pattern):
    return sorted(path.stem for path in FOLDER.glob(f"{pattern}.json"))


def load(pattern):
    """The rows of every file whose name, without its ending, matches."""
    return [row for name in names(pattern) for row in json.loads((FOLDER / f"{name}.json").read_text())["rows"]]


def save(name, rows):
    (FOLDER / f"{name}.json").write_text(json.dumps({"format_version": 1, "rows": rows}, indent=2) + "\n")


def save_case(name, row):
    """A simulation takes minutes, so each row is saved as it comes, in place of the last of its "case"."""
    save(name, list({each["case"]: each for each in [*load(name), row]}.values()))


def unchanged(name, case, code):
    """The saved row of a case, if it was simulated with code that has this fingerprint."""
    return next((row for row in load(name) if (row["case"], row["code"]) == (case, code)), None)


def fingerprint(kernel, is_on_device=False):
    """Of the generated code without its comments, which name files and lines. On ttnn tensors that is another form."""
    kernel = getattr(kernel, "kernel", kernel)  # that of an operation of the library
    source = kernel.get_kernel_source()
    if is_on_device:
        form = kernel._executable._forms.for_ttnn().first_on_device([param.name for param in kernel.params])
        source = "".join(form.sources.values())
    return hashlib.sha256("".join(re.sub("//.*", "", source).split()).encode()).hexdigest()[:16]


def target_of(machine, cost_model="card"):
    """`machine` is a chip and a grid, such as "wormhole 2x2"."""
    arch, grid = machine.split()
    return {"kind": arch, "grid": [int(side) for side in grid.split("x")], "cost_model": cost_model}


def file_of(benchmark, machine):
    target = target_of(machine)
    return f"{benchmark}-{target['kind']}-{target['grid'][0] * target['grid'][1]}"
