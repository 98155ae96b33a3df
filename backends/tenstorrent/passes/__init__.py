"""From tile IR to the three kernels. `backend.py` lists these passes in order."""
