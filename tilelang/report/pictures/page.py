"""The HTML page of a report. Each source line has one colour, in the listing, the timeline and the memory map."""

import linecache
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from itertools import groupby
from typing import Any, NamedTuple

from ..profile import Event, Line, LineCost, Listing, Memory, Profile, Roofline
from .flow import draw_flow
from .markup import Markup, place, size_text, tag
from .roofline import describe_roofline, draw_roofline

_COLOURS = (
    "#3b7dd8",
    "#e0782f",
    "#2e9e6b",
    "#b455b6",
    "#d6455d",
    "#8a7a1e",
    "#1fa3b5",
    "#7059d1",
    "#96604a",
    "#6f9a23",
)
_MOST_CORES = 4
_FINEST = 4000  # parts of the timeline's width; what is shorter joins its neighbours
_LONGEST_GAP = 12  # lines; beyond that, two parts of a file are shown apart


class Heading(NamedTuple):
    kernel: str
    cost: str
    bottleneck: str | None
    cycles: int | None


def page(
    heading: Heading, profile: Profile, listing: Listing, tables: Mapping[str, Sequence[Mapping[str, Any]]]
) -> str:
    files, lines, cost = resources.files(__package__), _Lines(profile, listing.lines), heading.cost
    if heading.cycles and profile.clock_mhz:
        cost += f", {heading.cycles / profile.clock_mhz:,.1f} µs at {profile.clock_mhz:g} MHz"
    memories = _section("On-chip memory", [_memory(memory, lines) for memory in profile.memories])
    body = [
        tag("h1", heading.kernel, " ", tag("small", cost)),
        heading.bottleneck and tag("p", heading.bottleneck, class_="bottleneck"),
        _section("Source", _source(profile.lines, lines)),
        _section("Timeline", _timeline(profile.events, lines), [tag("p", n, class_="note") for n in profile.notes]),
        tag("div", memories, _roofline(profile.roofline, heading.cycles), class_="pair"),
        _section("Buffer flow", profile.flows and draw_flow(profile.flows)),
        _section("Details", [_table(title, rows) for title, rows in tables.items()]),
        _section("Generated code", listing.generated and tag("pre", listing.generated)),
        tag("script", Markup(files.joinpath("page.js").read_text("utf-8"))),
    ]
    head = [
        Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        tag("title", f"{heading.kernel} {heading.cost}"),
        tag("style", Markup(files.joinpath("page.css").read_text("utf-8"))),
    ]
    return "<!doctype html>\n" + tag("html", tag("head", head), tag("body", body), lang="en") + "\n"


class _Lines:
    """The source lines that the page mentions, each with a number by which the script finds its parts."""

    def __init__(self, profile: Profile, others: Sequence[Line]) -> None:
        parts: list[Any] = [*profile.lines, *profile.events, *(a for m in profile.memories for a in m.allocations)]
        self.marked = {line: number for number, line in enumerate(sorted({part.line for part in parts} - {None}))}
        self.all = sorted({*self.marked, *others})

    def attributes(self, line: Line | None, style: str = "") -> dict[str, Any]:
        if line not in self.marked:
            return {"style": style or None}
        return {
            "data_line": self.marked[line],
            "style": f"--colour:{_COLOURS[self.marked[line] % len(_COLOURS)]};{style}",
        }

    def with_context(self) -> Iterator[Line]:
        for line, following in zip(self.all, [*self.all[1:], None], strict=False):
            is_near = following and following.file == line.file and following.number - line.number <= _LONGEST_GAP
            end = following.number if following and is_near else line.number + 1
            yield from (Line(line.file, number) for number in range(line.number, end))


def _section(title: str, contents: Any, *more: Any) -> Markup | None:
    return tag("section", tag("h2", title), contents, more) if contents else None


def _source(costs: Sequence[LineCost], lines: _Lines) -> list[Markup]:
    lanes = list(dict.fromkeys(cost.lane for cost in costs))
    busy: dict[tuple[Line | None, str], float] = defaultdict(float)
    waiting = busy.copy()
    for cost in costs:
        busy[cost.line, cost.lane] += cost.busy
        waiting[cost.line, cost.lane] += cost.waiting
    most = max((busy[key] + waiting[key] for key in busy), default=0) or 1

    def cell(key: tuple[Line | None, str]) -> Markup:
        work, wait = busy.get(key, 0), waiting.get(key, 0)
        if not work + wait:
            return tag("td", class_="cost")
        shares = f"--busy:{work / most:.1%};--all:{(work + wait) / most:.1%}"
        title = f"{key[1]}: {work:,.0f} cycles busy, {wait:,.0f} waiting"
        return tag("td", f"{work:,.0f}", class_="cost", style=shares, title=title)

    def row(line: Line | None, number: Any, text: str) -> Markup:
        cells = [cell((line, lane)) for lane in lanes]
        return tag(
            "tr",
            tag("td", number, class_="number"),
            tag("td", text, class_="code", title=text.strip() or None),
            cells,
            **lines.attributes(line),
        )

    rows = []
    for file, shown in groupby(lines.with_context(), lambda line: line.file):
        texts = {line: linecache.getline(file, line.number).rstrip() for line in shown}
        indent = min((len(text) - len(text.lstrip()) for text in texts.values() if text), default=0)
        name = place(next(iter(texts))).rpartition(":")[0]
        rows.append(tag("tr", tag("th"), tag("th", name, class_="code"), [tag("th", lane) for lane in lanes]))
        rows += [row(line, line.number, text[indent:]) for line, text in texts.items()]
    if any(cost.line is None for cost in costs):
        rows.append(row(None, "", "(no line: start-up and the like)"))
    legend = "Cycles of work on each line. The pale part of a bar is waiting. Click a line to pick it out below."
    parts = [tag("div", tag("table", rows, class_="source"), class_="scroll")]
    if lanes:
        parts.append(tag("p", legend, class_="note"))
    return parts if rows else []


