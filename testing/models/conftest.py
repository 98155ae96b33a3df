from importlib.util import find_spec

# Only the specs and the real-stack test do without torch.
NEED_TORCH = ["test_compile.py", "test_examples.py", "test_integers.py", "test_operators.py", "test_workloads.py"]
collect_ignore = [] if find_spec("torch") else NEED_TORCH
