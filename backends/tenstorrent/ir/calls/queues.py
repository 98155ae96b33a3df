"""The calls on circular buffers. Both kinds of kernel get them from the header that they always include."""

from .row import DATA_MOVERS
from .table import add_control

_PRODUCERS, _CONSUMERS = (*DATA_MOVERS, "pack"), (*DATA_MOVERS, "unpack")
RESERVE = add_control("cb_reserve_back", "cb count", None, _PRODUCERS)
PUSH = add_control("cb_push_back", "cb count", None, _PRODUCERS)
WAIT = add_control("cb_wait_front", "cb count", None, _CONSUMERS)
POP = add_control("cb_pop_front", "cb count", None, _CONSUMERS)
QUEUE_CALLS = (RESERVE, PUSH, WAIT, POP)
