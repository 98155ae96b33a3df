"""The calls between cores. Cores are named by logical x and y, and semaphores by number.

The rectangle of a multicast never holds its sender. What one data mover sends with these arrives in order, but for an
increment, which may pass a write.
"""

from functools import partial

from .row import DATA_MOVERS
from .table import add_control

ADDRESSES = "noc_addresses"  # the helper that needs to know where a kernel's arguments are

_between_cores = partial(add_control, header="dataflow/dataflow_api", threads=DATA_MOVERS)
_addressed = partial(_between_cores, helpers=(ADDRESSES,))
_RECTANGLE = "noc_rectangle({x}, {y}, {last_x}, {last_y}, %s)"
_RECEIVERS = "noc_area({x}, {y}, {last_x}, {last_y})"
_SEMAPHORE = "noc_semaphore_address({semaphore})"

MULTICAST = _addressed(
    "noc_async_write_multicast",
    "address target bytes x y last_x last_y",
    cpp=f"noc_async_write_multicast({{address}}, {_RECTANGLE % '{target}'}, {{bytes}}, {_RECEIVERS})",
)
WRITE_TO_CORE = _addressed(
    "noc_async_write",
    "address target bytes x y",
    cpp="noc_async_write({address}, noc_core({x}, {y}, {target}), {bytes})",
)
SEMAPHORE_WAIT = _addressed(
    "noc_semaphore_wait_min", "semaphore value", cpp="noc_semaphore_wait_min(noc_word({semaphore}), {value})"
)
SEMAPHORE_SET = _addressed(
    "noc_semaphore_set", "semaphore value", cpp="noc_semaphore_set(noc_word({semaphore}), {value})"
)
SEMAPHORE_VALUE = _addressed("noc_semaphore_value", "semaphore", returns="int32")
SEMAPHORE_INCREMENT = _addressed(
    "noc_semaphore_inc", "semaphore x y", cpp=f"noc_semaphore_inc(noc_core({{x}}, {{y}}, {_SEMAPHORE}), 1)"
)
# These two send this core's own word.
SEMAPHORE_COPY = _addressed(
    "noc_semaphore_set_remote",
    "semaphore x y",
    cpp=f"noc_semaphore_set_remote({_SEMAPHORE}, noc_core({{x}}, {{y}}, {_SEMAPHORE}))",
)
SEMAPHORE_MULTICAST = _addressed(
    "noc_semaphore_set_multicast",
    "semaphore x y last_x last_y",
    cpp=f"noc_semaphore_set_multicast({_SEMAPHORE}, {_RECTANGLE % _SEMAPHORE}, {_RECEIVERS})",
)
ATOMIC_BARRIER = _between_cores("noc_async_atomic_barrier", "")
