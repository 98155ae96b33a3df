"""Where a model's tensors stay between its kernels."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

Launches = Callable[[Sequence[Any]], Sequence[Any]]  # from a device's tensors to others, with no work of the host's
Launcher = Callable[[Sequence[np.ndarray], Launches, Sequence[Any]], AbstractContextManager[Sequence[Any]]]


@dataclass(frozen=True)
class OnChip:
    """A tensor's place in the cores' own memories. By default its tiles go round all the cores.

    Or else it is cut into parts of the shape `shard`, which go round these `cores`, each an x and a y.
    """

    shard: tuple[int, ...] = ()
    cores: tuple[tuple[int, int], ...] = ()


class Memory:
    """Holds tensors between kernels, and rearranges them. This one is the host's; a device's overrides the methods."""

    is_on_device = False

    def locate(self) -> Hashable:
        """Names the device that uploads go to now. Tensors that went to another are of no more use."""
        return None

    def launcher(self) -> Launcher:
        """For one program. It uploads a call's arrays and runs the launches, which also use the states that follow.

        The results last as long as its context. A device may replay the launches of an earlier call with those states.
        """

        @contextmanager
        def launched(arrays: Sequence[np.ndarray], launches: Launches, _: Sequence[Any]) -> Iterator[Sequence[Any]]:
            yield launches([self.upload(each) for each in arrays])

        return launched

    def upload(self, array: np.ndarray) -> Any:
        return array

    def upload_weights(self, array: np.ndarray, storage: str | None = None) -> Any:
        """As `upload`, for a tensor that is kept and never changed. `storage` is what `Executable.storage_for` gave."""
        return self.upload(array)

    def download(self, tensor: Any, dtype: str) -> np.ndarray:
        return np.asarray(tensor)

    def reshape(self, tensor: Any, shape: Sequence[int]) -> Any:
        return tensor.reshape(shape)

    def permute(self, tensor: Any, order: Sequence[int]) -> Any:
        return tensor.transpose(order)

    def slice(self, tensor: Any, axis: int, start: int, stop: int, step: int) -> Any:
        return tensor[(*[slice(None)] * axis, slice(start, stop, step))]

    def concatenate(self, tensors: Sequence[Any], axis: int) -> Any:
        return np.concatenate(tensors, axis)
