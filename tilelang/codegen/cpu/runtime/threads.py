"""How many threads a call uses, and the setting up of TVM's pool of them."""

import os
import threading

import tvm

_COUNT_VARIABLES = ("TVM_NUM_THREADS", "OMP_NUM_THREADS")
_SHARE_ALL_CORES = -3  # the mode of TVM's pool in which no thread is tied to one core
_SPINS = "2000"  # about a millisecond. TVM's own count would keep idle threads on the cores for a hundred times that


class _Pool(threading.local):
    """TVM keeps a pool for each calling thread."""

    asked: int | None = None
    size = 1
    is_inherited = False


_pool = _Pool()


def _note_fork() -> None:
    """A pool's threads do not survive a fork, and the child would wait for them for ever."""
    _pool.is_inherited = _pool.asked is not None


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_note_fork)


def _cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def count_from_environment() -> int:
    """0 if it is silent."""
    for name in _COUNT_VARIABLES:
        # OpenMP's variable may go on with counts for nested regions.
        if (count := os.environ.get(name, "").partition(",")[0].strip()).isdecimal() and int(count):
            return int(count)
    return 0


def prepare(requested: int) -> int:
    """Readies the calling thread's pool, and gives the number of threads that will run. 0 asks for every core."""
    asked = 1 if _pool.is_inherited else requested
    if asked != _pool.asked:
        os.environ.setdefault("TVM_THREAD_POOL_SPIN_COUNT", _SPINS)
        cores = _cores()
        _pool.asked, _pool.size = asked, min(asked or len(cores), len(cores))
        tvm.get_global_func("runtime.config_threadpool")(_SHARE_ALL_CORES, _pool.size, list(map(str, cores)))
    return _pool.size
