"""The report's tables of how blocks lie on the cores, and what the cores share."""

from collections.abc import Mapping
from typing import Any

from ..ir.program import Program


def sharing_tables(program: Program, described: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    cores, operands = [], []
    for number, (launch, details) in enumerate(zip(program.launches, described["launches"], strict=True)):
        atomics = {0: "none", 1: "one core for each result"}.get(launch.parts, f"{launch.parts} cores for each result")
        atomics, sharers = ("none", launch.parts) if launch.shares_blocks or launch.shares_trips else (atomics, 1)
        subgrid = "{}x{}".format(*launch.cores.subgrid)
        nocs = "both for each data mover" if launch.uses_both_nocs else "one for each data mover"
        row = {"launch": number, "cores": details["cores"], "team": subgrid, "cores to a block": sharers}
        cores.append(row | {"tile atomics": atomics, "NoCs": nocs})
        for load in launch.shared_loads:
            multicast = f"along {load.pipe.along}s of {load.pipe.cores}" if load.pipe else "no"
            multicast += ", while the keys are equal" if load.pipe and load.pipe.is_segmented else ""
            stays = f"{load.kept_tiles} tiles" if load.kept_tiles else "no"
            operands.append({"launch": number, "buffer": load.value, "multicast": multicast, "stays in L1": stays})
    return {"Cores": cores, "Shared operands": operands}
