"""Sweeps every scalar function over its whole range on one core, and saves each one's worst error for that chip.

usage: python benchmarks/tenstorrent_functions.py [CASE...]

It needs ttnn, with TT_METAL_SIMULATOR set, and takes about five minutes. It fails if an error is beyond its bound.
"""

import sys
from pathlib import Path

import results

from tilelang_backends.tenstorrent.runtime.devices import chip_of, default_device

sys.path.insert(0, str(Path(__file__).parents[1]))

from testing.tenstorrent import sweep

# The functions, the kernel, the dtype and the count of arguments. Moderate ones get a kernel's fast form.
CASES = {
    "float32": (sweep.FUNCTIONS, sweep.on_tiles, "float32", 2 * sweep.TILE),
    "float16": (sweep.FUNCTIONS, sweep.on_tiles, "float16", sweep.TILE),
    "bfloat16": (sweep.FUNCTIONS, sweep.on_tiles, "bfloat16", sweep.TILE),
    "statistic": (sweep.OF_STATISTICS, sweep.on_statistics, "float32", sweep.TILE),
    "float16, moderate": (sweep.CHEAPER + sweep.ON_FPU, sweep.on_tiles, "float16", sweep.TILE),
    "bfloat16, moderate": (sweep.CHEAPER + sweep.ON_FPU, sweep.on_tiles, "bfloat16", sweep.TILE),
}


def main(cases):
    if unknown := set(cases) - CASES.keys():
        sys.exit(f"there is no case {unknown.pop()!r}; the cases are {', '.join(CASES)}")
    arch, failures = chip_of(default_device()), 0
    for case in cases or CASES:
        names, form, dtype, count = CASES[case]
        where = {"target": results.target_of(f"{arch} 1x1"), "execution_backend": "ttnn"}
        worst = sweep.sweep(names, form, dtype, count, is_moderate=case.endswith("moderate"), **where)
        beyond = sweep.beyond_bounds(worst, dtype)
        for name, found in beyond.items():
            print(f"{case}: {name} is beyond its bound: {found}")
        if not beyond:
            errors = {name: round(found.error, 2) for name, found in worst.items()}
            results.save_case(f"functions-{arch}", {"case": case, "errors": errors})
        print(f"{case}: {len(worst) - len(beyond)} of {len(worst)} are within their bounds", flush=True)
        failures += len(beyond)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
