"""Sixth stage: blocks go to cores, and loads and stores become the data movers' calls."""
