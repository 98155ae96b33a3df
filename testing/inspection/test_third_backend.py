"""A backend that this package knows nothing of, found through its entry point and set up by a target file."""

import numpy as np
import pytest

import tilelang
from tilelang.cli.main import main
from tilelang.targets import resolve as targets

from .. import kernels
from ..compare import FLOAT32, assert_agrees

_PACKAGE = '''
from pathlib import Path

from tilelang.backend import TO_TILE_IR, Backend, CompileError, Executable, Report
from tilelang.backend import interpret, nodes, override, query, tile


@nodes.function_pass
def count_beads(func, mod):
    """Prices each op by the rods of the abacus."""
    rods, steps = query(mod, "Rods"), []
    for op in tile.ops_in(func.body):
        if op.result is not None:
            *_, columns = nodes.static_shape(op.result)
            if columns > query(mod, "frame", "width"):
                raise CompileError("this does not fit the frame", op.span)
            steps.append(f"{type(op).__name__} x{-(-columns // rods)}")
    return func.with_attr("abacus.steps", steps)


class Abacus(Executable):
    def __init__(self, mod, _execution_backend):
        self.func = mod["main"]

    def run(self, arguments):
        interpret(self.func, arguments.tensors, arguments.scalars)

    def source(self):
        return "\\n".join(map(str, self.func.attrs["abacus.steps"]))

    def report(self, arguments):
        return Report("kernel", "abacus")

    def export(self, arguments):
        return {Path("steps.txt"): self.source().encode()}


BACKEND = Backend(
    kind="abacus",
    names={"abacus": {}},
    describe=lambda given: override({"Rods": 8, "frame": {"width": 32}}, given),
    pipeline=(*TO_TILE_IR, count_beads),
    load=Abacus,
)
'''


@pytest.fixture
def abacus(tmp_path, monkeypatch):
    """Lays the package out as pip would, and gives a target file for it."""
    (tmp_path / "abacus_backend.py").write_text(_PACKAGE)
    info = tmp_path / "abacus_backend-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: abacus-backend\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[tilelang.backends]\nabacus = abacus_backend:BACKEND\n")
    (tmp_path / "wide.toml").write_text('kind = "abacus"\nrods = 16\n[frame]\nwidth = 64\n')
    monkeypatch.syspath_prepend(tmp_path)
    targets._entry_points.cache_clear()
    yield str(tmp_path / "wide.toml")
    targets._entry_points.cache_clear()


def test_it_compiles_runs_and_gets_every_tool(abacus, capsys):
    func = kernels.softmax(32, 64, dtype="float32")
    with pytest.raises(tilelang.CompileError, match=r"(?s)does not fit the frame.*kernels.py"):
        tilelang.compile(func, target="abacus")
    kernel = assert_agrees(func, FLOAT32, target=abacus)
    assert "Load x4" in kernel.get_kernel_source()
    assert kernel.check(np.ones((32, 64), "float32")).errors["Y"] < FLOAT32
    assert "Load x4" in kernel.report().to_html()
    assert main(["targets", abacus, "rods"]) == 0 and capsys.readouterr().out == "16\n"
    assert main(["opt", "--list-passes", "-t", abacus]) == 0 and "Prices each op" in capsys.readouterr().out
    assert main(["opt", f"{kernels.__file__}:softmax(32, 64, dtype='float32')", "-t", abacus, "--emit", "code"]) == 0
    assert capsys.readouterr().out == kernel.get_kernel_source()
