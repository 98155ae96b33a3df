"""TILELANG_RANDOM_PROGRAMS sets how many are run."""

import os
import runpy

import pytest

from ..compare import FLOAT32, assert_agrees
from .random_programs import ProgramWriter


@pytest.mark.parametrize("seed", range(int(os.environ.get("TILELANG_RANDOM_PROGRAMS", "25"))))
def test_random_program_agrees_with_the_reference(seed, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(ProgramWriter(seed).source())
    assert_agrees(runpy.run_path(str(path))["main"], FLOAT32, target={"kind": "tenstorrent", "grid": [1, 1]})
