"""The device calls that generated kernels make."""

from . import chain, dataflow, fpu, noc, printing, queues, registers, scalar, sfpu, table

__all__ = ["chain", "dataflow", "fpu", "noc", "printing", "queues", "registers", "scalar", "sfpu", "table"]
