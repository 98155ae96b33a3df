"""Scalar code: what tiles cannot express runs an element at a time, on a data mover's RISC-V core."""
