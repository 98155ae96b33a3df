"""What `kernel.report()` returns."""

import io
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import InitVar, asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from ..files import has_keys, write_files
from .pictures.flow import flow_graph
from .pictures.markup import tag
from .pictures.page import Heading, page
from .pictures.trace import trace
from .profile import Listing, Profile

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Report:
    """What one call of a kernel costs.

    `cycles` is None on a target that has no timing model, and `origin` says where the figure came from.
    `counts["floor_cycles"]`, on a target that has it, is what the call would take at the peak of the chip.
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
    listing: InitVar[Listing] = Listing()  # noqa: RUF009

    def __post_init__(self, make_profile: Callable[[], Profile] | None, listing: Listing) -> None:
        # These are not fields, so they are no part of the JSON, nor of equality.
        vars(self).update(make_profile=make_profile, listing=listing)

    @cached_property
    def profile(self) -> Profile:
        return (vars(self).get("make_profile") or Profile)()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "profile": self.profile, "make_profile": None}

    def to_json(self) -> str:
        return _json({"format_version": _FORMAT_VERSION, **asdict(self)})

    def to_trace(self) -> str:
        """The timeline, as JSON for ui.perfetto.dev."""
        about = {"kernel": self.kernel, "target": self.target, "origin": self.origin}
        return json.dumps(trace(self.profile, about), ensure_ascii=False)

    def to_flow(self) -> str:
        """The buffer flow graph, as JSON."""
        return _json(flow_graph(self.profile.flows))

    def to_html(self) -> str:
        """One page that needs no other file."""
        heading = Heading(self.kernel, f"on {self.target}: {self._cost()}", self.bottleneck, self.cycles)
        return page(heading, self.profile, vars(self).get("listing", Listing()), self._tables())

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes report.html, trace.json, flow.json and report.json into `folder`, and returns the page's path."""
        texts = {
            "report.html": self.to_html(),
            "trace.json": self.to_trace(),
            "flow.json": self.to_flow(),
            "report.json": self.to_json(),
        }
        files = {Path(name): text.encode(errors="backslashreplace") for name, text in texts.items()}
        last = Path("report.json")
        write_files(folder, files, last if has_keys(folder / last, "format_version", "kernel", "host_work") else None)
        return Path(folder, "report.html")

    def _repr_html_(self) -> str:
        """For notebooks. The frame keeps the page's styles and the notebook's apart."""
        style = "width:100%;height:720px;border:0;resize:vertical"
        return str(tag("iframe", srcdoc=self.to_html(), sandbox="allow-scripts", style=style))

    def _cost(self) -> str:
        if self.cycles is None:
            return "cycles not modelled"
        cost = f"{self.cycles:,} cycles ({self.origin})"
        if floor := self.counts.get("floor_cycles"):
            cost += f", {self.cycles / floor:.2f} times the floor"
        return cost

    def _tables(self) -> dict[str, list[dict[str, Any]]]:
        tables: dict[str, list[dict[str, Any]]] = {
            "Counts": [{"count": name, "value": value} for name, value in self.counts.items()],
            **self.tables,
            "Host work": [{"step": step} for step in self.host_work],
        }
        return {title: rows for title, rows in tables.items() if rows}

    def __rich__(self) -> Group:
        heading = Text(f"{self.kernel} on {self.target}: {self._cost()}", style="bold")
        verdict = [Text(self.bottleneck)] if self.bottleneck else []
        return Group(heading, *verdict, *(rich_table(title, rows) for title, rows in self._tables().items()))

    def __str__(self) -> str:
        return as_text(self)


def as_text(renderable: Any, width: int = 110) -> str:
    text = io.StringIO()
    Console(file=text, width=width, color_system=None, force_jupyter=False).print(renderable)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def rich_table(title: str, rows: "list[dict[str, Any]] | list[Mapping[str, Any]]") -> Table:
    """Like rows as a table. Cells are `Text`, so that brackets in a user's names are not read as markup."""
    table = Table(title=Text(title), title_justify="left", box=box.SIMPLE_HEAD)
    for name in rows[0]:
        numeric = any(type(row[name]) in (int, float) for row in rows)
        table.add_column(Text(name), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(
            *(Text(f"{cell:,}" if type(cell) is int else "" if cell is None else str(cell)) for cell in row.values())
        )
    return table
