"""The Tenstorrent backend."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from tilelang.targets.backend import Backend

from . import chips, observed, options
from .doctor import diagnose
from .emit.recorded_card import RecordedCard
from .executable import TenstorrentExecutable
from .passes.common.estimates import Estimator
from .passes.pipeline import PIPELINE
from .passes.upgrade_ir import upgrade_ir
from .refused_options import REFUSED
from .report.timed_memory import TimedCard
from .runtime.copying import copy_tensor
from .runtime.devices import has_card, runs_on_ttnn
from .runtime.memory import DeviceMemory, TtnnMemory
from .simulator.card import SimulatedCard

_simulated_card = cache(SimulatedCard)  # models for one target share a card, and so can pass tensors to each other


def _memory(execution_backend: str | None, description: Mapping[str, Any]) -> DeviceMemory:
    if runs_on_ttnn(execution_backend):
        return TtnnMemory()
    return _simulated_card(
        description["arch"], tuple(description["grid"]), description["l1"]["bytes"], description["dram_bytes"]
    )


BACKEND = Backend(
    kind="tenstorrent",
    names=chips.NAMES,
    describe=chips.describe,
    pipeline=PIPELINE,
    load=observed.load,
    restore=TenstorrentExecutable.restore,
    options=options.OPTIONS,
    refused_options=REFUSED,
    flag_prefix=options.FLAG_PREFIX,
    execution_backends=("sim", "ttnn"),
    has_device=has_card,
    copy_tensor=copy_tensor,
    cost_model=Estimator,
    memory=_memory,
    timed_memory=TimedCard,
    recorder=RecordedCard,
    upgrade_ir=upgrade_ir,
    diagnose=diagnose,
    latitude=chips.LATITUDE,
)
