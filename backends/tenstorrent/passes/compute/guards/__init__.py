"""Keeps NaN and infinity away from the FPU, which has neither. docs/numerics.md has the plan."""
