"""The package's logger. With no handler of the program's, its records go to standard error."""

import logging
import sys


class _Fallback(logging.Handler):
    """Python's own last resort drops all that is below a warning, whatever the logger's level."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers and LOG.handlers == [self]:
            print(f"tilelang: {record.getMessage()}", file=sys.stderr)


LOG = logging.getLogger("tilelang")
LOG.addHandler(_Fallback())


def set_log_level(level: int | str) -> None:
    """At "INFO" each compilation is logged. At "ERROR" there are no notes on timings, and no progress bar."""
    LOG.setLevel(level.upper() if isinstance(level, str) else level)
