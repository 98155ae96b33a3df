from importlib.util import find_spec

# Only the specs and the real-stack test do without torch.
NEED_TORCH = "calibration changes compile examples gradients integers numbers operators workloads"
NEED_TORCH += " common_operators own_kernels training"
collect_ignore = [] if find_spec("torch") else [f"test_{name}.py" for name in NEED_TORCH.split()]
