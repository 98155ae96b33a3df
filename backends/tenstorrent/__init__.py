"""Tenstorrent Wormhole and Blackhole: a reader, a compute and a writer kernel for TT-Metal."""
