"""Analyses and builders that several stages use."""
