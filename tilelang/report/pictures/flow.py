"""The buffer flow graph, as data and as a drawing."""

from collections.abc import Sequence
from typing import Any

from ..profile import Flow
from .markup import Markup, place, size_text, tag

_FORMAT_VERSION = 1
_WIDTH, _HEIGHT, _GAP, _PITCH = 118, 34, 44, 44
_LONGEST_LABEL = 16


def flow_graph(flows: Sequence[Flow]) -> dict[str, Any]:
    """A node is a "buffer" or an "end": a tensor, a thread or a unit. An edge joins the `id`s of two."""
    found: dict[tuple[Any, ...], dict[str, Any]] = {}
    edges: dict[tuple[int, int], int | None] = {}

    def node(kind: str, name: str, source: str = "") -> int:
        entry = {"id": len(found), "kind": kind, "name": name, **({"source": source} if source else {})}
        return int(found.setdefault((kind, name, source), entry)["id"])

    for flow in flows:
        way = [node("end", flow.producer), *[node("buffer", flow.buffer, place(flow.line)) for _ in flow.buffer[:1]]]
        way.append(node("end", flow.consumer))
        for edge in zip(way, way[1:], strict=False):  # noqa: RUF007
            edges[edge] = edges.get(edge) if flow.bytes is None else (edges.get(edge) or 0) + flow.bytes
    listed = [{"from": start, "to": end, "bytes": count} for (start, end), count in edges.items()]
    return {"format_version": _FORMAT_VERSION, "nodes": list(found.values()), "edges": listed}


def draw_flow(flows: Sequence[Flow]) -> Markup:
    graph = flow_graph(flows)
    edges = [(edge["from"], edge["to"]) for edge in graph["edges"]]
    # A buffer that one end both fills and reads hangs below that end.
    owners = {
        b: a
        for a, b in edges
        if graph["nodes"][b]["kind"] == "buffer" and {e for e in edges if b in e} == {(a, b), (b, a)}
    }
    ranks = _ranks(len(graph["nodes"]), [edge for edge in edges if owners.keys().isdisjoint(edge)])
    columns: dict[int, list[int]] = {}
    for number, rank in ranks.items():
        if number not in owners:
            columns.setdefault(rank, []).append(number)
    tallest = max(map(len, columns.values()))
    corners: dict[int, tuple[float, float]] = {
        number: (2 + rank * (_WIDTH + _GAP), 2 + (row + (tallest - len(column)) / 2) * _PITCH)
        for rank, column in columns.items()
        for row, number in enumerate(column)
    }
    width = (max(columns) + 1) * (_WIDTH + _GAP) - _GAP + 4
    across = max(1, (width + 6) // (_WIDTH + 10))
    for position, number in enumerate(owners):
        row, column = divmod(position, across)
        in_row = min(across, len(owners) - row * across)
        corners[number] = (
            (width - in_row * (_WIDTH + 10) + 10) / 2 + column * (_WIDTH + 10),
            (tallest + 0.7 + row) * _PITCH,
        )
    height = max(y for _, y in corners.values()) + _HEIGHT + 2
    arrow = tag("marker", tag("path", d="M0,0L8,4L0,8z"), id="arrow", refX=8, refY=4, markerWidth=8, markerHeight=8,
                orient="auto-start-reverse", markerUnits="userSpaceOnUse")  # fmt: skip
    paths = [_edge(edge, corners, edge["to"] in owners) for edge in graph["edges"] if edge["from"] not in owners]
    boxes = [_box(node, *corners[node["id"]]) for node in graph["nodes"]]
    return tag("svg", arrow, paths, boxes, viewBox=f"0 0 {width} {height}", class_="flow", style=f"max-width:{width}px")


def _ranks(count: int, edges: Sequence[tuple[int, int]]) -> dict[int, int]:
    """The longest way to each node, without the edges that close a circle."""
    ranks, order, seen = dict.fromkeys(range(count), 0), [], set()

    def visit(number: int) -> None:
        seen.add(number)
        for start, end in edges:
            if start == number and end not in seen:
                visit(end)
        order.append(number)

    for number in sorted(range(count), key=lambda number: any(end == number for _, end in edges)):
        if number not in seen:
            visit(number)
    for number in reversed(order):
        for start, end in edges:
            if start == number and order.index(end) < order.index(start):
                ranks[end] = max(ranks[end], ranks[start] + 1)
    return ranks


def _edge(edge: dict[str, Any], corners: dict[int, tuple[float, float]], is_both_ways: bool) -> Markup:
    (x0, y0), (x1, y1) = corners[edge["from"]], corners[edge["to"]]
    if is_both_ways:
        x0, y0, x1 = x0 + _WIDTH / 2, y0 + _HEIGHT, x1 + _WIDTH / 2
        curve = f"M{x0},{y0}C{x0},{y1 - 12} {x1},{y1 - 30} {x1},{y1}"
    else:
        ahead = 1 if x1 > x0 else -1
        x0, x1 = (x0 + _WIDTH, x1) if x1 > x0 else (x0, x1 + _WIDTH)
        y0, y1 = (y + _HEIGHT * (0.5 if ahead > 0 else 0.8) for y in (y0, y1))
        curve = f"M{x0},{y0}C{x0 + ahead * 24},{y0} {x1 - ahead * 24},{y1} {x1},{y1}"
    title = None if edge["bytes"] is None else tag("title", size_text(edge["bytes"]))
    return tag("path", title, d=curve, class_="edge both" if is_both_ways else "edge")


def _box(node: dict[str, Any], x: float, y: float) -> Markup:
    name, source = node["name"], node.get("source")
    label = name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"
    middle = x + _WIDTH / 2
    return tag(
        "g",
        tag("title", name, source and f" ({source})"),
        tag("rect", x=x, y=y, width=_WIDTH, height=_HEIGHT, rx=4 if node["kind"] == "buffer" else _HEIGHT / 2),
        tag("text", label, x=middle, y=y + (15 if source else 21)),
        source and tag("text", f"line {source.rpartition(':')[2]}", x=middle, y=y + 28, class_="small"),
        class_=node["kind"],
    )
