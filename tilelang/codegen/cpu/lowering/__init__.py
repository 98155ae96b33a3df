"""The second half of the pipeline: checks, threads, memory and arithmetic, spelled out for LLVM."""
