"""Descriptions of a GPU, from which programs choose their block sizes. Each is the nominal one of `driver`."""

from typing import Any

from . import driver

__all__ = ["CDNA", "CUDA", "auto_infer_current_arch", "driver", "get_arch"]


class CUDA:
    def __init__(self, target: Any = "cuda") -> None:
        gpu = driver.get_cuda_device_properties()
        self.target, self.name, self.platform = target, gpu.name, "CUDA"
        self.compute_capability = f"{gpu.major}{gpu.minor}"
        self.sm_version = int(self.compute_capability)
        self.compute_max_core, self.warp_size = gpu.multi_processor_count, gpu.warp_size
        self.smem_cap, self.max_smem_usage = gpu.shared_memory_per_block, gpu.shared_memory_per_block_optin
        self.reg_cap, self.l2_cache_size_bytes = gpu.regs_per_multiprocessor, gpu.L2_cache_size


CDNA = get_arch = auto_infer_current_arch = CUDA
