"""Collects and checks the statements that the operations emit while a kernel is traced. Not public."""
