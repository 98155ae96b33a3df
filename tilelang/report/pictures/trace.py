"""A timeline in the JSON trace format that ui.perfetto.dev opens: a process for each core, a thread for each lane."""

from collections.abc import Mapping
from typing import Any

from ..profile import Profile
from .markup import place

_FORMAT_VERSION = 1


def trace(profile: Profile, about: Mapping[str, Any]) -> dict[str, Any]:
    """The format counts microseconds. Where the target has no clock, one of them stands for a cycle."""
    cycle = 1 / profile.clock_mhz if profile.clock_mhz else 1
    cores: dict[str, int] = {}
    lanes: dict[tuple[str, str], int] = {}
    events: list[dict[str, Any]] = []
    for event in profile.events:
        pid = cores.setdefault(event.core, len(cores) + 1)
        tid = lanes.setdefault((event.core, event.lane), len(lanes) + 1)
        # Whole nanoseconds, to which Perfetto rounds, so that neighbours never come to overlap.
        start, end = (round(time * cycle * 1000) for time in (event.start, event.start + event.cycles))
        details = {"cycles": event.cycles, "first cycle": event.start, "source": place(event.line)}
        kind = {"name": event.name, "cat": "wait" if event.is_wait else "work", "ph": "X"}
        events.append(
            {**kind, "pid": pid, "tid": tid, "ts": start / 1000, "dur": (end - start) / 1000, "args": details}
        )
    names = [_metadata("process", core, pid, 0) for core, pid in cores.items()]
    names += [_metadata("thread", lane, cores[core], tid) for (core, lane), tid in lanes.items()]
    unit = f"cycles at {profile.clock_mhz:g} MHz" if profile.clock_mhz else "one microsecond is one cycle"
    return {
        "traceEvents": [*(entry for pair in names for entry in pair), *events],
        "displayTimeUnit": "ns",
        "otherData": {"format_version": _FORMAT_VERSION, **about, "time": unit, "notes": list(profile.notes)},
    }


def _metadata(kind: str, name: str, pid: int, tid: int) -> list[dict[str, Any]]:
    where = {"ph": "M", "pid": pid, "tid": tid}
    return [
        {"name": f"{kind}_name", **where, "args": {"name": name}},
        {"name": f"{kind}_sort_index", **where, "args": {"sort_index": tid or pid}},
    ]
