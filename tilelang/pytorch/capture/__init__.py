"""All that needs torch: a model's graph, the proof that it has not changed, its calibration and its gradients."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError("compiling a model needs PyTorch: install tilelang's extra named torch", name="torch")
