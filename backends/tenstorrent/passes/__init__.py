"""From tile IR to the three kernels. `pipeline.py` lists these passes in order."""
