"""Becomes Python itself, so that arguments, `__main__`, imports, tracebacks and exit codes are exactly Python's.

The settings travel in the environment, and so reach the processes that the program starts.
"""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NoReturn

from ..targets.resolve import DEFAULT_VARIABLE

_VARIABLE = "TILELANG_RUN"  # site/sitecustomize.py reads it too


@dataclass(frozen=True)
class Settings:
    target: str
    reports: bool = False
    prefix: str = sys.prefix  # another installation of Python is left alone

    @staticmethod
    def inherited() -> "Settings":
        return Settings(**json.loads(os.environ[_VARIABLE]))


def environment(settings: Settings) -> dict[str, str]:
    paths = filter(None, [str(Path(__file__).with_name("site")), os.environ.get("PYTHONPATH")])
    added = {
        _VARIABLE: json.dumps(asdict(settings)),
        DEFAULT_VARIABLE: settings.target,
        "PYTHONPATH": os.pathsep.join(paths),
    }
    if settings.reports:
        plugins = filter(None, [os.environ.get("PYTEST_PLUGINS"), f"{__package__}.pytest_plugin"])
        added["PYTEST_PLUGINS"] = ",".join(plugins)
    return {**os.environ, **added}


def launch(arguments: Sequence[str], settings: Settings) -> NoReturn:
    """`arguments` are Python's."""
    sys.stdout.flush()
    sys.stderr.flush()
    os.execve(sys.executable, [sys.executable, *arguments], environment(settings))
