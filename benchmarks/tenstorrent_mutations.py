"""Breaks Tenstorrent's device programs in every small way, and counts what objects.

usage: python benchmarks/tenstorrent_mutations.py [--list] [CASE ...]

It fails if a result changes and neither the verifiers nor the simulator object. A mutant that only reads another tile
of a block may be left to `kernel.check`. A run of all the cases saves measured/mutations.json.
"""

import argparse
import sys
from collections import Counter, defaultdict
from pathlib import Path

import results
from rich.console import Console

from tilelang.report.report import rich_table

sys.path.insert(0, str(Path(__file__).parents[1]))
from testing.tenstorrent.cases import CASES
from testing.tenstorrent.mutations import KERNELS, OUTCOMES, VERIFIERS, Specimen


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help="of testing/tenstorrent/cases.py")
    parser.add_argument("--list", action="store_true", help="print each mutant that the verifiers let through")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]}")
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    has_failed = False
    for name in options.cases or KERNELS:
        specimen = Specimen(name)
        for mutant in specimen.mutants():
            outcome = specimen.outcome(mutant)
            counts[mutant.kind][outcome] += 1
            is_failure = not mutant.allows(outcome)
            has_failed |= is_failure
            if is_failure or (options.list and outcome != VERIFIERS):
                print(f"{name}: {outcome}: {mutant}", flush=True)
    rows = [
        {
            "mutation": kind,
            "mutants": count.total(),
            **{outcome: count[outcome] for outcome in OUTCOMES},
            "static share": f"{count[VERIFIERS] / count.total():.0%}",
        }
        for kind, count in [*sorted(counts.items()), ("all", sum(counts.values(), Counter()))]
    ]
    if not options.cases:
        results.save("mutations", rows)
    Console(width=120).print(rich_table("What objects first", rows))
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
