"""The page, the trace and the flow graph of a report."""

import json
import pickle
import re
from collections import defaultdict
from html.parser import HTMLParser
from itertools import pairwise

import pytest

import tilelang
from tilelang.report.profile import Allocation, Event, Flow, Line, LineCost, Listing, Memory, Profile, Roofline

from .. import kernels

TEXT = "\"q\" 'r' {b} %s \\n */ </script><img src=x> &amp; é→\r\nnext"


class Page(HTMLParser):
    """The text and the attributes that a browser would see."""

    def __init__(self, source):
        super().__init__()
        self.texts, self.elements = [], []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module", params=["tinytpu", "wormhole"])
def report(request):
    if request.param == "tinytpu":
        return tilelang.compile(kernels.gemm(8, 8, 8, (8, 8, 8), "int8", accum="int32"), target="tinytpu").report()
    return tilelang.compile(kernels.gemm(128, 64, 128), target={"kind": "wormhole", "grid": [2, 1]}).report()


def test_the_trace_has_each_lane_and_ends_with_the_call(report):
    trace = json.loads(report.to_trace())
    slices, lanes = defaultdict(list), set()
    for event in trace["traceEvents"]:
        if event["ph"] == "X":
            slices[event["pid"], event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
        elif event["name"] == "thread_name":
            lanes.add(event["args"]["name"])
    assert {"array", "accu", "dma_st"} <= lanes or {"reader", "unpack", "math", "pack", "writer"} <= lanes
    assert all(a[1] <= b[0] + 1e-6 for each in slices.values() for a, b in pairwise(sorted(each)))
    end = max(end for each in slices.values() for _, end in each) * (report.profile.clock_mhz or 1)
    assert 0.85 * report.cycles <= end <= 1.001 * report.cycles + 1


def test_the_profile_adds_up(report):
    profile = report.profile
    product = 8**3 if report.target == "tinytpu" else 128 * 64 * 128
    assert 2 * product <= profile.roofline.operations <= 2.2 * product
    assert profile.roofline.operations / report.cycles <= profile.roofline.peak_operations
    for lane in {cost.lane for cost in profile.lines}:
        assert 0 < sum(cost.busy + cost.waiting for cost in profile.lines if cost.lane == lane) <= report.cycles
    assert profile.memories
    for memory in profile.memories:
        assert all(0 <= each.start < each.start + each.bytes <= memory.bytes for each in memory.allocations)


def test_the_flow_leads_from_the_inputs_to_the_output(report):
    graph = json.loads(report.to_flow())
    names = {node["name"].removeprefix("region "): node["id"] for node in graph["nodes"] if node["kind"] == "end"}
    for start in "AB":
        reached = {names[start]}
        for _ in graph["nodes"]:
            reached |= {edge["to"] for edge in graph["edges"] if edge["from"] in reached}
        assert names["C"] in reached


def test_the_page_has_every_part_and_needs_no_other_file(report, tmp_path):
    path = report.save(tmp_path / "new")
    assert sorted(each.name for each in path.parent.glob("[!.]*")) == [
        "flow.json",
        "report.html",
        "report.json",
        "trace.json",
    ]
    source = path.read_text(encoding="utf-8")
    page = Page(source)
    parts = ("Source", "Timeline", "On-chip memory", "Roofline", "Buffer flow", "Generated code", report.bottleneck)
    assert set(parts) <= set(page.texts) and any("T.gemm(A_shared" in text for text in page.texts)
    links = [value for _, attrs in page.elements for key, value in attrs.items() if key.endswith(("src", "href"))]
    assert all(link.startswith("#") for link in links) and not re.search(r"url\((?!#)|@import", source)
    (frame,) = Page(report._repr_html_()).elements
    assert frame[1]["srcdoc"] == source == pickle.loads(pickle.dumps(report)).to_html()


def test_a_target_without_a_model_still_has_a_page():
    texts = Page(tilelang.compile(kernels.softmax(4, 4), target="reference").report().to_html()).texts
    assert "Source" in texts and "Timeline" not in texts


def test_a_users_text_stays_text(tmp_path):
    (tmp_path / "kernel.py").write_text(TEXT.partition("\r")[0], encoding="utf-8")
    line = Line(str(tmp_path / "kernel.py"), 1)
    profile = Profile(
        [Event(TEXT, TEXT, TEXT, 0, 10, line)],
        [LineCost(line, TEXT, 10)],
        [Memory(TEXT, 100, [Allocation(TEXT, 0, 10, line)])],
        [Flow(TEXT, TEXT, "other", 5, line), Flow("other", TEXT + "!", "other")],
        Roofline(10, 10, 2, 2),
        notes=[TEXT],
    )
    fields = (TEXT, TEXT, 10, "model", {TEXT: 1}, [TEXT], {TEXT: [{TEXT: TEXT}]}, TEXT)
    report = tilelang.Report(*fields, make_profile=lambda: profile, listing=Listing([line], TEXT))
    page = Page(report.save(tmp_path).read_bytes().decode())
    assert page.texts.count(TEXT) >= 12 and TEXT.partition("\r")[0] in page.texts
    assert [tag for tag, _ in page.elements if tag in ("script", "img")] == ["script"]
    saved = {name: json.loads((tmp_path / f"{name}.json").read_bytes()) for name in ("report", "trace", "flow")}
    assert saved["report"]["kernel"] == saved["trace"]["traceEvents"][-1]["name"] == saved["flow"]["nodes"][0]["name"]
    assert saved["report"]["kernel"] == TEXT
