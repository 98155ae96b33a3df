"""Which lines of its files a kernel was traced from."""

from tvm import tirx

from ..ir import nodes
from ..ir.nodes import PrimFunc
from ..report.profile import Line


def source_lines(func: PrimFunc) -> list[Line]:
    spans = [span for span in (func.span, *(stmt.span for stmt in nodes.find(func.body, tirx.Stmt))) if span]
    return sorted({Line(str(span.source_name.name), n) for span in spans for n in (span.line, span.end_line)})
