"""The long run: `python -m testing.fuzz --count 5000`. `--first SEED --count 1` repeats one trial."""

import argparse
import random
import sys
import traceback
from collections import Counter

from hypothesis import HealthCheck, find, settings

from .trials import FAMILIES, KINDS, judge, trial, trials, writers


def fails(candidate):
    try:
        judge(candidate)
    except Exception:
        return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--target", choices=KINDS, action="append", help="seeds go to these in turn")
    parser.add_argument("--family", choices=FAMILIES, action="append", help="write only these kinds of kernel")
    parser.add_argument("--real-stack", metavar="ARCH", help="run through ttnn, on a card or a simulator")
    parser.add_argument("--seasoned", action="store_true", help="put NaN, infinities or offsets into all float inputs")
    parser.add_argument("--shrink", action="store_true", help="let hypothesis find a failure, and its smallest case")
    args = parser.parse_args()
    kinds = ["tenstorrent"] if args.real_stack else args.target or ["tenstorrent", "cpu"] * 4 + ["tinytpu"]
    kinds = [kind for kind in kinds if writers(kind, args.family)]
    if args.shrink:
        how = settings(max_examples=args.count, deadline=None, database=None, suppress_health_check=list(HealthCheck))
        print(find(trials(kinds[0], args.family), fails, settings=how))
        return 1
    outcomes = Counter()
    for seed in range(args.first, args.first + args.count):
        kind = kinds[seed % len(kinds)]
        candidate = trial(random.Random(seed), kind, args.real_stack, args.family, args.seasoned)
        try:
            outcome = judge(candidate, "ttnn" if args.real_stack else None)
        except Exception:
            outcome = "FAILED"
            print(f"Seed {seed}:\n{candidate}{traceback.format_exc(-4)}", file=sys.stderr, flush=True)
        outcomes[kind, outcome] += 1
        print(seed, kind, outcome, flush=True)
    for (kind, outcome), count in sorted(outcomes.items()):
        print(f"{kind}: {count} {outcome}")
    return int(any(outcome == "FAILED" for _, outcome in outcomes))


raise SystemExit(main())
