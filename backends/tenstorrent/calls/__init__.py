"""The device calls that generated kernels make."""

from . import dataflow, fpu, printing, queues, registers, sfpu, table

__all__ = ["dataflow", "fpu", "printing", "queues", "registers", "sfpu", "table"]
