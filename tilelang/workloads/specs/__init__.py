"""Workload specs: an integer layer as a JSON file, and the check of its programs."""
