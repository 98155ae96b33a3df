"""The device calls that generated kernels make."""

from . import dataflow, fpu, queues, registers, sfpu, table

__all__ = ["dataflow", "fpu", "queues", "registers", "sfpu", "table"]
