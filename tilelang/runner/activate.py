"""All that differs in a program under `tilelang run`."""

import importlib
import importlib.util

from ..host import hooks
from ..targets.resolve import stand_in_for_cuda
from .launch import Settings
from .reports import REPORTER
from .simulations import Repeats, with_progress


def activate() -> None:
    settings = Settings.inherited()
    stand_in_for_cuda(settings.target)
    if importlib.util.find_spec("torch"):
        importlib.import_module(f"{__package__}.cuda.install").install()
    if settings.reports:
        REPORTER.install()
    hooks.SIMULATIONS += [Repeats(), with_progress]