def _timeline(events: Sequence[Event], lines: _Lines) -> list[Markup]:
    cores: dict[str, dict[str, list[Event]]] = defaultdict(lambda: defaultdict(list))
    ends: dict[str, float] = defaultdict(float)
    for event in events:
        cores[event.core][event.lane].append(event)
        ends[event.core] = max(ends[event.core], event.start + event.cycles)
    end = max(ends.values(), default=0)
    if not end:
        return []
    last = max(ends, key=ends.__getitem__)
    shown = list(dict.fromkeys([last, *cores]))[:_MOST_CORES]
    rows = [_axis(end)]
    for core in (core for core in cores if core in shown):
        rows.append(tag("div", tag("span", core), class_="core"))
        for lane, own in cores[core].items():
            bars = [_bar(event, end, lines) for event in _coarse(own, end / _FINEST)]
            rows.append(tag("div", tag("span", lane), tag("div", bars), class_="lane"))
    zoom = tag("label", "Zoom ", Markup('<input id="zoom" type="range" min="0" max="5" step="0.1" value="0">'))
    note = ""
    if len(shown) < len(cores):
        note = f" {len(shown)} of {len(cores)} cores are drawn here; the Perfetto trace has them all."
    return [
        tag("div", tag("div", rows, id="timeline"), class_="scroll"),
        tag("p", zoom, f" Time is in cycles. Thin bars are waits.{note}", class_="note"),
    ]


def _axis(end: float) -> Markup:
    step = next(step for power in range(20) for step in (10**power, 2 * 10**power, 5 * 10**power) if end / step <= 10)
    marks = [tag("i", f"{at:,}", style=f"left:{at / end:.2%}") for at in range(0, int(end * 0.95) + 1, step)]
    return tag("div", tag("span"), tag("div", marks), class_="lane axis")


def _coarse(events: Sequence[Event], finest: float) -> Iterator[Event]:
    """The events, with each run of those too short to see drawn as one, which is like the longest of them."""
    run: list[Event] = []
    for event in [*sorted(events, key=lambda event: event.start), None]:
        if run and (event is None or event.start + event.cycles - run[0].start > finest):
            whole = run[-1].start + run[-1].cycles - run[0].start
            longest = max(run, key=lambda event: event.cycles)
            name = f"{longest.name} and {len(run) - 1} more" if len(run) > 1 else longest.name
            yield longest._replace(name=name, start=run[0].start, cycles=whole)
            run = []
        run += [event] if event else []


def _bar(event: Event, end: float, lines: _Lines) -> Markup:
    title = f"{event.name}: {event.cycles:,.0f} cycles from {event.start:,.0f} {place(event.line)}"
    where = f"left:{event.start / end:.3%};width:{event.cycles / end:.3%}"
    label = tag("u", event.name) if event.cycles / end > 0.004 and not event.is_wait else None
    return tag("b", label, class_="wait" if event.is_wait else None, title=title, **lines.attributes(event.line, where))


def _memory(memory: Memory, lines: _Lines) -> Markup:
    """The whole memory, and below it the part in use, enlarged, with a row for each allocation."""
    used = max((each.start + each.bytes for each in memory.allocations), default=0)
    first = min((each.start for each in memory.allocations), default=0)
    rows = []
    for each in memory.allocations:
        span = max(used - first, 1)
        where = f"left:{(each.start - first) / span:.2%};width:{each.bytes / span:.2%}"
        title = f"{each.name}: {each.bytes:,} bytes at {each.start:,} {place(each.line)}"
        bar = tag("div", tag("b", title=title, **lines.attributes(each.line, where)))
        rows.append(
            tag("div", tag("span", each.name, title=title), bar, tag("em", size_text(each.bytes)), class_="lane")
        )
    share = (used - first) / memory.bytes
    whole = tag("div", tag("b", style=f"left:{first / memory.bytes:.2%};width:{share:.2%}"), class_="whole")
    heading = tag("h3", f"{memory.name}: {size_text(used - first)} of {size_text(memory.bytes)} ({share:.1%})")
    return tag("div", heading, whole, rows, class_="memory")


def _roofline(roofline: Roofline | None, cycles: int | None) -> Markup | None:
    if roofline is None or not cycles:
        return None
    if not (roofline.operations and roofline.bytes):
        work = f"{roofline.operations:,} operations on {size_text(roofline.bytes)} of DRAM traffic"
        share = roofline.bytes / cycles / roofline.peak_bytes
        return _section(
            "Roofline", tag("p", f"With {work}, it has no place on one. It uses {share:.1%} of DRAM's bandwidth.")
        )
    drawing = tag("div", draw_roofline(roofline, cycles), class_="roofline")
    return _section("Roofline", drawing, tag("p", describe_roofline(roofline, cycles), class_="note"))


def _table(title: str, rows: Sequence[Mapping[str, Any]]) -> Markup:
    def cell(value: Any) -> Markup:
        return tag("td", f"{value:,}", class_="figure") if type(value) in (int, float) else tag("td", str(value))

    head = tag("tr", [tag("th", name) for name in rows[0]])
    table = tag("table", head, [tag("tr", map(cell, row.values())) for row in rows])
    return tag("details", tag("summary", title), tag("div", table, class_="scroll"))
