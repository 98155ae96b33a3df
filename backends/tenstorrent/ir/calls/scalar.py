"""The calls of the scalar path: running a subroutine, and passing the word that a fetch gives from kernel to kernel."""

from .noc import ADDRESSES
from .row import COMPUTE_THREADS, DATA_MOVERS
from .table import add_control, add_row

# Scope of the L1 that a kernel's subroutines work in. It is a circular buffer only to have an address.
WORKSPACE = "tt.workspace"

_EVERY_THREAD = (*DATA_MOVERS, *COMPUTE_THREADS)
RUN_SUBROUTINE = add_control("run_subroutine", "subroutine cb arguments", None, DATA_MOVERS)
# Each thread has one word, which its last fetch or `receive_word` has set.
WORD = add_row(
    "current_word", "", None, dict.fromkeys(_EVERY_THREAD, "current_word"), helpers=("word",), returns="int64"
)
SEND_WORD = add_control("send_word", "cb", None, DATA_MOVERS, helpers=("word", "send_word"))
RECEIVE_WORD = add_control("receive_word", "cb", None, _EVERY_THREAD, helpers=("word", "receive_word"))

_LOCK = (ADDRESSES, "lock")
ACQUIRE_LOCK = add_control("acquire_lock", "semaphore core cb", None, DATA_MOVERS, helpers=_LOCK)
RELEASE_LOCK = add_control("release_lock", "semaphore core", None, DATA_MOVERS, helpers=_LOCK)
