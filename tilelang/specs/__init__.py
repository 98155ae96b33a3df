"""Workload specs: one integer layer as JSON, its validator, its meaning, and its kernel."""
