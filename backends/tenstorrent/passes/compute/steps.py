"""The steps of scheduled IR that are this backend's own."""

from tilelang.ir import nodes

EVALUATE = "tt.evaluate"  # (tile of DST, vector expression)
DRAIN = "tt.drain"  # (tile of DST, tile of a value, whether to add to it); with `relu`, no number below zero
OPEN, CLOSE = "tt.open", "tt.close"  # (packed state): takes its room in its queue, and hands it on
for _op in (EVALUATE, DRAIN, OPEN, CLOSE):
    nodes.register_op(_op)


def is_drain(step: nodes.Stmt) -> bool:
    return nodes.op_name(step) == DRAIN
