"""The report's tables of the lines that took the scalar path."""

from pathlib import Path
from typing import Any

import numpy as np

from tilelang.errors import source_line

from ..ir.calls.scalar import RUN_SUBROUTINE
from ..ir.costs import THREADS
from ..timing.model import Timing


def scalar_tables(timing: Timing) -> dict[str, list[dict[str, Any]]]:
    rows = _lines(timing)
    # Programs that read reports know the lines that gather under this title too.
    gathers = {row["source"]: row["line"] for row in rows if row["why"].startswith("a gather")}
    return {"Scalar path": rows, "Moved element by element": [{"source": s, "line": x} for s, x in gathers.items()]}


def _lines(timing: Timing) -> list[dict[str, Any]]:
    """`calls` are those of all cores, and `cycles` those of the core that spends most on the line."""
    rows: dict[tuple[Any, ...], dict[str, Any]] = {}
    for launch in timing.launches:
        for number, site in enumerate(launch.code.sites):
            if site is None or site.row is not RUN_SUBROUTINE:
                continue
            path, line, text = source_line(site.span) if site.span else ("", 0, "")
            thread = THREADS[launch.code.lanes[number]]
            described = {"source": f"{Path(path).name}:{line}", "line": text.strip(), "why": site.name, "on": thread}
            row = rows.setdefault((path, line, site.name, thread), {**described, "calls": 0, "cycles": 0})
            row["calls"] += int(launch.visits[:, number].sum())
            row["cycles"] += round(np.max(launch.busy[:, number]))
    return [rows[key] for key in sorted(rows)]
