"""What `kernel.report()` returns."""

import io
import json
from collections.abc import Callable, Mapping
from dataclasses import InitVar, asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from .profile import Profile

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Report:
    """What one call of a kernel costs.

    `cycles` is None on a target that has no timing model, and `origin` says where the figure came from.
    `host_work` lists all that the host does beyond launching. Each of `tables` is a list of like rows.
    `bottleneck` is one sentence. `make_profile` is called once, when a picture first needs `profile`.
    """

    kernel: str
    target: str
    cycles: int | None = None
    origin: Literal["model", "simulated", "measured"] | None = None
    counts: dict[str, int] = field(default_factory=dict)
    host_work: list[str] = field(default_factory=list)
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    bottleneck: str | None = None
    make_profile: InitVar[Callable[[], Profile] | None] = None

    def __post_init__(self, make_profile: Callable[[], Profile] | None) -> None:
        vars(self)["make_profile"] = make_profile

    @cached_property
    def profile(self) -> Profile:
        return (vars(self).get("make_profile") or Profile)()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "profile": self.profile, "make_profile": None}

    def to_json(self) -> str:
        return json.dumps({"format_version": _FORMAT_VERSION, **asdict(self)}, indent=2, ensure_ascii=False)

    def __rich__(self) -> Group:
        cycles = "cycles not modelled" if self.cycles is None else f"{self.cycles:,} cycles ({self.origin})"
        tables: dict[str, list[dict[str, Any]]] = {
            "Counts": [{"count": name, "value": value} for name, value in self.counts.items()],
            **self.tables,
            "Host work": [{"step": step} for step in self.host_work],
        }
        heading = Text(f"{self.kernel} on {self.target}: {cycles}", style="bold")
        verdict = [Text(self.bottleneck)] if self.bottleneck else []
        return Group(heading, *verdict, *(rich_table(title, rows) for title, rows in tables.items() if rows))

    def __str__(self) -> str:
        text = io.StringIO()
        Console(file=text, width=110, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def rich_table(title: str, rows: "list[dict[str, Any]] | list[Mapping[str, Any]]") -> Table:
    """Like rows as a table. Cells are `Text`, so that brackets in a user's names are not read as markup."""
    table = Table(title=Text(title), title_justify="left", box=box.SIMPLE_HEAD)
    for name in rows[0]:
        numeric = any(type(row[name]) in (int, float) for row in rows)
        table.add_column(Text(name), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(f"{cell:,}" if type(cell) is int else str(cell)) for cell in row.values()))
    return table
