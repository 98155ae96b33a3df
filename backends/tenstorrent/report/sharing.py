"""The report's tables of how blocks lie on the cores, and what the cores share."""

from collections.abc import Mapping
from typing import Any

from tilelang.ir import nodes

from ..ir.program import Program
from ..passes.launches.split_atomics import PARTS
from ..passes.movement.placement import SHARED


def sharing_tables(program: Program, described: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    cores, operands = [], []
    for number, (launch, details) in enumerate(zip(program.launches, described["launches"], strict=True)):
        attrs = launch.kernels[0].func.attrs
        parts = attrs.get(PARTS)
        atomics = (
            "none" if parts is None else f"{parts} cores for each result" if parts > 1 else "one core for each result"
        )
        subgrid = "{}x{}".format(*launch.subgrid)
        cores.append({"launch": number, "cores": details["cores"], "team": subgrid, "tile atomics": atomics})
        for row in nodes.plain(attrs[SHARED]):
            multicast = f"along {row['along']}s of {row['cores']}" if row["along"] else "no"
            stays = f"{row['tiles_kept']} tiles" if row["tiles_kept"] else "no"
            operands.append({"launch": number, "buffer": row["name"], "multicast": multicast, "stays in L1": stays})
    return {"Cores": cores, "Shared operands": operands}
