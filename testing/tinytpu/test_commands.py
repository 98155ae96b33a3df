"""The subcommands, on images that the compiler did not make."""

import argparse
import re

import pytest

from tilelang_backends.tinytpu.backend import BACKEND
from tilelang_backends.tinytpu.machine import Build, format_hex

from .programs import baseline


@pytest.fixture
def run(tmp_path, capsys):
    def run(tool, words, *flags):
        image = tmp_path / "imem.hex"
        if words is not None:
            image.write_text(format_hex(words))
        parser = argparse.ArgumentParser()
        BACKEND.add_commands(parser.add_subparsers())
        args = parser.parse_args(["tinytpu", tool, str(image), *flags])
        return args.run(args), "".join(capsys.readouterr())

    return run


def image(*shape):
    return baseline(Build(), *shape, relu=True).words


def test_a_good_image(run):
    words = image(4, 16, 16)
    assert run("check", words) == (0, "14 instructions: the program is legal, and finishes\n")
    assert run("time", words)[1].startswith("584 cycles (model)")
    assert "vrelu" in run("disassemble", words)[1].splitlines()[11]


@pytest.mark.parametrize("tool", ["check", "time"])
def test_a_hang_is_explained_with_the_least_depth_that_cures_it(run, tool):
    words = image(4, 4, 32)
    status, text = run(tool, words)
    assert status == 1
    assert "sequencer waits for accu: c_acc is full" in text
    least = int(re.search(r"finishes with QD=(\d+)", text)[1])
    assert [run(tool, words, "--build", f"QD={depth}")[0] for depth in (least - 1, least)] == [1, 0]


@pytest.mark.parametrize(
    ("words", "flags", "message"),
    [
        (image(4, 16, 16)[:19], (), "instruction 5 is cut off, which breaks rule 1"),
        (image(4, 32, 32), ("--build", "MAXDIM=16"), "instruction 1 breaks rule 7"),
        (image(4, 16, 16), ("--build", "DQ=3"), "no parameter 'DQ'"),
        (None, (), "No such file"),
    ],
    ids=["truncated", "illegal", "bad build", "missing"],
)
def test_bad_input(run, words, flags, message):
    status, text = run("check", words, *flags)
    assert status == 2
    assert message in text
