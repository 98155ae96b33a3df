"""Brings the manual's tables of figures up to date. It needs no device.

usage: python benchmarks/figures.py [RESULT...]

It works out every modelled figure again, or those of the named files of measured/, and saves them. Then it writes each
table from the saved results. A simulated figure is kept, and is marked as outdated if the kernel's code has changed.
"""

import re
import sys
from pathlib import Path

import results
import tenstorrent_multicast
import tenstorrent_scalar
import tenstorrent_silicon
import tenstorrent_timing
import tenstorrent_ttlang
import tenstorrent_ttnn
import tinytpu_mapper
from tables import TABLES

DOCS = Path(__file__).parents[1] / "docs"
_TABLE = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)

# Results that need no device, with what makes their rows.
MODELLED = {
    "silicon-gemm": tenstorrent_silicon.gemm_rows,
    "silicon-contention": tenstorrent_silicon.contention_rows,
    "our-gemm": tenstorrent_silicon.our_gemm_rows,
    "ttlang": tenstorrent_ttlang.rows,
    "tinytpu-models": lambda: tinytpu_mapper.models()[1],
    "tinytpu-gemmini": tinytpu_mapper.gemmini_at_defaults,
    "tinytpu-burst": tinytpu_mapper.burst,
}
# Results from the real stack, with what gives a row today's code and today's modelled cycles.
SIMULATED = {
    **dict.fromkeys(results.names("ttnn-*"), tenstorrent_ttnn.recomputed),
    **dict.fromkeys(results.names("timing-*"), tenstorrent_timing.recomputed),
    "multicast": tenstorrent_multicast.recomputed,
    "scalar": tenstorrent_scalar.recomputed,
}


def current(name):
    """A result's rows, as today's compiler and model give them."""
    if name in MODELLED:
        return list(MODELLED[name]())
    rows = []
    for saved in results.load(name):
        saved.pop("outdated", None)
        today = SIMULATED[name](saved)
        # Today's model of other code would say nothing about that simulation.
        rows.append(today if today["code"] == saved["code"] else saved | {"outdated": True})
    return rows


def markdown(name):
    pattern, make_rows = TABLES[name]
    saved = results.load(pattern)
    rows = [
        {title: f"{cell:,}" if isinstance(cell, int) else cell for title, cell in r.items()} for r in make_rows(saved)
    ]
    rules = ["--:" if any(re.match(r"[*+-]*\d", row[title]) for row in rows) else "---" for title in rows[0]]
    lines = [f"| {' | '.join(cells)} |" for cells in [rows[0], *(row.values() for row in rows)]]
    lines.insert(1, f"|{'|'.join(['---', *rules[1:]])}|")
    if outdated := dict.fromkeys(row["case"] for row in saved if row.get("outdated")):
        lines += ["", f"The generated code has changed since these were simulated: {'; '.join(outdated)}."]
    return "\n".join(["", *lines, "", ""])


def with_tables(text):
    return _TABLE.sub(lambda match: match[1] + markdown(match[2]) + match[3], text)


def main(names):
    if unknown := set(names) - {*MODELLED, *SIMULATED}:
        sys.exit(f"there is no result {unknown.pop()!r}; the results are {', '.join([*MODELLED, *SIMULATED])}")
    for name in names or [*MODELLED, *SIMULATED]:
        rows = current(name)
        results.save(name, rows)
        for row in rows:
            if row.get("outdated"):
                print(f"{name}: the code of {row['case']} has changed; simulate it again")
    for page in DOCS.glob("*.md"):
        page.write_text(with_tables(page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
