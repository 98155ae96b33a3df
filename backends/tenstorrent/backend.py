"""The Tenstorrent backend."""

from tilelang.targets.backend import Backend

from . import chips, observed, options
from .doctor import diagnose
from .executable import TenstorrentExecutable
from .passes.common.estimates import Estimator
from .passes.pipeline import PIPELINE
from .passes.upgrade_ir import upgrade_ir
from .refused_options import REFUSED
from .report.timed_memory import TimedCard
from .runtime.copying import copy_tensor
from .runtime.devices import has_card
from .runtime.memory import memory_for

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
    memory=memory_for,
    timed_memory=TimedCard,
    upgrade_ir=upgrade_ir,
    diagnose=diagnose,
    latitude=chips.LATITUDE,
)
