"""The workload suite."""
