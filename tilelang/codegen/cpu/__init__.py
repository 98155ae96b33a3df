"""The "cpu" target: kernel IR as vectorised, threaded loops, compiled by TVM's LLVM for this machine."""
