"""A kernel's place under the roofline of its chip."""

import io
import re

from ..profile import Roofline
from .markup import Markup


def draw_roofline(roofline: Roofline, cycles: int) -> Markup:
    # matplotlib is slow to import, and only this needs it.
    import matplotlib
    from matplotlib.figure import Figure

    intensity, speed = roofline.operations / roofline.bytes, roofline.operations / cycles
    ridge = roofline.peak_operations / roofline.peak_bytes
    low, high = min(intensity, ridge) / 8, max(intensity, ridge) * 8
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "roofline", "font.size": 9}):
        figure = Figure(figsize=(5.2, 3), layout="constrained")
        axes = figure.subplots()
        axes.loglog([low, ridge, high], [low * roofline.peak_bytes, *[roofline.peak_operations] * 2], color="#444c56")
        axes.plot([intensity] * 2, [speed, ceiling(roofline)], ":", color="#d1491f")
        axes.plot([intensity], [speed], "o", color="#d1491f")
        axes.annotate("this kernel", (intensity, speed), xytext=(7, -3), textcoords="offset points")
        axes.set(xlabel="operations a DRAM byte", ylabel="operations a cycle")
        axes.margins(x=0, y=0.12)
        axes.grid(color="#e6e9ed")
        axes.spines[["top", "right"]].set_visible(False)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Markup(re.sub(r' xmlns(:xlink)?="[^"]*"', "", text.getvalue()[text.getvalue().index("<svg") :]))


def ceiling(roofline: Roofline) -> float:
    return min(roofline.peak_operations, roofline.operations / roofline.bytes * roofline.peak_bytes)


def describe_roofline(roofline: Roofline, cycles: int) -> str:
    roof = "arithmetic" if ceiling(roofline) == roofline.peak_operations else "DRAM bandwidth"
    speed = roofline.operations / cycles
    return (
        f"{speed:,.1f} operations a cycle, at {roofline.operations / roofline.bytes:,.2f} a byte: "
        f"{speed / ceiling(roofline):.1%} of the roof ({roof})."
    )
