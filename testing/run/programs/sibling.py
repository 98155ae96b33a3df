import torch

ONES = torch.ones(32, 32, device="cuda")
