"""Builds kernels that are shrunk as far as they go, where the estimate decides a refusal. The device runs nothing."""

import json
import sys

import tilelang
from tilelang_backends.tenstorrent.emit.description import describe
from tilelang_backends.tenstorrent.passes.programs import fit_code

from . import long_kernels
from .builds import build, estimated_and_built
from .cases import CASES

LONG = {"recurrence": 200, "ragged_loads": 100, "gathers": 10}


def shrink_fully(launch):
    for _ in launch.steps(*launch.kernels):
        pass


def main(arch, *names):
    fit_code._Fitter.shrink = shrink_fully
    for name in names:
        if name in LONG:
            kernel = tilelang.compile(getattr(long_kernels, name)(LONG[name]), target={"kind": arch, "grid": [1, 1]})
        else:
            kernel = tilelang.compile(CASES[name].build(), target=CASES[name].target(arch), options=CASES[name].options)
        program = describe(kernel._executable._fast.program, {})
        for number in range(len(program["launches"])):
            build(program, kernel._executable._fast.sources, number)
        for sizes in estimated_and_built(kernel):
            print("sizes", json.dumps([name, *sizes]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
