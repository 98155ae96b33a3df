"""One operator for all of torch's ways to write slices of a tensor."""

import torch

from ..graph.on_host import checked_places


def update(
    x: torch.Tensor,
    dim: int,
    indices: torch.Tensor,
    source: torch.Tensor,
    length: int,
    count: int,
    may_count_back: bool,
) -> torch.Tensor:
    """`index_copy` of the first `count` slices, into the first `length`. Both may be tensors with no axes."""
    if torch._subclasses.fake_tensor.is_fake(x):
        return torch.empty(x.shape, dtype=x.dtype, device=x.device)
    places = torch.from_numpy(checked_places("a tensor", may_count_back, indices.numpy(), length, count)).long()
    (used,) = (places >= 0).nonzero(as_tuple=True)
    return x.index_copy(dim, places[used], source.index_select(dim, used))
